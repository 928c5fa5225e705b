"""Where a model's weights go, and how many tokens a pass then has room for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import psutil
import torch

from probegeom.activations.devices import choose_device, free_bytes

# Of a device's free memory. The rest is for a pass.
WEIGHTS_SHARE = 0.9
# A GPU with less than this share of the emptiest one's room is someone else's.
BUSY_SHARE = 0.5
# Cautious rates at which weights reach a GPU, in bytes a second.
COPY_RATES = {"cpu": 1e10, "disk": 1e9}
SPILL_NAMES = {"cpu": "in the CPU's memory", "disk": "on disk"}

CPU_BATCH_TOKENS = 1024
# More gain nothing on a GPU, unless each pass must first copy weights that spilled.
FEWEST_TOKENS, MOST_TOKENS, MOST_TOKENS_IF_SPILLED = 256, 2**14, 2**16
# The tensors of a token that a block holds at once, as wide as its states or as its inner layer.
STATE_COPIES, INNER_COPIES = 24, 4


def usable_gpus(device: str) -> dict[int, int]:
    """By the number of each CUDA device that the setting allows, the bytes of weights it takes."""
    if (chosen := choose_device(device)).type != "cuda":
        return {}
    numbers = range(torch.cuda.device_count()) if device == "auto" else [chosen.index or 0]
    room = {n: int(WEIGHTS_SHARE * free_bytes(torch.device("cuda", n))) for n in numbers}
    return {n: own for n, own in room.items() if own >= BUSY_SHARE * max(room.values())}


def placing_options(gpus: Mapping[int, int], offload_folder: str) -> dict[str, Any]:
    """Transformers then fills one GPU after another, by the true sizes, and spills the rest."""
    room = dict([*gpus.items(), ("cpu", int(WEIGHTS_SHARE * psutil.virtual_memory().available))])
    return {"device_map": "sequential", "max_memory": room, "offload_folder": offload_folder}


@dataclass(frozen=True)
class Placement:
    """Of one copy of a model. `spilled` has, for "cpu" and "disk", the bytes of each block that
    lies there between passes, among the `n_blocks` that run."""

    gpus: tuple[int, ...]
    n_blocks: int
    spilled: Mapping[str, Sequence[int]]

    @classmethod
    def of(cls, model: Any, blocks: Sequence[torch.nn.Module]) -> Self:
        """Of a model that transformers has placed on GPUs."""
        places = getattr(model, "hf_device_map", None) or {"": str(model.device)}
        names = {module: f"{name}." for name, module in model.named_modules()}
        spilled: dict[str, list[int]] = {}
        for block in blocks:
            owners = (key for key in places if names[block].startswith(key and f"{key}."))
            if (place := places.get(max(owners, key=len, default=""))) in COPY_RATES:
                spilled.setdefault(place, []).append(sum(one.nbytes for one in block.parameters()))
        devices = (one for one in places.values() if one not in COPY_RATES)
        numbers = {one if isinstance(one, int) else torch.device(one).index for one in devices}
        return cls(tuple(sorted(numbers - {None})), len(blocks), spilled)

    def __str__(self) -> str:
        numbers = ", ".join(map(str, self.gpus))
        on = f"split over GPUs {numbers}" if self.gpus[1:] else f"on GPU {numbers}"
        parts = [f"{len(own)} blocks {SPILL_NAMES[place]}" for place, own in self.spilled.items()]
        return " with ".join(filter(None, [on if self.gpus else "on no GPU", " and ".join(parts)]))

    def spill_warning(self, name: str) -> str:
        if not self.gpus:
            return f"No GPU has room for a block of {name}, so it runs on the CPU, far more slowly."
        sizes = {place: sum(own) for place, own in self.spilled.items()}
        seconds = sum(size / COPY_RATES[place] for place, size in sizes.items())
        return (
            f"{name} does not fit: its {self.n_blocks} blocks run {self}. Every batch copies those "
            f"{sum(sizes.values()) / 1e9:.3g} GB to a GPU, which takes about {seconds:.2g} s. The "
            "states are the same, but more GPUs or earlier layers would be faster."
        )


def tokens_that_fit(model: Any, *, is_spilled: bool = False) -> int:
    """For one pass: a power of two, which takes at most half of the free memory of each device."""
    devices = {one.device for one in model.parameters() if one.device.type in ("cuda", "mps")}
    if not devices:
        return CPU_BATCH_TOKENS
    config = model.config.get_text_config()
    width = config.hidden_size
    inner = getattr(config, "intermediate_size", None)
    inner = inner if isinstance(inner, int) else 4 * width
    inner *= getattr(config, "num_experts_per_tok", None) or 1
    n_bytes = (STATE_COPIES * width + INNER_COPIES * inner) * model.dtype.itemsize
    if model.get_output_embeddings() is not None:
        n_bytes += 2 * config.vocab_size * torch.float32.itemsize
    fitting = max(min(map(free_bytes, devices)) / 2 / n_bytes, FEWEST_TOKENS)
    most = MOST_TOKENS_IF_SPILLED if is_spilled else MOST_TOKENS
    return min(1 << int(math.log2(fitting)), most)
