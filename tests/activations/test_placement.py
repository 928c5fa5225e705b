"""Placing a model, on transformers, accelerate and peft themselves. GPU n is played by `cpu:n`."""

import json
import threading
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from accelerate.hooks import AlignDevicesHook
from accelerate.utils import OffloadedWeightsLoader
from safetensors.torch import save_file
from tiny_models import save_adapter, save_tiny, tiny_model

import probegeom as pg
from probegeom.activations import loading, passes, placement
from probegeom.activations.devices import choose_dtype
from probegeom.activations.extractor import Extractor
from probegeom.activations.identity import exact_model
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import ModelSettings
from probegeom.data.builtin.catalogue import builtin_domain
from probegeom.stages.costs import TORCH_MEMORY_MB, model_cost

PROMPTS = [Prompt(text) for text in builtin_domain("cities").texts[:300]]
DEPTH, EMBEDDINGS, BLOCK = 6, 51_200, 31_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("deep"), tiny_model(num_hidden_layers=DEPTH))


@pytest.fixture
def emulate(monkeypatch):
    """Give it the bytes of each GPU, and of the CPU."""
    place = transformers.modeling_utils._get_device_map

    def on_the_cpu(model, *others):
        # A tensor forgets which CPU it is on.
        places = place(model, *others).items()
        model.hf_device_map = {k: f"cpu:{x}" if isinstance(x, int) else x for k, x in places}
        return model.hf_device_map

    def start(*gpus, cpu=10**9):
        monkeypatch.setattr(loading, "usable_gpus", lambda _: dict(enumerate(gpus)))
        monkeypatch.setattr(
            placement.psutil, "virtual_memory", lambda: SimpleNamespace(available=cpu)
        )
        for owner, name in (
            (AlignDevicesHook, "execution_device"),
            (OffloadedWeightsLoader, "device"),
        ):
            monkeypatch.setattr(
                owner, name, property(lambda _: "cpu", lambda *_: None), raising=False
            )
        monkeypatch.setattr(transformers.modeling_utils, "_get_device_map", on_the_cpu)

    return start


def run(name, **settings):
    extractor = Extractor(ModelSettings(name=str(name), dtype="float32", **settings), [DEPTH])
    return extractor.pool(PROMPTS, "mean")[DEPTH], extractor


@pytest.mark.parametrize("prefix_tree", [True, False])
@pytest.mark.parametrize("batch_tokens", ["auto", 2**14])
def test_two_devices_give_the_states_of_one_and_each_does_half_at_once(
    folder, emulate, monkeypatch, prefix_tree, batch_tokens
):
    expected, _ = run(folder)
    emulate(10**7, 10**7)
    tokens, threads, pool_batch = Counter(), set(), passes.pool_batch

    def counting(loaded, batch, *others):
        tokens[id(loaded)] += batch.inputs["input_ids"].numel()
        threads.add(threading.get_ident())
        return pool_batch(loaded, batch, *others)

    monkeypatch.setattr(passes, "pool_batch", counting)
    found, extractor = run(folder, prefix_tree=prefix_tree, batch_tokens=batch_tokens)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert (extractor.runner.account.fallback is None) == prefix_tree
    assert len(tokens) == 2
    assert max(tokens.values()) < 0.6 * tokens.total()
    assert len(threads) >= 2


def test_a_model_that_needs_two_of_four_gpus_is_split_twice_and_says_so(folder, emulate, caplog):
    expected, _ = run(folder)
    emulate(*[EMBEDDINGS + 5 * BLOCK] * 4)
    found, extractor = run(folder)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    stated = "as 2 copies: split over GPUs 0, 1; split over GPUs 2, 3"
    assert stated in caplog.text
    assert extractor.how_computed()["device"] == "GPUs 0, 1, 2, 3, in 2 copies"


@pytest.mark.parametrize(("cpu", "place"), [(10**9, "in the CPU's memory"), (1, "on disk")])
@pytest.mark.parametrize(
    "adapter",
    [None, {"target_modules": "all-linear"}, {"modules_to_save": ["post_attention_layernorm"]}],
)
def test_spilling_gives_the_same_states_and_is_announced(
    folder, emulate, tmp_path, cpu, place, adapter
):
    if adapter:
        adapted = save_adapter(tmp_path, folder, **adapter)
        for name, weights in adapted.named_parameters():
            weights.data *= 1 + ("modules_to_save" in name) * torch.rand_like(weights)
        adapted.save_pretrained(tmp_path)
    expected, _ = run(name := tmp_path if adapter else folder)
    emulate(2 * EMBEDDINGS + 2 * BLOCK, cpu=cpu)
    with pytest.warns(
        UserWarning, match=rf"6 blocks run on GPU 0 with \d blocks {place}.* about .* s"
    ):
        found, extractor = run(name)
    assert any(one.is_meta for one in extractor.loaded.blocks.parameters())
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*does not fit")
def test_an_adapter_that_reads_spilled_weights_is_refused(folder, emulate, tmp_path):
    save_adapter(tmp_path, folder, use_dora=True)
    emulate(2 * EMBEDDINGS + 2 * BLOCK)
    with pytest.raises(pg.InputError, match="has use_dora, and so its base must fit"):
        run(tmp_path)


@pytest.mark.filterwarnings("ignore:.*does not fit")
def test_a_mixture_of_experts_spills_to_disk(emulate, tmp_path):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    shape = {"num_hidden_layers": DEPTH, "num_key_value_heads": 2, "head_dim": 8}
    config = transformers.Qwen3MoeConfig(
        vocab_size=400, hidden_size=32, num_attention_heads=4, **shape, **experts
    )
    save_tiny(tmp_path, transformers.AutoModelForCausalLM.from_config(config))
    expected, _ = run(tmp_path)
    emulate(2 * EMBEDDINGS + 2 * BLOCK, cpu=1)
    found, extractor = run(tmp_path)
    assert extractor.loaded.placement.spilled["disk"]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_setting_and_other_users_decide_which_gpus_are_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda one: ([100, 10, 80][one.index], 100))
    assert placement.usable_gpus("auto") == {0: 90, 2: 72}
    assert placement.usable_gpus("cuda:1") == {1: 9}
    assert placement.usable_gpus("cpu") == {}
    with pytest.raises(pg.InputError, match="finds 3 GPUs"):
        placement.usable_gpus("cuda:3")


@pytest.mark.parametrize(("free", "tokens"), [(60e9, 16384), (2e9, 2048), (1e6, 256)])
def test_the_batch_follows_the_free_memory_of_an_8b_models_gpu(monkeypatch, free, tokens):
    with torch.device("meta"):
        config = transformers.LlamaConfig(intermediate_size=14336, num_hidden_layers=1)
        model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
    assert placement.tokens_that_fit(model) == 1024
    weight = SimpleNamespace(
        device=torch.device("cuda:0"), dtype=model.dtype, is_floating_point=lambda: True
    )
    monkeypatch.setattr(model, "parameters", lambda: [weight])
    monkeypatch.setattr(placement, "free_bytes", lambda _: free)
    assert placement.tokens_that_fit(model) == tokens


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory."),
        RuntimeError("Invalid buffer size: 23.84 GB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("MPS backend out of memory"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    ],
)
def test_any_back_ends_lack_of_memory_halves_the_batch_of_all_copies(
    folder, emulate, monkeypatch, error
):
    expected, pool_batch = run(folder)[0], passes.pool_batch

    def cramped(loaded, batch, *others):
        if batch.inputs["input_ids"].numel() > 400:
            raise error
        return pool_batch(loaded, batch, *others)

    emulate(10**7, 10**7)
    monkeypatch.setattr(passes, "pool_batch", cramped)
    found, extractor = run(folder)
    assert extractor.runner.batch_tokens <= 256
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("is_recent", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_apples_gpu_computes_in_bfloat16_where_it_has_that(monkeypatch, is_recent, dtype):
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda *_: is_recent)
    assert choose_dtype("auto", torch.device("mps")) == dtype


def test_fp8_weights_load_on_an_h100_without_network(tmp_path, monkeypatch):
    model = tiny_model(num_hidden_layers=DEPTH, intermediate_size=64, tie_word_embeddings=False)
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    for name in [name for name in weights if "_proj" in name]:
        scales = torch.rand([size // 16 for size in weights[name].shape]) / 50 + 0.01
        each = scales.repeat_interleave(16, 0).repeat_interleave(16, 1)
        weights[name] = (weights[name] / each).to(torch.float8_e4m3fn)
        weights[f"{name}_scale_inv"] = scales
        model.get_parameter(name).data = weights[name].float() * each
    plain, packed = (save_tiny(tmp_path / name, model) for name in ("plain", "packed"))
    save_file(weights, f"{packed}/model.safetensors")
    stated = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [16, 16]}
    edit_config(tmp_path / "packed", quantization_config=stated)
    expected, _ = run(plain)
    h100 = SimpleNamespace(is_available=lambda: True, get_device_capability=lambda: (9, 0))
    quantizer = "transformers.quantizers.quantizer_finegrained_fp8"
    monkeypatch.setattr(f"{quantizer}.torch", SimpleNamespace(**vars(torch) | {"cuda": h100}))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    left_packed = transformers.AutoModel.from_pretrained(packed, device_map="cpu")
    assert "FP8Linear" in str(left_packed)
    np.testing.assert_allclose(run(packed)[0], expected, atol=1e-3)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("stated", "gigabytes", "n_gpus"),
    [
        (None, 141, 2),
        ({"quant_method": "fp8"}, 141, 2),
        ({"quant_method": "awq", "bits": 4}, 39.8, 1),
    ],
)
def test_a_70b_models_cost_follows_its_size_once_loaded(tmp_path, stated, gigabytes, n_gpus):
    shape = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256}
    save_tiny(tmp_path)
    edit_config(tmp_path, **shape, **heads, quantization_config=stated)
    cost = model_cost(*exact_model(ModelSettings(name=str(tmp_path))), 1, depth=80)
    assert 1 <= (cost.memory_mb - TORCH_MEMORY_MB) / 1000 / gigabytes <= 1.15
    assert cost.gpus == n_gpus
