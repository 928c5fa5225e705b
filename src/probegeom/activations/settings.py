"""Which model to run, and how."""

import math
import re
from fractions import Fraction
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from probegeom.activations.token_row import Pooling
from probegeom.errors import InputError
from probegeom.settings import Location, OneOrMore, Settings

# Under these a probe reads every token that a mean takes, and pools its scores.
TokenPooling = Literal["window", "attention"]
AnyPooling = Literal[Pooling, TokenPooling]
TOKEN_POOLINGS = get_args(TokenPooling)
Dtype = Literal["auto", "float32", "bfloat16", "float16"]

NO_TEMPLATE = "none"
# The settings that say how to run a model, and not which one.
RUNNING = ("device", "batch_tokens", "max_tokens", "prefix_tree", "trust_remote_code")

# Those that `predict` and `fit` take, since they may differ from the study's.
NEW_ROW_SETTINGS = ("device", "batch_tokens", "states", "state_layers")

AUTO_DEPTHS = (0.45, 0.70)
AUTO_COUNT = 4


def state_pooling(pooling: str) -> Pooling:
    """That of the one state which stands for a row, as in a covariance."""
    return "last" if pooling == "last" else "mean"


class ModelSettings(Settings):
    name: Annotated[str, Field(min_length=1)]
    revision: str = "main"
    base: str | None = None
    base_revision: str | None = None
    tokenizer: Location | None = None
    chat_template: Location | None = None
    states: OneOrMore[Location] | None = None
    state_layers: OneOrMore[NonNegativeInt] | None = None
    dtype: Dtype = "auto"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    trust_remote_code: bool = False
    prefix_tree: bool = True
    batch_tokens: PositiveInt | Literal["auto"] = "auto"
    max_tokens: PositiveInt = 2048
    shards: PositiveInt = 1

    @property
    def how_shown(self) -> dict[str, str]:
        """Those that replace a model's own way from text to tokens."""
        return self.model_dump(include={"tokenizer", "chat_template"}, exclude_none=True)


def _checked_share(layer: str) -> str:
    if not re.fullmatch(r"\d{1,3}(\.\d{1,9})?%", layer) or float(layer[:-1]) > 100:
        raise ValueError("it should be a share of the depth from 0% to 100%")
    return layer


# A number, or a share of the model's depth such as "50%".
Layer = int | Annotated[str, AfterValidator(_checked_share)]
Layers = OneOrMore[Layer] | Literal["auto", "all"]


def layers_like(layers: Layers, old_depth: int, new_depth: int) -> list[int]:
    """Those of another model, where numbers stand for the same shares of the depth."""
    if not isinstance(layers, str):
        layers = [x if isinstance(x, str) else f"{100 * x / old_depth:.6f}%" for x in layers]
    return resolve_layers(layers, new_depth)


def resolve_layers(layers: Layers, n_layers: int) -> list[int]:
    """Sorted layer numbers. Layer 0 is the embeddings, and layer k the output of block k. A share
    of the depth goes to the nearest layer, and a half to the deeper one."""
    if layers == "all":
        return list(range(n_layers + 1))
    if layers == "auto":
        first = math.ceil(AUTO_DEPTHS[0] * n_layers)
        span = max(math.floor(AUTO_DEPTHS[1] * n_layers) - first, 0)
        return sorted({first + round(span * step / (AUTO_COUNT - 1)) for step in range(AUTO_COUNT)})
    numbers = [
        (n_layers * Fraction(one[:-1]) + 50) // 100 if isinstance(one, str) else one
        for one in layers
    ]
    for layer in numbers:
        if not 0 <= layer <= n_layers:
            raise InputError(
                f"Layer {layer} is out of range: the model has {n_layers} blocks. Choose layers "
                f"from 0 (the embeddings) to {n_layers}, or shares of the depth such as 50%."
            )
    return sorted(set(numbers))
