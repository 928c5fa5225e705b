"""`pytest -m gpu` proves the GPUs at hand. It needs only torch, transformers and peft, and no
network. The weights are random, in the shape of an 8B model; without a GPU they are tiny."""

import runpy
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from probegeom.activations.devices import free_bytes, release_memory
from probegeom.activations.layouts import tolerance
from probegeom.activations.loading import LoadedModel, load_copies, load_model
from probegeom.activations.passes import Runner
from probegeom.activations.placement import usable_gpus
from probegeom.activations.readouts import PooledState

gpu = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/gpu.py")))
ROWS = gpu.workloads(400, 24)
# What is saved and loaded has few blocks, of the same size.
N_SAVED = 4

pytestmark = pytest.mark.gpu
needs_gpu = pytest.mark.skipif(not gpu.IS_FULL, reason="test_placement.py emulates this")


def settings(folder):
    own = {"revision": "main", "base": None, "base_revision": None, "trust_remote_code": False}
    return SimpleNamespace(name=str(folder), device="auto", dtype="auto", **own)


def assert_equals_hooks(runner, model, rows, readout):
    found, expected = gpu.extracted(runner, rows, readout), gpu.plain_loop(model, rows, readout, 8)
    # At this depth, random weights take the worst row's bfloat16 rounding near the tolerance.
    assert gpu.worst_difference(found, expected) <= 2 * tolerance(model.dtype)


@pytest.fixture(autouse=True)
def emptied_device():
    yield
    release_memory()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder with a model and an adapter, and the two as transformers and peft run them."""
    folder = tmp_path_factory.mktemp("gpu")
    model, base = (gpu.random_model(AutoModelForCausalLM, num_hidden_layers=N_SAVED) for _ in "ab")
    model.save_pretrained(folder / "model")
    base.name_or_path = base.config.name_or_path = str(folder / "model")
    config = LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, target_modules="all-linear")
    (adapted := get_peft_model(base, config).eval()).save_pretrained(folder / "adapter")
    return folder, {"model": model, "adapter": adapted}


def test_states_of_the_whole_model_equal_plain_hooks_with_and_without_the_prefix_tree():
    model = gpu.random_model()
    for kind, pooling in (("statements", "last"), ("chats", "mean")):
        for has_tree in (True, False):
            runner = Runner([LoadedModel.as_it_is(model)], prefix_tree=has_tree)
            assert_equals_hooks(runner, model, ROWS[kind], PooledState(gpu.LAYER, pooling))
            assert (runner.account.fallback is None) == has_tree


@pytest.mark.parametrize("name", ["model", "adapter"])
def test_a_saved_model_gets_a_copy_on_each_gpu_and_gives_the_same_states(saved, name):
    copies = load_copies(settings(saved[0] / name), depth=N_SAVED)
    assert len(copies) == max(len(usable_gpus("auto")), 1)
    assert {one.model.device.type for one in copies} == {gpu.DEVICE.type}
    assert len({one.model.device for one in copies}) == len(copies)
    for rows in ROWS.values():
        assert_equals_hooks(Runner(copies), saved[1][name], rows, PooledState(N_SAVED, "last"))


@needs_gpu
@pytest.mark.parametrize("name", ["model", "adapter"])
@pytest.mark.parametrize("n_gpus", [1, 2])
def test_a_model_that_is_split_or_spills_gives_the_same_states(saved, name, n_gpus):
    if torch.cuda.device_count() < n_gpus:
        pytest.skip("needs two GPUs")
    # The embeddings take 1.05 GB and a block 0.44, and the first GPU keeps room for the largest.
    room = dict(list({0: int(2.7e9), 1: int(4e9)}.items())[:n_gpus])
    with pytest.warns(UserWarning, match="does not fit") if n_gpus == 1 else nullcontext():
        loaded = load_model(settings(saved[0] / name), depth=N_SAVED, gpus=room)
    assert loaded.placement.gpus == tuple(room)
    readout = PooledState(N_SAVED, "mean")
    assert_equals_hooks(Runner([loaded]), saved[1][name], ROWS["chats"], readout)


@needs_gpu
def test_a_full_gpu_halves_the_batch(saved):
    model = saved[1]["model"]
    runner = Runner([LoadedModel.as_it_is(model)], prefix_tree=False)
    rows, readout, asked = (
        gpu.workloads(4000, 0)["statements"],
        PooledState(2, "last"),
        runner.batch_tokens,
    )
    expected = gpu.plain_loop(model, rows, readout, 8)
    release_memory()
    ballast = torch.empty(free_bytes(model.device) - 2**29, dtype=torch.uint8, device=model.device)
    found = gpu.extracted(runner, rows, readout)
    del ballast
    assert runner.batch_tokens < asked
    assert gpu.worst_difference(found, expected) <= tolerance(model.dtype)
