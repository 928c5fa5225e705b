"""From an estimate to a predicted AUROC with an interval, learnt where the answers are known."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.few_labels.posterior import Estimate, room
from probegeom.geometry.probes.regression import fit_line
from probegeom.geometry.probes.scores import (
    auroc,
    expanded_tail,
    group_resampling_blocks,
    independent_count,
    weighted_aurocs,
)

LEVEL = 0.9
NORMAL_QUANTILE = float(ndtri((1 + LEVEL) / 2))


@dataclass(frozen=True)
class Predicted:
    """`low` and `high` are NaN where nothing supports an interval."""

    auroc: Floats
    low: Floats
    high: Floats

    @classmethod
    def around(cls, aurocs: Floats, margin: Floats | float = np.nan) -> "Predicted":
        return cls(aurocs, np.maximum(aurocs - margin, 0), np.minimum(aurocs + margin, 1))


def with_interval(estimate: Estimate, factor: float) -> Predicted:
    """Within `factor` standard errors. Unless the labels rule chance out, the interval stretches
    over the AUROCs that unrelated labels would give."""
    near = Predicted.around(estimate.value, factor * estimate.standard_error)
    margin = np.where(estimate.related[:, None], -np.inf, min(2 * estimate.null_error, 0.5))
    low, high = np.minimum(near.low, 0.5 - margin), np.maximum(near.high, 0.5 + margin)
    return Predicted(estimate.value, low, high)


def factors_needed(estimate: Estimate, measured: Floats) -> Floats:
    """The least factor at which each interval holds its `measured` AUROC."""
    bare = with_interval(estimate, 0)
    is_held = (bare.low <= measured) & (measured <= bare.high)
    errors = np.abs(estimate.value - measured) / estimate.standard_error
    return np.where(is_held, 0, errors)


def interval_factor(needed: Floats) -> float:
    """From rehearsals' `factors_needed`. It is never under the normal quantile: a study of a few
    like domains must not narrow the interval of a target that is unlike them."""
    return max(NORMAL_QUANTILE, float(np.quantile(needed, LEVEL)))


@dataclass(frozen=True)
class Line:
    """For a value that is no AUROC as it stands: a line to the AUROC, and the LEVEL `quantile` of
    its scaled residuals."""

    slope: float
    intercept: float
    quantile: float

    @classmethod
    def fit(cls, values: Floats, measured: Floats, sources: Integers, targets: Integers) -> "Line":
        """All arrays are flat, and `sources` and `targets` are families. A target's errors are
        those of a line that was fitted without its family, where enough others remain."""
        line = _rising_line(values, measured)
        predicted = np.empty(len(measured))
        for family in np.unique(targets):
            held, rest = targets == family, (targets != family) & (sources != family)
            slope, intercept = _rising_line(values[rest], measured[rest]) if rest.any() else line
            predicted[held] = np.clip(slope * values[held] + intercept, 0, 1)
        errors = np.abs(predicted - measured) / np.sqrt(room(predicted))
        return cls(*line, quantile=float(np.quantile(errors, LEVEL, method="higher")))

    def apply(self, values: Floats) -> Predicted:
        aurocs = np.clip(self.slope * values + self.intercept, 0, 1)
        return Predicted.around(aurocs, self.quantile * np.sqrt(room(aurocs)))


def measure(scores: Floats, positive: Flags, groups: Integers) -> Predicted:
    """Each probe's AUROC on fully labelled rows, within the wider of two intervals.

    Resampling groups respects rows that belong together, but gives no width to an AUROC of 1.
    A score interval on Hanley and McNeil's variance does, but takes distinct rows as independent.
    The top probe is flattered by having been picked. So all that could be the best share the
    chance that a lower end misses, by Bonferroni's inequality.
    """
    aurocs = auroc(scores, positive)
    resampled = np.hstack(
        [
            [weighted_aurocs(one, positive, weights) for one in scores]
            for weights in group_resampling_blocks(groups, seed=0)
        ]
    )
    true = np.linspace(0, 1, 2001)
    # Copies of a row count once. They may differ in the last bits of their scores.
    distinct = np.unique(np.column_stack([positive, groups, scores.T.astype(np.float32)]), axis=0)
    n_positive, per_class = distinct[:, 0].sum(), len(distinct) / 2
    shared = (per_class - 1) * ((1 - true) / (2 - true) + true / (1 + true))
    variance = true * (1 - true) * (1 + shared) / (n_positive * (len(distinct) - n_positive))

    def ends(tail: float) -> tuple[Floats, Floats]:
        wider = expanded_tail(independent_count(positive, groups), tail)
        low, high = np.nanquantile(resampled, [wider, 1 - wider], axis=1)
        inside = (aurocs[:, None] - true) ** 2 <= ndtri(tail) ** 2 * variance
        plausible = np.where(inside, true, aurocs[:, None])
        return np.minimum(low, plausible.min(axis=1)), np.maximum(high, plausible.max(axis=1))

    low, high = ends((1 - LEVEL) / 2)
    contends = high >= aurocs.max()
    lower, _ = ends((1 - LEVEL) / 2 / contends.sum())
    return Predicted(aurocs, np.where(contends, lower, low), high)


def _rising_line(values: Floats, measured: Floats) -> tuple[float, float]:
    """Least squares, but level where a falling line would rank the probes backwards."""
    slope = max(float(np.nan_to_num(fit_line(values, measured)[0])), 0)
    return slope, float(measured.mean() - slope * values.mean())
