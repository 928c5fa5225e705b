import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import ARCHITECTURES, N_LAYERS, save_tiny, tiny_model, tiny_tokenizer
from transformers import AutoTokenizer, BertConfig, BertModel

import probegeom as pg
from probegeom.activations.devices import choose_dtype
from probegeom.activations.extractor import Extractor
from probegeom.activations.prompts import Prompt
from probegeom.activations.readouts import PooledState
from probegeom.activations.settings import ModelSettings, resolve_layers
from probegeom.activations.tokens import tokenize

TEXTS = [
    "A robin is a kind of bird.",
    "A",
    "The city of Paris is in France, which lies in Europe, far away from Lima and from Peru.",
    "A robin is a kind of wallet.",
    "93 is larger than 36.",
    "A robin is a kind of bird.",
    "A robin",
]
PROMPTS = list(map(Prompt, TEXTS))
ALL_LAYERS = list(range(N_LAYERS + 1))


def hooked_states(model, architecture, ids):
    """Every layer's states for one unpadded row, from a whole forward pass."""
    outputs = []

    def keep(_block, _args, output):
        outputs.append(output if torch.is_tensor(output) else output[0])

    blocks = getattr(model.base_model, ARCHITECTURES[architecture][1])
    hooks = [block.register_forward_hook(keep) for block in blocks]
    with torch.no_grad():
        embeddings = model(torch.tensor([ids]), output_hidden_states=True).hidden_states[0]
    for hook in hooks:
        hook.remove()
    return torch.cat([embeddings, *outputs]).numpy()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_batched_states_equal_hooks_on_single_rows(architecture, tmp_path):
    model = tiny_model(architecture)
    folder = save_tiny(tmp_path, model, tiny_tokenizer(padding_side="left"))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    shown = ["<s>A" if text == "A" else text for text in TEXTS]
    alone = [hooked_states(model, architecture, tokenizer(text).input_ids) for text in shown]
    expected = {
        "last": [states[:, -1] for states in alone],
        "mean": [states[:, 1:].mean(axis=1) for states in alone],
    }
    for pooling, vectors in expected.items():
        for layers in (ALL_LAYERS, [0], [2]):
            found = pg.extract(folder, TEXTS, layers=layers, pooling=pooling, dtype="float32")
            assert list(found) == layers
            for layer in layers:
                np.testing.assert_allclose(found[layer], np.array(vectors)[:, layer], atol=2e-4)


def test_rows_keep_their_order_across_many_batches(tiny_llama):
    def pooled(batch_tokens):
        settings = ModelSettings(name=tiny_llama, dtype="float32", batch_tokens=batch_tokens)
        return Extractor(settings, [2]).pool(PROMPTS, "last")[2]

    np.testing.assert_allclose(pooled(1), pooled(1000), atol=1e-4)
    assert pooled(20).base is None  # Not a view that keeps a batch alive.


def test_no_block_past_the_deepest_layer_runs(tiny_llama):
    extractor = Extractor(ModelSettings(name=tiny_llama))
    ran = set()
    for number, block in enumerate(extractor.loaded.blocks, start=1):
        block.register_forward_pre_hook(lambda *_, number=number: ran.add(number))
    rows = extractor.tokenize(dict(enumerate(PROMPTS)))
    list(extractor.stream(rows, [PooledState(1, "last"), PooledState(2, "mean")]))
    assert ran == {1, 2}


def test_blocks_past_the_depth_are_not_loaded_and_the_config_keeps_its_depth(tiny_llama):
    model = Extractor(ModelSettings(name=tiny_llama), [2]).loaded.model
    assert (len(model.layers), model.config.num_hidden_layers) == (2, N_LAYERS)


def test_an_encoder_pools_its_own_tokens(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 48}
    model = BertModel(BertConfig(vocab_size=400, num_hidden_layers=2, **sizes)).eval()
    tokenizer = tiny_tokenizer("<s> $A </s>")
    found = pg.extract(
        save_tiny(tmp_path, model, tokenizer), TEXTS, layers=[2], pooling="mean", dtype="float32"
    )
    for text, vector in zip(TEXTS, found[2], strict=True):
        states = model(torch.tensor([tokenizer(text).input_ids])).last_hidden_state
        np.testing.assert_allclose(vector, states[0, 1:-1].mean(0).detach(), atol=1e-5)


def test_a_models_own_code_runs_only_when_asked_for(tmp_path):
    folder = tmp_path / "model"
    save_tiny(folder)
    (folder / "own.py").write_text(
        "import pathlib, transformers\n"
        f"pathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": classes})
    )
    with pytest.raises(ValueError, match=r"model\.trust_remote_code=true"):
        pg.extract(folder, TEXTS, layers=[2])
    assert not (tmp_path / "ran").exists()
    assert pg.extract(folder, TEXTS, layers=[2], trust_remote_code=True)[2].shape == (7, 32)


@pytest.mark.parametrize(
    ("template", "text", "last", "mean"),
    [
        ("$A", "A robin is", [2], [1, 2]),
        ("$A", "A", [1], [1]),
        ("<s> $A", "A robin is", [3], [1, 2, 3]),
        ("<s> $A </s>", "A robin is", [3], [1, 2, 3]),
        ("$A", "A robin</s> is</s>", [4], [1, 3]),
    ],
)
def test_which_tokens_are_pooled(template, text, last, mean):
    (row,) = tokenize(tiny_tokenizer(template), [Prompt(text)], max_tokens=99)
    assert row.pooled == {"last": last, "mean": mean}


def test_the_library_takes_a_limit_on_a_rows_tokens(tiny_llama):
    with pytest.raises(pg.InputError, match="the limit is 2"):
        pg.extract(tiny_llama, ["A robin is"], layers=[1], max_tokens=2)
    assert len(pg.extract(tiny_llama, ["A robin is"], layers=[1], max_tokens=4)[1]) == 1


def test_a_real_end_of_text_token_is_attended_to(tiny_llama):
    texts = ["A<s></s> robin", TEXTS[2]]
    expected = hooked_states(tiny_model(), "llama", tiny_tokenizer()(texts[0]).input_ids)
    found = pg.extract(tiny_llama, texts, layers=[3], dtype="float32")
    np.testing.assert_allclose(found[3][0], expected[3, -1], atol=1e-4)


def test_large_values_survive_and_nan_names_its_layer_and_row(tmp_path):
    model, tokenizer = tiny_model(), tiny_tokenizer()
    model.model.embed_tokens.weight.data[tokenizer("A").input_ids] = 1e5
    model.model.embed_tokens.weight.data[tokenizer("Z").input_ids] = torch.nan
    folder = save_tiny(tmp_path, model)
    assert (pg.extract(folder, ["A"], layers=[0], dtype="float32")[0] == 1e5).all()
    with pytest.raises(ValueError, match="Row 1 has NaN or infinite activations at layer 1"):
        pg.extract(folder, ["A robin", "Z robin", "A bird"], layers=[1])


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["ok", "word " * 300], {}, r"Row 1 \('word .* and the limit is 256"),
        (["ok", ""], {}, r"Row 1 \(''\) has no tokens"),
        ("one string", {}, "must be lists"),
        (["ok"], {"layers": [4]}, r"Layer 4 is out of range.*0 \(the embeddings\) to 3"),
        (["ok"], {"layers": [-1]}, "Layer -1 is out of range"),
        (["ok"], {"pooling": "max"}, "Bad value pooling=max: it should be 'last' or 'mean'"),
        (["ok"], {"dtype": "int8"}, "Bad value dtype=int8"),
    ],
)
def test_bad_input_is_explained(tiny_llama, texts, options, message):
    with pytest.raises(ValueError, match=message):
        pg.extract(tiny_llama, texts, **{"layers": [1]} | options)


def test_missing_weights_are_not_left_random(tmp_path):
    weights_file = f"{save_tiny(tmp_path)}/model.safetensors"
    weights = load_file(weights_file)
    del weights["model.layers.0.mlp.up_proj.weight"]
    save_file({name: one.clone() for name, one in weights.items()}, weights_file)
    with pytest.raises(ValueError, match="lacks 1 weights"):
        pg.extract(tmp_path, ["ok"], layers=[1])


def test_a_missing_tokeniser_is_refused(tmp_path):
    tiny_model("gpt2").save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="tokeniser"):
        pg.extract(tmp_path, ["ok"], layers=[1])


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_auto_is_bfloat16_only_where_the_hardware_has_it(native, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native}, False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    assert choose_dtype("auto", torch.device("cpu")) == expected
    assert choose_dtype("auto", torch.device("cuda")) == expected


@pytest.mark.parametrize(
    ("depth", "layers"), [(32, [15, 17, 20, 22]), (12, [6, 7, 8]), (2, [1]), (1, [1])]
)
def test_auto_layers_lie_in_the_middle(depth, layers):
    assert resolve_layers("auto", depth) == layers
