"""Adapters, quantised weights, unusual tokenisers, and nodes without a network."""

import base64
import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import peft
import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_models import CORPUS, save_adapter, save_tiny, tiny_model, tiny_tokenizer

import probegeom as pg
from probegeom.activations.devices import choose_device, choose_dtype
from probegeom.activations.identity import exact_model
from probegeom.activations.settings import ModelSettings
from probegeom.activations.tokenizer import load_tokenizer
from probegeom.pipeline.plan import Plan
from probegeom.stages.models import pinned_model

TEXTS = ["A robin is a kind of bird.", "A robin is a kind of wallet.", "93 is larger than 36."]


def states(folder, **options):
    return pg.extract(folder, TEXTS, layers=[2], dtype="float32", **options)[2]


def edit_json(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


@pytest.mark.parametrize(
    "options",
    [
        {"task_type": "CAUSAL_LM", "target_modules": "all-linear"},
        {"task_type": "FEATURE_EXTRACTION", "use_rslora": True},
        {"task_type": None, "use_dora": True},
    ],
)
def test_an_adapter_equals_its_merged_model(tiny_llama, tmp_path, options):
    merged = save_adapter(tmp_path / "adapter", tiny_llama, **options).merge_and_unload()
    found = states(tmp_path / "adapter")
    np.testing.assert_allclose(found, states(save_tiny(tmp_path / "merged", merged)), atol=1e-4)
    assert np.abs(found - states(tiny_llama)).max() > 0.1


@pytest.mark.parametrize("saved", [None, ["embed_tokens", "lm_head"]])
@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_an_adapter_brings_its_added_tokens(tiny_llama, tmp_path, saved):
    tokenizer, model = (
        tiny_tokenizer(),
        transformers.AutoModelForCausalLM.from_pretrained(tiny_llama),
    )
    tokenizer.add_tokens([f"<new{number}>" for number in range(99)])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, modules_to_save=saved)
    adapted = peft.get_peft_model(model, config)
    save_tiny(tmp_path / "adapter", adapted, tokenizer)
    save_tiny(tmp_path / "merged", adapted.merge_and_unload(), tokenizer)
    found, expected = (
        pg.extract(tmp_path / name, ["A <new98>"], layers=[2], dtype="float32")[2]
        for name in ("adapter", "merged")
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_reward_models_adapter_equals_its_merged_model(tiny_llama, tmp_path):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        tiny_llama, num_labels=1
    )
    adapted = peft.get_peft_model(
        model, peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)
    )
    adapted.save_pretrained(tmp_path / "adapter")
    merged = save_tiny(tmp_path / "merged", adapted.merge_and_unload())
    np.testing.assert_allclose(states(tmp_path / "adapter"), states(merged), atol=1e-4)


def test_a_relative_base_is_the_one_beside_the_adapter(tiny_llama, in_empty_folder):
    save_adapter("lab/adapter", shutil.copytree(tiny_llama, "lab/base"))
    expected = states("lab/adapter")
    edit_json("lab/adapter/adapter_config.json", base_model_name_or_path="base")
    save_tiny("base", tiny_model(seed=1))
    np.testing.assert_array_equal(states("lab/adapter"), expected)


def test_an_adapters_key_covers_it_and_its_base(tiny_llama, tmp_path):
    def commit(name, **settings):
        settings = ModelSettings(name=str(tmp_path / name), **settings)
        return pinned_model(Plan(tmp_path / "results"), settings)[0].commit

    base = shutil.copytree(tiny_llama, tmp_path / "base")
    save_adapter(tmp_path / "one", base)
    save_adapter(tmp_path / "two", base, seed=1)
    first = commit("one")
    assert commit("one", base=tiny_llama) == first != commit("two")
    save_tiny(base, tiny_model(seed=1))
    assert commit("one") != first
    with pytest.raises(pg.InputError, match=r"model\.base is for LoRA adapters"):
        commit("base", base=tiny_llama)


def test_an_adapter_whose_base_has_moved_is_given_it(tiny_llama, tmp_path):
    save_adapter(tmp_path, tiny_llama)
    expected = states(tmp_path)
    edit_json(tmp_path / "adapter_config.json", base_model_name_or_path="/elsewhere/base")
    with pytest.raises(pg.InputError, match=r"/elsewhere/base.*Set model\.base"):
        states(tmp_path)
    np.testing.assert_array_equal(states(tmp_path, base=tiny_llama), expected)


def test_an_adapter_that_would_change_nothing_is_refused(tiny_llama, tmp_path):
    save_adapter(tmp_path, tiny_llama)
    weights = load_file(file := tmp_path / "adapter_model.safetensors")
    save_file({k.replace(".layers.", ".blocks."): v.clone() for k, v in weights.items()}, file)
    with pytest.raises(pg.InputError, match="does not fit its base model"):
        states(tmp_path)
    peft.PromptTuningConfig(num_virtual_tokens=2).save_pretrained(tmp_path)
    with pytest.raises(pg.InputError, match="of the kind PROMPT_TUNING"):
        states(tmp_path)


def test_mxfp4_experts_equal_their_values_by_the_formats_definition(tmp_path):
    """OCP Microscaling v1.0: an E2M1 number times 2^(scale − 127), in blocks of 32."""
    e2m1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    e2m1 = torch.cat([e2m1, -e2m1])
    model = tiny_model("gpt_oss")
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        n_experts, n_in, n_out = weights.pop(name).shape
        codes = torch.randint(16, (n_experts, n_out, n_in // 32, 32), dtype=torch.uint8)
        scales = torch.randint(121, 124, codes.shape[:-1], dtype=torch.uint8)
        values = e2m1[codes.long()] * 2.0 ** (scales[..., None].float() - 127)
        model.get_parameter(name).data = values.flatten(2).transpose(1, 2).contiguous()
        weights[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
        weights[f"{name}_scales"] = scales
    plain, packed = save_tiny(tmp_path / "plain", model), save_tiny(tmp_path / "packed", model)
    save_file(weights, f"{packed}/model.safetensors")
    edit_json(f"{packed}/config.json", quantization_config={"quant_method": "mxfp4"})
    np.testing.assert_allclose(states(packed), states(plain), atol=1e-4)
    assert exact_model(ModelSettings(name=packed))[0].quantisation == "mxfp4"


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"quant_method": "hqq", "quant_config": {}}, "needs a package that is missing.*(?i:hqq)"),
        ({"quant_method": "aqlm"}, "needs a package that is missing.*aqlm"),
        ({"quant_method": "novel"}, "quantised by novel, which this version"),
        ({"bits": 4, "group_size": 64}, "a method that it does not name"),
    ],
)
def test_a_quantisation_that_cannot_load_says_what_it_lacks(tmp_path, stated, message):
    edit_json(f"{save_tiny(tmp_path)}/config.json", quantization_config=stated)
    with pytest.raises(pg.InputError, match=message):
        states(tmp_path)


def test_a_model_loads_offline_when_the_kernel_step_sees_cuda(tiny_llama, monkeypatch):
    expected = states(tiny_llama)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_device_type", lambda _: "cuda")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (9, 0))
    with pytest.raises((OSError, ValueError)):
        transformers.AutoModel.from_pretrained(tiny_llama)
    np.testing.assert_array_equal(states(tiny_llama), expected)


@pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_cannot_be_used_is_not_passed_over_in_silence(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.warns(UserWarning, match="runs on the CPU"):
        assert choose_device("auto").type == "cpu"
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(pg.InputError, match="was given a GPU, but PyTorch cannot use CUDA"):
        choose_device("auto")
    assert choose_device("cpu").type == "cpu"


def test_a_pytorch_that_cannot_say_what_the_cpu_has_computes_in_float32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    assert choose_dtype("auto", torch.device("cpu")) == torch.float32


def test_a_token_without_an_embedding_is_named(tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens([f"<new{number}>" for number in range(99)])
    save_tiny(tmp_path, tokenizer=tokenizer)
    assert states(tmp_path).shape == (3, 32)
    with pytest.raises(pg.InputError, match=r"Row 1 .*'<new98>'.*resize_token_embeddings"):
        pg.extract(tmp_path, ["A robin", "A <new98>"], layers=[1])


def tokenizer_in(folder):
    return load_tokenizer(ModelSettings(name=str(folder)))


def test_a_sentencepiece_model_alone(tmp_path, monkeypatch):
    tiny_model().save_pretrained(tmp_path)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_prefix=tmp_path / "tokenizer",
        model_type="bpe",
        vocab_size=100,
        minloglevel=2,
    )
    own = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "tokenizer.model"))
    assert tokenizer_in(tmp_path).encode(TEXTS[0], add_special_tokens=False) == own.encode(TEXTS[0])
    monkeypatch.setattr("probegeom.activations.tokenizer.find_spec", lambda _: None)
    with pytest.raises(pg.InputError, match=r"only as tokenizer\.model.*pip install sentencepiece"):
        tokenizer_in(tmp_path)


def test_a_tekken_file_alone(tmp_path):
    tiny_model("mistral").save_pretrained(tmp_path)
    pieces = [bytes([byte]) for byte in range(256)] + [b"is"]
    tekken = {
        "config": {
            "pattern": r" ?\w+|[^\w]",
            "default_vocab_size": 260,
            "default_num_special_tokens": 3,
            "version": "v7",
        },
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
            for rank, piece in enumerate(pieces)
        ],
        "special_tokens": [
            {"rank": rank, "token_str": token, "is_control": True}
            for rank, token in enumerate(["<unk>", "<s>", "</s>"])
        ],
    }
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    assert tokenizer_in(tmp_path).encode("is") == [1, 259]
    if not find_spec("mistral_common"):
        with pytest.raises(pg.InputError, match="pip install mistral-common"):
            pg.extract(tmp_path, [[{"role": "user", "content": "is"}]], layers=[1])
    assert states(tmp_path).shape == (3, 32)


def test_a_processors_template_is_used(tmp_path):
    template = "{% for turn in messages %}[{{ turn.role }}] {{ turn.content }}{% endfor %}"
    Path(save_tiny(tmp_path), "chat_template.json").write_text(
        json.dumps({"chat_template": template})
    )
    chat = [{"role": "user", "content": "A"}, {"role": "assistant", "content": "robin"}]
    found = pg.extract(tmp_path, [chat, "[user] A[assistant] robin"], layers=[2], dtype="float32")
    np.testing.assert_allclose(*found[2], atol=1e-5)
