"""Least-squares concept erasure: Belrose et al., LEACE (arXiv 2306.03819).

For a binary concept their projection has rank one. With μ the mean, δ the difference of the class
means and w = Σ⁺δ, it is r(x) = x − δ · wᵀ(x − μ) / (wᵀδ).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from probegeom.errors import InputError
from probegeom.geometry.arrays import EPSILON, Floats, binary_labels, finite_array
from probegeom.geometry.covariance.estimators import Estimator, estimate_covariance
from probegeom.geometry.covariance.factored import Covariance, as_covariance, pseudo_inverse
from probegeom.geometry.probes.fits import class_means


@dataclass(frozen=True, eq=False)
class Eraser:
    """Maps a row x to x − `difference` · `weights`ᵀ(x − `mean`). All three are (n_features,)."""

    difference: Floats
    weights: Floats
    mean: Floats

    def __call__(self, X: ArrayLike) -> Floats:
        """The rows of `X` (n_rows, n_features) with the concept erased, in float64."""
        rows = finite_array(X, "X", ndim=2)
        if rows.shape[1] != len(self.mean):
            raise InputError(
                f"X has {rows.shape[1]} features and the eraser {len(self.mean)}. Use activations "
                "of the eraser's own model."
            )
        return rows - np.outer((rows - self.mean) @ self.weights, self.difference)


def fit_eraser(
    X: ArrayLike, labels: ArrayLike, cov: Estimator | Covariance | ArrayLike = "ledoit_wolf"
) -> Eraser:
    """The least change to rows like `X` (n_rows, n_features) that makes its class means equal.

    `labels` are 0 and 1. `cov` is the covariance of the rows: the name of an estimator, an
    estimate, or a square array. It may be singular. The means become equal on `X` under any
    covariance, and on other rows only as far as `X` resembles them.
    """
    rows = finite_array(X, "X", ndim=2)
    difference, _ = class_means(rows, binary_labels(labels, len(rows)))
    mean = rows.mean(axis=0, dtype=np.float64)
    covariance = estimate_covariance(rows, cov) if isinstance(cov, str) else as_covariance(cov)  # type: ignore[arg-type]
    if covariance.n_features != len(mean):
        raise InputError(f"X has {len(mean)} features and cov {covariance.n_features}.")
    # Means that differ by rounding alone, as after an erasure, give no direction to remove.
    if np.abs(difference).max() <= 1000 * EPSILON * max(rows.max(), -rows.min()):
        return Eraser(np.zeros_like(mean), np.zeros_like(mean), mean)
    try:
        weights = covariance.solve(difference)
    except InputError:  # Only a singular estimate needs its eigenvectors for Σ⁺δ.
        weights = pseudo_inverse(covariance) @ difference
    if not weights @ difference > 0:
        raise InputError(
            "The covariance has no variance along the difference of the class means. Use a "
            "shrinkage estimator such as ledoit_wolf, about the mean of all rows."
        )
    return Eraser(difference, weights / (weights @ difference), mean)
