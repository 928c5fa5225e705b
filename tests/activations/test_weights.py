"""Weights load right or not at all, and `check` fails a model that computes garbage."""

import gc
import json
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from current_models import build
from safetensors.torch import load_file, save_file
from tiny_models import CORPUS, save_adapter, save_tiny, tiny_model, tiny_tokenizer

import probegeom as pg
from probegeom.activations import health
from probegeom.activations.checkpoint import Checkpoint
from probegeom.activations.loading import load_model
from probegeom.activations.settings import ModelSettings
from probegeom.cli import main
from probegeom.pipeline.plan import Plan
from probegeom.stages import models

IGNORED = "tensors that transformers would ignore"


def rewrite(folder, change):
    path = Path(folder, "model.safetensors")
    save_file(change({name: one.clone() for name, one in load_file(path).items()}), path)
    return str(folder)


def adding(*names):
    return lambda weights: weights | {name: torch.ones(1) for name in names}


def as_fp8(weights):
    """As ModelOpt stores matrices: in float8, beside the scales that restore them."""
    for name in [name for name in weights if name.endswith("proj.weight")]:
        scale = weights[name].abs().max() / 448
        weights[name] = (weights[name] / scale).to(torch.float8_e4m3fn)
        weights[f"{name}_scale"] = scale
        weights[name.replace("weight", "input_scale")] = torch.ones(())
    return weights


def states(folder):
    return pg.extract(folder, CORPUS, layers=[2], dtype="float32")[2]


def tiny_bert():
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 48}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=400, num_hidden_layers=3, **sizes)
    return transformers.BertForMaskedLM(config)


@pytest.mark.parametrize("is_adapted", [False, True])
@pytest.mark.parametrize("options", [{}, {"depth": 1}, {"head": True}])
def test_fp8_without_its_scales_is_refused(tmp_path, options, is_adapted):
    base = save_tiny(tmp_path / "base")
    save_adapter(tmp_path / "adapter", base)
    rewrite(base, as_fp8)
    name = str(tmp_path / "adapter") if is_adapted else base
    with pytest.raises(pg.InputError, match=f"{IGNORED}.*_scale.*original weights"):
        load_model(ModelSettings(name=name), **options)


@pytest.mark.parametrize(
    ("make", "tensor"),
    [
        (tiny_model, "model.layers.1.self_attn.q_proj.bias"),
        (tiny_model, "model.layers.1.self_attn.q_norm.weight"),
        (tiny_model, "model.embed_tokens.weight_scale"),
        (lambda: tiny_model().model, "layers.0.mlp.up_proj.scales"),
        (lambda: build("qwen3_moe"), "model.layers.0.mlp.experts.0.up_proj.weight_scale"),
        (lambda: build("gemma3"), "language_model.model.layers.0.mlp.up_proj.weight_scale"),
        (tiny_bert, "bert.encoder.layer.0.attention.self.query.weight_scale"),
    ],
)
def test_any_tensor_that_a_used_module_ignores_is_refused(tmp_path, make, tensor):
    with pytest.raises(pg.InputError, match=IGNORED):
        states(rewrite(save_tiny(tmp_path, make()), adding(tensor)))


@pytest.mark.parametrize(
    ("make", "tensors"),
    [
        (tiny_model, ["lm_head.weight_scale", "model.layers.2.mlp.up_proj.weight_scale"]),
        (tiny_model, ["model.layers.3.eh_proj.weight", "model.mtp_layers.0.weight", "v_head.bias"]),
        (tiny_model, ["model.layers.0.self_attn.rotary_emb.inv_freq"]),
        (lambda: tiny_model("gpt2"), ["h.0.attn.bias", "transformer.h.0.attn.masked_bias"]),
        (lambda: tiny_model("gpt_neo"), ["transformer.h.0.attn.attention.masked_bias"]),
        (lambda: build("gemma3"), ["vision_tower.encoder.layers.0.mlp.fc1.weight_scale"]),
        (tiny_bert, ["bert.embeddings.position_ids", "bert.pooler.dense.weight_scale"]),
    ],
)
def test_leftovers_and_unused_parts_change_nothing(tmp_path, make, tensors):
    expected = states(save_tiny(tmp_path, make()))
    np.testing.assert_array_equal(states(rewrite(tmp_path, adding(*tensors))), expected)


def test_what_the_class_with_a_head_lists_as_harmless_is(tmp_path, monkeypatch):
    listed = [r"^model\.layers\.\d+\.mlp\.old"]
    monkeypatch.setattr(transformers.LlamaForCausalLM, "_keys_to_ignore_on_load_unexpected", listed)
    assert states(rewrite(save_tiny(tmp_path), adding("model.layers.0.mlp.old"))).shape == (3, 32)


@pytest.mark.parametrize("tensor", ["lm_head.weight_scale", "model.layers.2.mlp.up_proj.scale"])
def test_the_head_and_deep_blocks_count_only_where_they_run(tmp_path, tensor):
    base = save_tiny(tmp_path / "base")
    save_adapter(tmp_path / "adapter", base)
    rewrite(base, adding(tensor))
    assert states(tmp_path / "adapter").shape == (3, 32)
    with pytest.raises(pg.InputError, match=IGNORED):
        load_model(ModelSettings(name=base), head=True)


def test_planning_refuses_fp8_whose_outputs_may_be_stored(tmp_path, monkeypatch):
    folder, commit = rewrite(save_tiny(tmp_path / "model"), as_fp8), "a" * 40
    shutil.copytree(folder, tmp_path / "hub/models--lab--fp8/snapshots" / commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    for name in (folder, "lab/fp8", "lab/fp8"):  # The last is answered from its pin.
        with pytest.raises(pg.InputError, match=IGNORED):
            models.pinned_model(
                Plan(tmp_path / "results"), ModelSettings(name=name, revision=commit)
            )


@pytest.fixture
def check(in_empty_folder, capsys):
    def run(model):
        rows = [{"text": text, "label": number % 2} for number, text in enumerate(CORPUS)]
        Path("rows.json").write_text(json.dumps(rows))
        folder = save_tiny("./model", model)
        main(["check", f"model.name={folder}", "model.dtype=float32", "data.path=rows.json"])
        return capsys.readouterr().out

    gc.freeze()  # The command collects garbage, and would go through all of the libraries' objects.
    yield run
    gc.unfreeze()


def loss_of(model):
    ids = torch.tensor([tiny_tokenizer()(health.SENTENCE).input_ids])
    return model(ids, labels=ids).loss


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma2"])
def test_random_weights_pass_with_a_plain_statement(check, architecture):
    model = tiny_model(architecture)
    expected = (
        f"is {loss_of(model).item():.3g} nats a token, and chance is 5.99. That is as for random"
    )
    assert expected in check(model)


def test_a_model_that_predicts_is_ok(check):
    model = tiny_model()
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(20):
        optimiser.zero_grad()
        loss_of(model).backward()
        optimiser.step()
    assert "chance is 5.99: OK" in check(model)


@pytest.mark.parametrize(
    ("part", "factor", "message"),
    [
        ("lm_head", 30, "The loss on a plain sentence is .* damaged"),
        ("lm_head", float("nan"), "NaN|is nan"),
        ("model.layers.0.mlp", 1e3, "states at layer 2 are absurd"),
        ("model", 0, "states at layer 2 are absurd"),
    ],
)
def test_garbage_fails(check, part, factor, message):
    model = tiny_model()
    for weight in model.get_submodule(part).parameters():
        weight.data *= factor
    with pytest.raises(SystemExit, match=message):
        check(model)


def test_nan_past_the_layers_that_are_read_fails(check):
    model = tiny_model()
    model.model.norm.weight.data *= float("nan")
    with pytest.raises(SystemExit, match="NaN"):
        check(model)


def test_an_encoder_is_judged_by_its_states_alone(check):
    assert "The loss on a plain sentence is not measured" in check(tiny_bert())


def test_check_holds_one_model_at_a_time(check, monkeypatch):
    load, embeddings = Checkpoint.load, []

    def watching(checkpoint, loader, *folder, **options):
        if "device_map" not in options:
            return load(checkpoint, loader, *folder, **options)
        assert not any(one() for one in embeddings)
        model, report = load(checkpoint, loader, *folder, **options)
        embeddings.append(weakref.ref(model.get_input_embeddings()))
        return model, report

    monkeypatch.setattr(Checkpoint, "load", watching)
    gc.disable()
    try:
        check(tiny_model())
    finally:
        gc.enable()
    assert len(embeddings) == 2


def test_check_names_the_domain_and_the_row_that_cannot_be_used(tiny_llama, in_empty_folder):
    rows = [{"text": text, "label": number % 2} for number, text in enumerate(["", *CORPUS])]
    (in_empty_folder / "rows.json").write_text(json.dumps(rows))
    with pytest.raises(SystemExit, match=r"Domain 'rows': Row 1 .*the limit is 3"):
        main(["check", f"model.name={tiny_llama}", "model.max_tokens=3", "data.path=rows.json"])
