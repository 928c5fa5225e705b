"""What is kept of a layer's states. It is worked out where they are, on the model's device."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from probegeom.activations.token_row import Pooling
from probegeom.geometry.arrays import Floats

Activations = NDArray[np.float32]
# For each row of a batch, where the tokens that are read lie among the batch's states.
Slots = Sequence[Sequence[int]]


class Readout(Protocol):
    """It reads, at one `layer`, the tokens of each row that `pooling` takes."""

    @property
    def layer(self) -> int: ...

    @property
    def pooling(self) -> Pooling: ...

    def reduce(self, states: torch.Tensor, slots: Slots) -> torch.Tensor:
        """All that leaves the device of a batch's `states` (slot, feature), in float32."""

    def split(self, reduced: Activations, slots: Slots) -> list[Activations]:
        """Each row's part of that."""

    def join(self, parts: list[Activations], n_tokens: list[int]) -> Activations:
        """For a row that was read in pieces, each with `n_tokens` of those that its mean takes."""


# By the row's number, what each readout gave.
Readings = dict[int, dict[Readout, Activations]]


@dataclass(frozen=True)
class PooledState:
    """A vector for each row: its last token's state, or the mean of its tokens'."""

    layer: int
    pooling: Pooling

    def reduce(self, states: torch.Tensor, slots: Slots) -> torch.Tensor:
        chosen = states[list(chain(*slots))]
        if len(chosen) == len(slots):
            return chosen.float()
        # Means are summed in float64, except on MPS, which lacks it. Unlike index_add, this sum has
        # a fixed order on CUDA too.
        chosen = chosen.float() if chosen.is_mps else chosen.double()
        tokens = torch.arange(len(chosen), device=chosen.device)
        starts = tokens.new_tensor([0, *accumulate(map(len, slots[:-1]))])
        return torch.nn.functional.embedding_bag(tokens, chosen, starts, mode="mean").float()

    def split(self, reduced: Activations, slots: Slots) -> list[Activations]:
        return list(reduced)

    def join(self, parts: list[Activations], n_tokens: list[int]) -> Activations:
        if self.pooling == "last":
            return parts[-1]
        return np.asarray(np.average(parts, axis=0, weights=n_tokens), np.float32)


@dataclass(frozen=True, eq=False)
class EachToken:
    """For each row, its tokens' states, or their products (token, k) with k `directions`."""

    layer: int
    directions: Floats | None = None
    pooling: Pooling = "mean"

    def reduce(self, states: torch.Tensor, slots: Slots) -> torch.Tensor:
        if self.directions is None:
            return states[list(chain(*slots))].float()
        directions = torch.tensor(self.directions, dtype=torch.float32, device=states.device)
        return (states.float() @ directions.T)[list(chain(*slots))]

    def split(self, reduced: Activations, slots: Slots) -> list[Activations]:
        return np.split(reduced, list(accumulate(map(len, slots[:-1]))))

    def join(self, parts: list[Activations], n_tokens: list[int]) -> Activations:
        return np.concatenate([part[:count] for part, count in zip(parts, n_tokens, strict=True)])
