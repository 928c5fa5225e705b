"""Many probes' scores on the same rows, as the rows of one array (n_probes, n_rows)."""

import numpy as np
from scipy.stats import rankdata

from probegeom.geometry.arrays import EPSILON, Flags, Floats


def standardised(values: Floats) -> Floats:
    """Mean 0 and variance 1 along the last axis; zeros where only rounding varies."""
    centred = values - values.mean(axis=-1, keepdims=True, dtype=np.float64)
    spread = centred.std(axis=-1, keepdims=True)
    rounding = 64 * EPSILON * np.abs(values).max(axis=-1, keepdims=True)
    units: Floats = centred / np.where(spread > rounding, spread, np.inf)
    return units


def correlations(first: Floats, second: Floats) -> Floats:
    """Between rows of `first` and of `second`. This is the probes' Mahalanobis cosine under the
    sample covariance, except that it is 0 for a score that does not vary."""
    products: Floats = standardised(first) @ standardised(second).T / first.shape[-1]
    return products


def centred_ranks(scores: Floats) -> Floats:
    """Ranks along the last axis, from about −½ to ½. Ties share their mean rank."""
    n_rows = scores.shape[-1]
    ranks: Floats = (rankdata(scores, axis=-1) - (n_rows + 1) / 2) / n_rows
    return ranks


def aurocs(scores: Floats, positive: Flags) -> Floats:
    """Along the last axis, which broadcasts. It is 0.5 where a class is missing."""
    share = positive.mean(axis=-1)
    balance = np.where((share > 0) & (share < 1), share * (1 - share), np.inf)
    areas: Floats = 0.5 + (centred_ranks(scores) * positive).mean(axis=-1) / balance
    return areas
