"""A row as a model takes it."""

from dataclasses import dataclass
from typing import Literal

Pooling = Literal["last", "mean"]


@dataclass(frozen=True)
class TokenRow:
    """A row's token ids, and for each pooling the positions that it averages."""

    ids: list[int]
    pooled: dict[Pooling, list[int]]

    @property
    def needed(self) -> list[int]:
        """What follows the last pooled token, such as the end of a turn, cannot affect it."""
        return self.ids[: self.pooled["last"][0] + 1]
