"""A trained probe, apart from what fits it."""

from dataclasses import dataclass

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

    def score(self, X: ArrayLike) -> Floats:
        """The raw score of each row of `X` (n_rows, n_features)."""
        rows = finite_array(X, "X", ndim=2)
        if rows.shape[1] != len(self.weights):
            raise InputError(
                f"X has {rows.shape[1]} features and the probe {len(self.weights)}. "
                "Use activations of the probe's own model."
            )
        scores: Floats = linear_scores(rows, self.weights[None], np.array([self.bias]))[0]
        return scores
