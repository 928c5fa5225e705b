"""Current families, as tiny checkpoints, against the states of the stock model on single rows."""

import numpy as np
import pytest
import torch
import transformers
from current_models import CONFIGS, TEXT, build
from tiny_models import WIDTH, save_tiny, tiny_model, tiny_tokenizer

import probegeom as pg
from probegeom.activations import loading
from probegeom.activations.checkpoint import Checkpoint
from probegeom.activations.head import constant_directions, head_states, output_weights
from probegeom.activations.settings import ModelSettings

TEXTS = [
    f"The city of {city} is {verb} {country}."
    for city in ("Paris", "Lima")
    for verb in ("in", "not in")
    for country in ("France", "Peru", "a kind of bird")
]


def last_states(model, text):
    """The last token's state after each block. One that does not run leaves it as it was."""
    blocks, seen = model.get_decoder().layers, {}
    hooks = [
        block.register_forward_hook(lambda _b, _a, out, k=k: seen.update({k: out[0]}))
        for k, block in enumerate(blocks)
    ]
    with torch.no_grad():
        model(input_ids=torch.tensor([tiny_tokenizer()(text).input_ids]))
    for hook in hooks:
        hook.remove()
    ran = [max(one for one in seen if one <= k) for k in range(len(blocks))]
    return np.array([seen[k].reshape(-1, WIDTH)[-1].numpy() for k in ran])


def assert_equals_hooks(folder, model, texts=TEXTS, choices=([1, 2, 3, 4], [2])):
    expected = np.array([last_states(model, text) for text in texts])
    for layers in choices:
        found = pg.extract(folder, texts, layers=layers, dtype="float32")
        for layer in layers:
            distances = np.linalg.norm(found[layer] - expected[:, layer - 1], axis=1)
            assert (distances < 1e-4 * np.linalg.norm(expected[:, layer - 1], axis=1)).all()


@pytest.mark.parametrize("kind", CONFIGS)
def test_states_equal_hooks(kind, tmp_path):
    model = build(kind)
    assert_equals_hooks(save_tiny(tmp_path, model), model)


@pytest.mark.parametrize("kind", ["gemma3", "mistral3", "qwen3_vl"])
def test_a_multimodal_models_head_gives_its_logits(kind, tmp_path):
    model, ids = build(kind), tiny_tokenizer()(TEXTS[0]).input_ids
    settings = ModelSettings(name=save_tiny(tmp_path, model), dtype="float32")
    loaded = loading.load_model(settings, head=True).model
    ((_, states),) = head_states(loaded, [ids], batch_tokens=1)
    matrix, _ = output_weights(loaded, tiny_tokenizer())
    logits = model(input_ids=torch.tensor([ids])).logits[0, :, : len(matrix)].detach()
    np.testing.assert_allclose(states @ matrix.T, logits, atol=1e-4)


def test_a_long_row_does_not_change_its_batch_mates_under_longrope(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    config = transformers.Phi3Config(
        **TEXT, max_position_embeddings=256, original_max_position_embeddings=32, rope_scaling=rope
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    texts = [*TEXTS, " ".join(TEXTS[:6]), " ".join(TEXTS[:7])]
    assert_equals_hooks(save_tiny(tmp_path, model), model, texts)


def test_offloaded_embeddings_and_head_give_the_same_numbers(tmp_path, monkeypatch):
    folder = save_tiny(tmp_path / "model", tiny_model(tie_word_embeddings=False))
    settings = ModelSettings(name=folder, dtype="float32")

    def numbers():
        model = loading.load_model(settings, head=True).model
        ((_, states),) = head_states(model, [[2, 3, 4]], batch_tokens=1)
        pooled = pg.extract(folder, TEXTS, layers=[2], dtype="float32")[2]
        found = [pooled, states, output_weights(model, tiny_tokenizer())[0]]
        return [*found, constant_directions(model)], model.device.type

    expected, _ = numbers()
    load = Checkpoint.load

    def offloading(checkpoint, loader, *folder, **options):
        if "device_map" in options:
            has_head = loader is transformers.AutoModelForCausalLM
            prefix = "model." if has_head else ""
            places = {"embed_tokens": "disk", "norm": "disk", "layers": "cpu", "rotary_emb": "cpu"}
            places = {prefix + name: place for name, place in places.items()}
            options["device_map"] = places | ({"lm_head": "disk"} if has_head else {})
        return load(checkpoint, loader, *folder, **options)

    monkeypatch.setattr(Checkpoint, "load", offloading)
    found, device = numbers()
    assert device == "meta"
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)
