from collections import ChainMap
from contextlib import ExitStack
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import save_tiny, tiny_model

from probegeom.activations import layouts, passes
from probegeom.activations.extractor import Extractor
from probegeom.activations.prefix_tree import PrefixTree, TreeMask, packs_as_batch
from probegeom.activations.readouts import PooledState
from probegeom.activations.settings import ModelSettings
from probegeom.activations.shortcuts import prepack_weights
from probegeom.activations.token_row import TokenRow

STATES = [PooledState(*one) for one in [(0, "last"), (1, "mean"), (3, "last"), (3, "mean")]]
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=20)


def branching_rows(stem=12, n_rows=120):
    """Rows with two stems, short tails and an end that is not pooled, as chats have."""
    rng = np.random.default_rng(0)
    stems = rng.integers(2, 300, size=(2, stem)).tolist()
    rows = {}
    for index in range(n_rows):
        ids = stems[index % 2] + rng.integers(2, 9, size=rng.integers(1, 4)).tolist()
        pooled = list(range(stem, len(ids)))
        rows[index] = TokenRow([*ids, 1], {"last": pooled[-1:], "mean": pooled})
    return rows


def extractor_of(folder, model, **settings):
    settings = {"dtype": "float32", "device": "cpu"} | settings
    return Extractor(ModelSettings(name=save_tiny(folder, model), **settings))


def read(extractor, rows, states=STATES):
    return ChainMap(*extractor.stream(rows, states))


@torch.no_grad()
def stock_states(loaded, lines):
    """(layer, line, position, feature) from whole passes over lines of one length, with no mask."""
    states = []

    def keep(tensors):
        states.append(tensors if torch.is_tensor(tensors) else tensors[0])

    with ExitStack() as hooks:
        hooks.enter_context(loaded.blocks[0].register_forward_pre_hook(lambda _, args: keep(args)))
        for block in loaded.blocks:
            hooks.enter_context(block.register_forward_hook(lambda *call: keep(call[2])))
        loaded.model(torch.tensor(lines, device=loaded.device), use_cache=False)
    return torch.stack(states).cpu().numpy()


def error_of(extractor, rows, reference=None):
    """The worst distance of a row's state from the stock model's, relative to its norm."""
    found, errors = read(extractor, rows), []
    for length in {len(row.ids) for row in rows.values()}:
        alike = {number: row for number, row in rows.items() if len(row.ids) == length}
        states = stock_states((reference or extractor).loaded, [row.ids for row in alike.values()])
        for (line, (number, row)), state in product(enumerate(alike.items()), STATES):
            exact = states[state.layer, line, row.pooled[state.pooling]].mean(axis=0)
            errors.append(np.linalg.norm(found[number][state] - exact) / np.linalg.norm(exact))
    return np.max(errors)


@given(SEQUENCES, st.integers(1, 30))
def test_each_token_sees_exactly_its_own_prefix(sequences, pack_tokens):
    tree = PrefixTree(sequences)
    packs = tree.packs(pack_tokens)
    assert list(map(len, packs)) == tree.pack_lengths(pack_tokens)
    assert max(map(len, packs)) <= max(pack_tokens, *map(len, sequences))
    batch = packs_as_batch(packs, torch.float32, torch.device("cpu"))
    ids, positions = batch.inputs["input_ids"], batch.inputs["position_ids"]
    assert sorted(batch.slots) == list(range(len(sequences)))
    for row, slots in batch.slots.items():
        for position, slot in enumerate(slots):
            line, node = divmod(slot, ids.shape[1])
            visible = batch.inputs["attention_mask"][line, 0, node] == 0
            assert ids[line, visible].tolist() == sequences[row][: position + 1]
            assert positions[line, node] == position


@given(SEQUENCES)
def test_one_pack_has_a_node_for_each_distinct_prefix(sequences):
    prefixes = {tuple(one[: end + 1]) for one in sequences for end in range(len(one))}
    assert PrefixTree(sequences).pack_lengths(1000) == [len(prefixes)]


@pytest.mark.parametrize("key_heads", [4, 2])
def test_attention_by_blocks_equals_attention_with_the_dense_mask(key_heads):
    sequences = np.random.default_rng(0).integers(0, 3, size=(150, 9)).tolist()
    batch = packs_as_batch(PrefixTree(sequences).packs(250), torch.float32, torch.device("cpu"))
    mask = batch.inputs["attention_mask"]
    assert isinstance(mask, TreeMask)
    assert len(mask) > 1
    torch.manual_seed(0)
    states = [torch.randn(len(mask), heads, 256, 8) for heads in (4, key_heads, key_heads)]
    by_blocks, dense = (
        torch.nn.functional.scaled_dot_product_attention(
            *states, attn_mask=one, scale=0.7, enable_gqa=True
        )
        for one in (mask, mask.as_subclass(torch.Tensor))
    )
    torch.testing.assert_close(by_blocks, dense)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "architecture", ["llama", "qwen2", "gpt_neox", "gpt2", "mistral", "gemma2"]
)
def test_the_tree_is_used_and_equals_the_stock_model(architecture, device, tmp_path):
    wide_window = {"sliding_window": 64} if architecture in ("mistral", "gemma2") else {}
    extractor = extractor_of(tmp_path, tiny_model(architecture, **wide_window), device=device)
    assert error_of(extractor, branching_rows()) < 1e-4
    assert extractor.runner.account.fallback is None
    assert extractor.runner.account.computed_tokens < extractor.runner.account.tokens / 4


def test_eager_attention_reads_the_mask_too(tmp_path):
    extractor = extractor_of(tmp_path, tiny_model())
    extractor.loaded.model.set_attn_implementation("eager")
    assert error_of(extractor, branching_rows()) < 1e-4
    assert extractor.runner.account.fallback is None


def test_bfloat16_with_prepacked_weights_stays_near_float32(tmp_path):
    model, rows = tiny_model("qwen2").bfloat16(), branching_rows()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_()
    rounded, exact = extractor_of(tmp_path, model, dtype="bfloat16"), extractor_of(tmp_path, model)
    assert 1e-4 < error_of(rounded, rows, exact) < 0.05


@pytest.mark.parametrize(
    ("architecture", "reason"),
    [
        ("gemma2", "window of 8"),
        ("mistral", "window of 8"),
        ("gpt_neo", "attention window leaves no room"),
        ("mpt", "no position ids"),
        ("bloom", "no position ids"),
    ],
)
def test_models_that_a_naive_tree_gets_wrong_fall_back(architecture, reason, tmp_path, monkeypatch):
    rows = branching_rows()
    extractor = extractor_of(tmp_path, tiny_model(architecture))
    assert error_of(extractor, rows) < 1e-4
    assert reason in extractor.runner.account.fallback

    # Where the config gives no warning, the trial must catch the same fault.
    monkeypatch.setattr(layouts, "_obstacle", lambda *_: None)
    monkeypatch.setattr(layouts, "PACK_LIMIT_KEYS", ())
    unwarned = Extractor(extractor.settings)
    assert error_of(unwarned, rows) < 1e-4
    assert unwarned.runner.account.fallback.startswith("a trial pack")


def test_a_later_longer_row_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(layouts, "WINDOW_KEYS", ())
    extractor = extractor_of(tmp_path, tiny_model("mistral"))
    assert error_of(extractor, branching_rows(stem=5)) < 1e-4
    assert extractor.runner.account.fallback is None
    assert error_of(extractor, branching_rows(stem=20)) < 1e-4
    assert "trial pack was off" in extractor.runner.account.fallback


def test_unrelated_rows_are_not_packed(tmp_path):
    sequences = np.random.default_rng(0).integers(2, 300, size=(8, 60)).tolist()
    rows = {n: TokenRow(ids, {"last": [59], "mean": [1, 2]}) for n, ids in enumerate(sequences)}
    extractor = extractor_of(tmp_path, tiny_model())
    assert error_of(extractor, rows) < 1e-4
    assert "share too little" in extractor.runner.account.fallback


def test_out_of_memory_is_retried_with_smaller_batches(tmp_path, monkeypatch):
    extractor, rows = extractor_of(tmp_path, tiny_model()), branching_rows()
    pool_batch, room = passes.pool_batch, 40

    def cramped(loaded, batch, *rest):
        if batch.inputs["input_ids"].numel() > room:
            raise torch.OutOfMemoryError
        return pool_batch(loaded, batch, *rest)

    monkeypatch.setattr(passes, "pool_batch", cramped)
    assert error_of(extractor, rows) < 1e-4
    room = 5
    with pytest.raises(ValueError, match="Out of memory with one row at a time"):
        read(extractor, rows)


def test_a_nan_in_a_pack_is_traced_to_its_own_row(tmp_path):
    model, rows = tiny_model(), branching_rows(n_rows=200)
    model.model.embed_tokens.weight.data[350] = torch.nan
    extractor = extractor_of(tmp_path, model)
    read(extractor, rows)
    rows[41].ids[-2] = 350
    with pytest.raises(ValueError, match="Row 41 has NaN"):
        read(extractor, rows, [PooledState(3, "last")])


@pytest.mark.parametrize(("processor", "is_prepacked"), [("AMD EPYC", True), ("Intel Xeon", False)])
def test_float32_is_prepacked_where_that_is_faster(processor, is_prepacked, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": processor})
    linear, states = torch.nn.Linear(24, 16), torch.randn(2, 5, 24)
    with torch.inference_mode():
        expected = linear(states)
        prepack_weights(linear)
        torch.testing.assert_close(linear(states), expected)
    assert ("forward" in vars(linear)) == is_prepacked
