"""Extraction on the GPUs at hand, beside a plain batched loop, with random weights.

It needs only torch, transformers and peft, and no network. The model has the shape of Llama 3.1 8B.
Without a GPU it is tiny, and the times say nothing.
"""

import copy
import random
import sys
import time
from collections import ChainMap
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, LlamaConfig

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))  # probegeom need not be installed.

from probegeom.activations.devices import choose_device, choose_dtype, is_out_of_memory
from probegeom.activations.layouts import tolerance
from probegeom.activations.loading import LoadedModel
from probegeom.activations.passes import Runner
from probegeom.activations.readouts import PooledState
from probegeom.activations.token_row import TokenRow

DEVICE = choose_device("auto")
IS_FULL = DEVICE.type == "cuda"
SHAPES = {
    True: {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
    False: {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 4},
}
VOCABULARY = 128256 if IS_FULL else 500
# The deepest of the default layers.
LAYER = int(0.7 * SHAPES[IS_FULL]["num_hidden_layers"])
BATCH_ROWS = (32, 128, 512)


class _Read(Exception):
    pass


def random_model(loader: Any = AutoModel, **changes: int) -> Any:
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 8192}
    config = LlamaConfig(**SHAPES[IS_FULL] | heads | changes, vocab_size=VOCABULARY)
    torch.manual_seed(0)
    with torch.device(DEVICE):
        return loader.from_config(config, dtype=choose_dtype("auto", DEVICE)).eval()


def workloads(n_statements: int, n_chats: int) -> dict[str, list[TokenRow]]:
    """True and false twins of 11 to 15 tokens, which differ in their last three; and replies of 20
    to 60 tokens to a question of 20, after a system prompt of 300."""
    chance = random.Random(0)

    def tokens(least: int, most: int) -> list[int]:
        return chance.choices(range(VOCABULARY), k=chance.randint(least, most))

    def row(context: list[int], pooled: list[int]) -> TokenRow:
        places = list(range(len(context), len(context) + len(pooled)))
        return TokenRow(context + pooled, {"last": places[-1:], "mean": places})

    opening, system = tokens(3, 3), tokens(300, 300)
    subjects = [tokens(5, 9) for _ in range(n_statements // 2)]
    return {
        "statements": [row(opening, own + tokens(3, 3)) for own in subjects for _ in range(2)],
        "chats": [row(system + tokens(20, 20), tokens(20, 60)) for _ in range(n_chats)],
    }


@torch.inference_mode()
def plain_loop(
    model: Any, rows: list[TokenRow], readout: PooledState, batch_rows: int, *, stops: bool = False
) -> np.ndarray:
    """Padded batches of rows of like length, and a hook. If it `stops`, no later block runs."""
    found, order = {}, sorted(range(len(rows)), key=lambda number: len(rows[number].ids))

    def read(numbers: list[int], _block: Any, _inputs: Any, states: torch.Tensor) -> None:
        places = (rows[number].pooled[readout.pooling] for number in numbers)
        own = [line[at[0] : at[-1] + 1] for line, at in zip(states, places, strict=True)]
        pooled = [one[0] if len(one) == 1 else one.float().mean(0) for one in own]
        found.update(zip(numbers, torch.stack(pooled).float().cpu().numpy(), strict=True))
        if stops:
            raise _Read

    for first in range(0, len(rows), batch_rows):
        numbers = order[first : first + batch_rows]
        lines, width = [rows[number].ids for number in numbers], len(rows[numbers[-1]].ids)
        ids = torch.tensor([line + [0] * (width - len(line)) for line in lines])
        mask = torch.arange(width) < torch.tensor(list(map(len, lines)))[:, None]
        block = model.get_decoder().layers[readout.layer - 1]
        with block.register_forward_hook(partial(read, numbers)), suppress(_Read):
            model(ids.to(model.device), attention_mask=mask.to(model.device), use_cache=False)
    return np.array([found[number] for number in range(len(rows))])


def extracted(runner: Runner, rows: list[TokenRow], readout: PooledState) -> np.ndarray:
    found = dict(ChainMap(*runner.stream(dict(enumerate(rows)), [readout])))
    return np.array([found[number][readout] for number in range(len(rows))])


def worst_difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    """As a share of the row's norm."""
    return float(np.max(np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)))


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    """The better of two runs. Each ends by copying its result from the device, and so waits."""
    seconds = []
    for _ in range(2):
        started, result = time.perf_counter(), run()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def peak_rate(dtype: torch.dtype) -> float:
    """The device's operations a second on large matrix products."""
    size, count = (8192, 20) if IS_FULL else (256, 2)
    square = torch.randn(size, size, dtype=dtype, device=DEVICE)
    seconds, _ = timed(lambda: [square @ square.T for _ in range(count)][-1][0, 0].item())
    return 2 * size**3 * count / seconds


def fastest_loop(model: Any, rows: list[TokenRow], readout: PooledState, *, stops: bool) -> Any:
    """The seconds and states of the batch size that does best."""
    found = []
    for batch_rows in BATCH_ROWS:
        try:
            found.append(timed(partial(plain_loop, model, rows, readout, batch_rows, stops=stops)))
        except RuntimeError as error:
            if not (found and is_out_of_memory(error)):
                raise
    return min(found, key=lambda one: one[0])


def main() -> None:
    model, readout = random_model(), PooledState(LAYER, "last")
    others = [copy.deepcopy(model).to(f"cuda:{n}") for n in range(1, torch.cuda.device_count())]
    copies = [LoadedModel.as_it_is(one) for one in (model, *others)]
    name, peak = torch.cuda.get_device_name() if IS_FULL else DEVICE, peak_rate(model.dtype)
    print(f"{name}, {model.dtype}, layer {LAYER}. Its peak is {peak / 1e12:.3g} TFLOP/s.")
    n_weights = sum(one.numel() for one in model.layers[:LAYER].parameters())
    for kind, rows in workloads(*((8000, 512) if IS_FULL else (200, 16))).items():
        n_tokens = sum(len(row.ids) for row in rows)
        print(f"\n{len(rows):,} {kind} of {n_tokens:,} tokens")
        (plain, expected), (stopping, _) = (
            fastest_loop(model, rows, readout, stops=one) for one in (False, True)
        )
        print(f"  Plain loop: {n_tokens / plain:,.0f} tokens a second")
        print(f"  Plain loop that stops at the layer: {n_tokens / stopping:,.0f}")
        for count in sorted({1, len(copies)}):
            runner = Runner(copies[:count])
            seconds, found = timed(partial(extracted, runner, rows, readout))
            if not (error := worst_difference(found, expected)) <= tolerance(model.dtype):
                raise SystemExit(f"The states differ by {error:.2g} of their norm; no time counts.")
            share = 2 * n_weights * runner.account.computed_tokens / seconds / (count * peak)
            print(f"  probegeom on {count} of {len(copies)} devices: {n_tokens / seconds:,.0f}")
            print(f"    That is {plain / seconds:.2f} and {stopping / seconds:.2f} times those.")
            print(f"    It reaches {share:.0%} of the peak, and states differ by {error:.1e}.")
            if reason := runner.account.fallback:
                print(f"    The prefix tree was not used, as {reason}.")


if __name__ == "__main__":
    main()
