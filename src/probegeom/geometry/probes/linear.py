"""A trained probe, apart from what fits it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats, finite_array
from probegeom.geometry.probes.scores import linear_scores


@dataclass(frozen=True, eq=False)
class Probe:
    """A score `X @ weights + bias`; above zero predicts the positive class."""

    weights: Floats
    bias: float

    @property
    def width(self) -> int:
        return len(self.weights)

    @property
    def directions(self) -> Floats:
        return self.weights[None]

    def score(self, X: ArrayLike) -> Floats:
        """The raw score of each row of `X` (n_rows, n_features)."""
        rows = finite_array(X, "X", ndim=2)
        if rows.shape[1] != self.width:
            raise InputError(
                f"X has {rows.shape[1]} features and the probe {self.width}. "
                "Use activations of the probe's own model."
            )
        scores: Floats = linear_scores(rows, self.weights[None], np.array([self.bias]))[0]
        return scores

    def score_tokens(self, products: Floats) -> Floats:
        return products[:, 0].astype(np.float64) + self.bias

    def flipped(self) -> Self:
        return type(self)(-self.weights, -self.bias)

    def as_arrays(self) -> dict[str, Floats]:
        return {"weights": self.weights, "bias": np.array(self.bias)}
