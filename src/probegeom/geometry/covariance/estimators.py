"""Covariance estimators. All but `diagonal` keep the sample's eigenvectors."""

from dataclasses import replace
from typing import Literal, assert_never, get_args

import numpy as np
from numpy.typing import ArrayLike

from probegeom.errors import InputError, suggest
from probegeom.geometry.arrays import Floats, binary_labels, finite_array
from probegeom.geometry.covariance.factored import Covariance
from probegeom.geometry.covariance.nonlinear import NONLINEAR_MIN_DEGREES, shrink_nonlinearly
from probegeom.geometry.covariance.sample import SampleSpectrum, centre, decompose

Estimator = Literal[
    "empirical", "ledoit_wolf", "oas", "shrunk", "diagonal", "low_rank", "nonlinear"
]
Scope = Literal["total", "within"]


def estimate_covariance(
    X: ArrayLike,
    method: Estimator = "ledoit_wolf",
    *,
    labels: ArrayLike | None = None,
    shrinkage: float = 0.1,
    rank: int = 10,
) -> Covariance:
    """Estimate the covariance of the rows of `X` (n_rows, n_features), in float64.

    With binary `labels` it is the pooled within-class covariance. `shrinkage` is the fixed amount
    of `shrunk`, and `rank` the number of directions that `low_rank` keeps. As in scikit-learn,
    the sample covariance divides by n. With fewer rows than features no d×d matrix is formed.
    """
    if method not in get_args(Estimator):
        raise InputError(f"Unknown estimator '{method}'. {suggest(method, get_args(Estimator))}")
    if not 0 <= shrinkage <= 1:
        raise InputError(f"shrinkage must be between 0 and 1, not {shrinkage}.")
    if rank < 1:
        raise InputError(f"rank must be 1 or more, not {rank}.")
    rows = finite_array(X, "X", ndim=2)
    classes = None if labels is None else binary_labels(labels, len(rows))
    span = centre(rows, classes) if len(rows) < rows.shape[1] else None
    sample = decompose(rows, classes, centred=span)
    directions = sample.vectors if span is None else sample.in_rows
    estimate = estimate_from_spectrum(sample, directions, method, shrinkage=shrinkage, rank=rank)
    return replace(estimate, span=span)


def estimate_from_spectrum(
    sample: SampleSpectrum, directions: Floats, method: Estimator, *, shrinkage: float, rank: int
) -> Covariance:
    """One estimate from a decomposition that many can share."""
    match method:
        case "empirical":
            return _towards_identity(sample, directions, 0.0)
        case "ledoit_wolf":
            return _towards_identity(sample, directions, _ledoit_wolf_amount(sample))
        case "oas":
            return _towards_identity(sample, directions, _oas_amount(sample))
        case "shrunk":
            return _towards_identity(sample, directions, shrinkage)
        case "diagonal":
            return Covariance(directions[:, :0], np.empty(0), sample.variances)
        case "low_rank":
            kept, dropped = sample.eigenvalues[:rank], sample.eigenvalues[rank:]
            level = dropped.sum() / max(sample.n_features - len(kept), 1)
            return Covariance(directions[:, :rank], kept, np.full(sample.n_features, level))
        case "nonlinear":
            eigenvalues, level = shrink_nonlinearly(sample)
            return Covariance(directions, eigenvalues, np.full(sample.n_features, level))
        case _:
            assert_never(method)


def can_estimate(sample: SampleSpectrum, method: Estimator) -> bool:
    return method != "nonlinear" or sample.degrees >= NONLINEAR_MIN_DEGREES


def _towards_identity(sample: SampleSpectrum, directions: Floats, amount: float) -> Covariance:
    level = amount * sample.variances.mean()
    eigenvalues = (1 - amount) * sample.eigenvalues + level
    return Covariance(directions, eigenvalues, np.full(sample.n_features, level), amount)


def _distance_from_identity(sample: SampleSpectrum) -> float:
    """‖S − μI‖² in the Frobenius norm, with μ the mean variance."""
    mean = sample.variances.mean()
    n_null = sample.n_features - len(sample.eigenvalues)
    return float(np.sum((sample.eigenvalues - mean) ** 2) + n_null * mean**2)


def _ledoit_wolf_amount(sample: SampleSpectrum) -> float:
    """Ledoit and Wolf (2004): the sample's squared error over its distance from the target."""
    distance = _distance_from_identity(sample)
    if sample.n_features == 1 or distance == 0:
        return 0.0
    error = (sample.fourth_moment - sample.eigenvalues @ sample.eigenvalues) / sample.n_rows
    return float(np.clip(error / distance, 0, 1))


def _oas_amount(sample: SampleSpectrum) -> float:
    """Chen et al. (2010), without the terms in 2/d, which scikit-learn drops too."""
    distance = _distance_from_identity(sample)
    if sample.n_features == 1 or distance == 0:
        return 0.0
    moments = sample.eigenvalues @ sample.eigenvalues + sample.variances.sum() ** 2
    return float(min(moments / ((sample.n_rows + 1) * distance), 1))
