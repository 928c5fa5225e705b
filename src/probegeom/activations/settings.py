"""Which model to run, and how."""

import math
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from probegeom.errors import InputError
from probegeom.settings import Settings

Pooling = Literal["last", "mean"]
Dtype = Literal["auto", "float32", "bfloat16", "float16"]

AUTO_DEPTHS = (0.45, 0.70)
AUTO_COUNT = 4


class ModelSettings(Settings):
    name: Annotated[str, Field(min_length=1)]
    revision: str = "main"
    base: str | None = None
    base_revision: str | None = None
    dtype: Dtype = "auto"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    trust_remote_code: bool = False
    prefix_tree: bool = True
    batch_tokens: PositiveInt = 1024
    max_tokens: PositiveInt = 2048
    shards: PositiveInt = 1


def resolve_layers(layers: list[int] | Literal["auto", "all"], n_layers: int) -> list[int]:
    """Sorted layer numbers. Layer 0 is the embeddings, and layer k the output of block k."""
    if layers == "all":
        return list(range(n_layers + 1))
    if layers == "auto":
        first = math.ceil(AUTO_DEPTHS[0] * n_layers)
        span = max(math.floor(AUTO_DEPTHS[1] * n_layers) - first, 0)
        return sorted({first + round(span * step / (AUTO_COUNT - 1)) for step in range(AUTO_COUNT)})
    for layer in layers:
        if not 0 <= layer <= n_layers:
            raise InputError(
                f"Layer {layer} is out of range: the model has {n_layers} blocks. "
                f"Choose layers from 0 (the embeddings) to {n_layers}."
            )
    return sorted(set(layers))
