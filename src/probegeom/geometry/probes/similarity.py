"""Similarity between probes: Ying, Hase and Kriegeskorte (arXiv 2606.19603)."""

import numpy as np
from numpy.typing import ArrayLike

from probegeom.errors import InputError
from probegeom.geometry.arrays import EPSILON, Floats, finite_array, symmetric_matrix
from probegeom.geometry.covariance.factored import Covariance


def mahalanobis_cosine(a: ArrayLike, b: ArrayLike, cov: Covariance | ArrayLike) -> float:
    """aᵀΣb / √(aᵀΣa · bᵀΣb) for probe weights `a` and `b`, both (n_features,).

    `cov` is the covariance of the activations that the probes read, not its inverse: an estimate
    or a square array. Under the sample covariance the result is the correlation of the probes'
    scores. It is undefined, and raises ValueError, if either score has no variance.
    """
    first, second = finite_array(a, "a", ndim=1), finite_array(b, "b", ndim=1)
    if not isinstance(cov, Covariance):
        cov = symmetric_matrix(cov)
    n_features = cov.n_features if isinstance(cov, Covariance) else len(cov)
    if not len(first) == len(second) == n_features:
        raise InputError(
            f"a, b and cov must have the same number of features, not {len(first)}, "
            f"{len(second)} and {n_features}."
        )
    similarity = float(cosines_to(np.stack([first, second]), 1, cov)[0])
    if np.isnan(similarity):
        raise InputError(
            "The Mahalanobis cosine is undefined: a probe's score has zero variance under this "
            "covariance. Check for zero weights and for constant activations."
        )
    return similarity


def cosines_to(weights: Floats, reference: int, cov: Covariance | Floats | None = None) -> Floats:
    """The cosine of each row of `weights` (m, d) with row `reference`; NaN where undefined.

    Without `cov` it is the plain cosine.
    """
    columns = weights.astype(np.float64).T
    mapped = columns if cov is None else cov @ columns
    variances = np.einsum("ij,ij->j", columns, mapped)
    scales = np.sqrt(np.where(variances > _rounding(columns, cov), variances, np.nan))
    cosines: Floats = columns[:, reference] @ mapped / (scales * scales[reference])
    return np.clip(cosines, -1, 1)


def _rounding(columns: Floats, cov: Covariance | Floats | None) -> Floats:
    """The variance that rounding alone can give each score. In factored form errors are squared."""
    if cov is None:
        return np.zeros(columns.shape[1])
    if isinstance(cov, Covariance):
        return np.asarray((1000 * EPSILON) ** 2 * cov.trace * (columns**2).sum(axis=0))
    return np.asarray(8 * EPSILON * (np.sqrt(np.abs(cov.diagonal())) @ np.abs(columns)) ** 2)
