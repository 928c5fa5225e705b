"""A threshold at a stated false-positive rate, by split conformal prediction, and its error rates.

See Vovk (2012), Conditional Validity of Inductive Conformal Predictors. A row is flagged if its
score exceeds the threshold.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers

# Of rows like the controls, this share counts as far from them.
FAR_SHARE = 0.05
# Of the median feature's variance. It keeps a feature that hardly varies from deciding alone.
VARIANCE_FLOOR = 0.1
# In floating point, 20 × (1 − 0.05) could come to more than 19.
VOTE_ROUNDING = 1e-10


def controls_needed(fpr: float) -> int:
    """n ≥ 1/α − 1."""
    return math.ceil(1 / Fraction(str(fpr)) - 1)


def conformal_threshold(controls: Floats, fpr: float, groups: Integers | None = None) -> float:
    """The ⌈(n + 1)(1 − α)⌉-th smallest of n scores, or NaN if there are too few. A row that is
    exchangeable with the controls exceeds it with a chance of at most α.

    With `groups`, n counts those, and a group's rows share its one vote. The promise is then for
    a row of a new group (Lee, Barber and Willett, arXiv 2306.06342).
    """
    _, places, sizes = np.unique(
        np.arange(len(controls)) if groups is None else groups,
        return_inverse=True,
        return_counts=True,
    )
    if len(sizes) < controls_needed(fpr):
        return np.nan
    order = np.argsort(controls)
    votes, needed = np.cumsum(1 / sizes[places[order]]), (len(sizes) + 1) * (1 - fpr)
    return float(controls[order[np.searchsorted(votes, needed * (1 - VOTE_ROUNDING))]])


def realised_fpr_range(n_controls: int, fpr: float, level: float) -> tuple[float, float]:
    """The threshold of rank k leaves a share of Beta(n + 1 − k, k) of the controls' population."""
    rank = math.ceil((n_controls + 1) * (1 - Fraction(str(fpr))))
    return _beta_ends((n_controls + 1 - rank, rank), (n_controls + 1 - rank, rank), level)


def rate_interval(flagged: Flags, groups: Integers, level: float) -> tuple[float, float]:
    """Clopper and Pearson's, which holds even for a count of 0. Rows of a group that are flagged
    alike count for fewer, by the design effect, as in Korn and Graubard (1998)."""
    rate = flagged.mean()
    among_groups = np.square(np.bincount(groups, flagged - rate)).sum()
    sizes = np.bincount(groups)
    # Where all rows agree, nothing shows that a group's rows are independent.
    effect = among_groups / (rate * (1 - rate)) if 0 < rate < 1 else sizes @ sizes
    total = len(flagged) / max(effect / len(flagged), 1)
    count = rate * total
    low, high = _beta_ends((count, total - count + 1), (count + 1, total - count), level)
    return low if rate > 0 else 0.0, high if rate < 1 else 1.0


def _beta_ends(
    low: tuple[float, float], high: tuple[float, float], level: float
) -> tuple[float, float]:
    from scipy.special import betaincinv  # Slow to import, and planning needs none of it.

    return float(betaincinv(*low, (1 - level) / 2)), float(betaincinv(*high, (1 + level) / 2))


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """Where the control rows lie. A row is far from them if its mean squared z-score, over the
    features, exceeds `radius`."""

    mean: Floats
    variance: Floats
    radius: float

    @classmethod
    def of(cls, rows: Floats) -> "Neighbourhood":
        n_rows, mean = len(rows), rows.mean(axis=0, dtype=np.float64)
        squares = np.square(rows - mean)
        variance = squares.mean(axis=0)
        floor = VARIANCE_FLOOR * (np.median(variance) or variance.mean() or 1)
        if n_rows < controls_needed(FAR_SHARE):
            return cls(mean, variance + floor, np.inf)
        # Each row is measured against the mean and variance of the others, as a new row will be.
        inflation = n_rows / (n_rows - 1)
        others = inflation * (variance - squares / (n_rows - 1))
        distances = (inflation**2 * squares / (others + floor)).mean(axis=1)
        return cls(mean, variance + floor, conformal_threshold(distances, FAR_SHARE))

    def is_far(self, rows: Floats) -> Flags:
        far: Flags = (np.square(rows - self.mean) / self.variance).mean(axis=1) > self.radius
        return far
