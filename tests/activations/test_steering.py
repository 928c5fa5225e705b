"""Steering against a plain hook on a stock model that reads one text at a time."""

from functools import cache

import numpy as np
import pytest
import torch
from current_models import CONFIGS, build
from scipy.stats import entropy
from tiny_models import ARCHITECTURES, N_LAYERS, WIDTH, tiny_model, tiny_tokenizer

from probegeom.activations.batching import sorted_batches
from probegeom.activations.behaviour import Divergence, TokenPair, continue_greedily, log_odds
from probegeom.activations.hidden import FINAL
from probegeom.activations.loading import LoadedModel
from probegeom.activations.steering import SteeredBatch, steering

VECTOR = np.random.default_rng(0).normal(size=WIDTH)
PAIRS = [
    TokenPair([0, 5, 6, 7], [0, 5, 6, 8]),
    TokenPair([0, 9, 10, 11, 12, 13, 14], [0, 9, 20]),
    TokenPair([0, 30, 31, 32], [0, 30, 31]),
]


def loaded_model(kind):
    model = build(kind) if kind in CONFIGS else tiny_model(kind)
    return LoadedModel(model, 4 if kind in CONFIGS else N_LAYERS, torch.device("cpu"))


# For the tests that leave a model as it was.
shared_model = cache(loaded_model)


@torch.no_grad()
def hooked_logits(loaded, layer, ids, vectors):
    """Under one vector, or under each of several."""
    added = torch.tensor(vectors, dtype=torch.float32).reshape(-1, 1, WIDTH)

    def add(_block, _args, output):
        states = output if torch.is_tensor(output) else output[0]
        states[:, 1:] += added

    with loaded.blocks[layer - 1].register_forward_hook(add):
        return loaded.model(input_ids=torch.tensor([ids] * len(added))).logits.squeeze(0).double()


def log_probability(loaded, layer, ids, vectors):
    predicted = hooked_logits(loaded, layer, ids, vectors).log_softmax(-1)
    return predicted[..., range(len(ids) - 1), ids[1:]].sum(-1).numpy()


@pytest.mark.parametrize("kind", [*ARCHITECTURES, *CONFIGS])
@pytest.mark.parametrize("layer", [1, 3])
def test_log_odds_equal_those_under_a_plain_hook(kind, layer):
    loaded, vectors = shared_model(kind), np.outer([1, 0, -1], VECTOR)
    expected = np.column_stack(
        [
            log_probability(loaded, layer, pair.positive, vectors)
            - log_probability(loaded, layer, pair.negative, vectors)
            for pair in PAIRS
        ]
    )
    assert np.ptp(expected, axis=0).min() > 1e-3
    for batch_tokens in (1, 64):
        found = log_odds(loaded, layer, PAIRS, vectors, batch_tokens=batch_tokens)
        np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize("kind", ARCHITECTURES)
@pytest.mark.parametrize("layer", [1, N_LAYERS, FINAL])
def test_zero_strength_changes_no_logit_and_steering_leaves_no_trace(kind, layer):
    loaded, ids = shared_model(kind), [0, 5, 6, 7, 8]

    @torch.no_grad()
    def logits():
        return loaded.model(input_ids=torch.tensor([ids])).logits[0]

    before = logits()
    with steering(loaded, layer, 0 * VECTOR):
        assert torch.equal(logits(), before)
    steered = SteeredBatch(loaded, layer, next(sorted_batches([ids], batch_tokens=9)), range(5))
    moved = steered.logits(VECTOR)
    assert torch.equal(moved[0], steered.unsteered[0])
    assert (moved - before).abs().amax(dim=1)[1:].min() > 0.01
    assert torch.equal(steered.logits(0 * VECTOR), steered.unsteered)
    assert torch.equal(logits(), before)


def test_the_blocks_below_run_once_unless_later_ones_need_more_of_them():
    loaded, calls = loaded_model("llama"), []
    first, last = loaded.blocks[0], loaded.blocks[-1]
    first.mlp.register_forward_hook(lambda _mlp, _args, output: calls.append(output))
    log_odds(loaded, 2, PAIRS[:1], np.outer(range(5), VECTOR), batch_tokens=64)
    assert len(calls) == 1

    # As where later blocks share the first one's keys and values.
    calls.clear()
    last.register_forward_hook(lambda _block, _args, output: output + calls.pop())
    found = log_odds(loaded, 2, PAIRS[:1], VECTOR[None], batch_tokens=64)
    positive, negative = (
        log_probability(loaded, 2, ids, VECTOR) for ids in vars(PAIRS[0]).values()
    )
    assert found.item() == pytest.approx(positive - negative, abs=1e-4)


def test_a_pair_that_parts_before_any_steered_position_has_no_log_odds():
    pairs = [TokenPair([4, 5], [4, 6]), PAIRS[0], TokenPair([0, 5, 6], [0, 5, 6])]
    found = log_odds(loaded_model("llama"), 1, pairs, VECTOR[None], batch_tokens=64)
    assert np.isnan(found[0]).tolist() == [True, False, True]


@pytest.mark.parametrize("batch_tokens", [1, 64])
def test_the_divergence_is_the_mean_kl_over_steered_positions(batch_tokens):
    loaded, passages, each = loaded_model("gpt2"), [[0, 5, 6], [0, 7, 8, 9, 10, 11]], []
    for ids, sign in zip(passages, (1, -1), strict=True):
        before, after = (hooked_logits(loaded, 2, ids, k * VECTOR).softmax(-1) for k in (0, sign))
        each += list(entropy(before.numpy(), after.numpy(), axis=1)[1:])
    divergence = Divergence(loaded, 2, passages, batch_tokens=batch_tokens)
    assert divergence(VECTOR) == pytest.approx(np.mean(each), rel=1e-4)
    assert divergence(0 * VECTOR) == 0


def test_new_tokens_are_steered_too():
    loaded, tokenizer, expected = loaded_model("llama"), tiny_tokenizer(), []
    vectors, start = np.outer([1, 0], VECTOR), tokenizer.encode("The city of")
    for vector in vectors:
        ids = list(start)
        for _ in range(6):
            ids.append(int(hooked_logits(loaded, 2, ids, vector)[-1].argmax()))
        expected.append(tokenizer.decode(ids[len(start) :]))
    assert expected[0] != expected[1]
    assert continue_greedily(loaded, tokenizer, 2, start, vectors, 6) == expected
