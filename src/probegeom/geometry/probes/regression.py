"""The regression of AUROC on a predictor, over ordered pairs of different domains.

Arguments are indexed by split, source and target, and the targets are the first sources. Each split
is fitted alone and the statistics are averaged: averaging the points first would inflate R².
A pair whose predictor is NaN is left out.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.probes.correlation import (
    MIN_PAIRS,
    MIN_SPREAD,
    weighted_correlations,
    weighted_r2,
)
from probegeom.geometry.probes.scores import TAIL, percentile_interval, resampling_counts

MIN_FAMILIES_FOR_INTERVAL = 6
N_DRAWS = 1000
# Pairs times draws at once, which keeps them in the processor's cache.
BLOCK_SIZE, MIN_BLOCK_DRAWS = 100_000, 8


@dataclass(frozen=True)
class Regression:
    """Means over splits, with 95% intervals from resampling families; NaN where undefined.
    The errors are those of a line, a constant and a rising curve, fitted without the target."""

    r2: float
    r2_low: float
    r2_high: float
    spearman: float
    spearman_low: float
    spearman_high: float
    slope: float
    intercept: float
    mae_held_out: float
    n_pairs: int
    mae_constant: float
    mae_monotone: float


def regress(values: Floats, aurocs: Floats, families: Integers, *, seed: int) -> Regression:
    """Fit `aurocs` on `values`. `families` (n_sources,) is equal for twin domains."""
    return regress_each(values[None], aurocs, families, seed=seed)[0]


def regress_each(
    predictors: Floats, aurocs: Floats, families: Integers, *, seed: int
) -> list[Regression]:
    """For the values of several predictors, along a first axis, under the same resamplings."""
    family = np.unique(families, return_inverse=True)[1]
    n_families = len(set(family[: aurocs.shape[2]]))
    n_draws = N_DRAWS if n_families >= MIN_FAMILIES_FOR_INTERVAL else 0
    # Column 0 is the sample itself, and the others are its resamplings.
    resampled = resampling_counts(family.max() + 1, n_draws, seed)
    counts = np.column_stack([np.ones(len(resampled)), resampled])
    correlations = np.empty((len(predictors), len(aurocs), 2, counts.shape[1]))
    fitted = np.empty((len(predictors), len(aurocs), 5))
    usable = _usable(predictors)
    for split, split_aurocs in enumerate(aurocs):
        alike = defaultdict(list)  # Most predictors are defined on the same pairs.
        for index, pairs in enumerate(usable[:, split]):
            alike[pairs.tobytes()].append(index)
        for indices in alike.values():
            sources, targets = np.nonzero(usable[indices[0], split])
            xs, y = predictors[indices, split][:, sources, targets], split_aurocs[sources, targets]
            first, second = family[sources], family[targets]
            weights = _pair_weights(counts, first, second)
            correlations[indices, split] = weighted_correlations(xs, y, weights)
            for index, x in zip(indices, xs, strict=True):
                fitted[index, split] = *fit_line(x, y), *_held_out_errors(x, y, first, second)
    tail, found = _expanded_tail(n_families), []
    for own, (r2, spearman), means in zip(
        usable, correlations.mean(axis=1), fitted.mean(axis=1).tolist(), strict=True
    ):
        intervals = [(float(one[0]), *percentile_interval(one[1:], tail)) for one in (r2, spearman)]
        figures: list[Any] = [*intervals[0], *intervals[1], *means[:3]]
        figures += [int(own.sum(axis=(1, 2)).min()), *means[3:]]
        found.append(Regression(*figures))
    return found


def r2_among(values: Floats, aurocs: Floats, kept: Flags) -> float:
    """R² over the pairs in `kept`, which broadcasts against `values`."""
    r2s = []
    for x, y, chosen in zip(values, aurocs, _usable(values) & kept, strict=True):
        r2s.append(weighted_r2(x[None, chosen], y[chosen], np.ones((chosen.sum(), 1)))[0, 0])
    return float(np.mean(r2s))


def fit_line(x: Floats, y: Floats) -> tuple[float, float]:
    """The least-squares slope and intercept, or NaN where they say nothing."""
    if len(x) < MIN_PAIRS or x.std() < MIN_SPREAD:
        return np.nan, np.nan
    slope = float(np.mean((x - x.mean()) * (y - y.mean())) / x.var())
    return slope, float(y.mean() - slope * x.mean())


def _usable(values: Floats) -> Flags:
    usable: Flags = ~np.isnan(values) & ~np.eye(values.shape[-2], values.shape[-1], dtype=bool)
    return usable


def _pair_weights(counts: Floats, first: Integers, second: Integers) -> Iterator[Floats]:
    """By pair and draw, a few draws at a time, from how often each of its families was drawn."""
    twins = first == second
    # Twins' pairs dwindle as families are added, so the interval must also hold without them.
    has_twins = np.arange(counts.shape[1]) % 2 == 0
    step = max(BLOCK_SIZE // max(len(first), 1), MIN_BLOCK_DRAWS)
    for start in range(0, counts.shape[1], step):
        block = np.ascontiguousarray(counts[:, start : start + step])
        weights = block[first] * block[second]
        # Drawn twice, a family doubles each of its pairs but makes none with its own copy.
        weights[twins] = block[first[twins]] * has_twins[start : start + step]
        yield weights


def _expanded_tail(n_families: int) -> float:
    """The bootstrap is too narrow on few units. This is the tail of the expanded percentile
    interval (Hesterberg, 2015), which makes up for that as Student's t does."""
    degrees = max(n_families - 1, 1)
    return float(ndtr(np.sqrt(n_families / degrees) * stdtrit(degrees, TAIL)))


def _held_out_errors(x: Floats, y: Floats, sources: Integers, targets: Integers) -> Floats:
    """The mean errors of a line, a constant and a rising curve, each fitted without the target's
    family on either side."""
    from scipy.optimize import isotonic_regression

    # With the higher AUROC first, a rising curve gives equal values one level.
    order = np.lexsort([-y, np.round(x, 12)])
    x, y, sources, targets = x[order], y[order], sources[order], targets[order]
    predicted = np.full((3, len(x)), np.nan)
    for family in np.unique(targets):
        held = targets == family
        unrelated = ~held & (sources != family)
        if unrelated.any():
            slope, intercept = fit_line(x[unrelated], y[unrelated])
            predicted[0, held] = np.clip(slope * x[held] + intercept, 0, 1)
            predicted[1, held] = y[unrelated].mean()
        if unrelated.sum() >= MIN_PAIRS:
            curve = isotonic_regression(y[unrelated]).x
            predicted[2, held] = np.interp(x[held], np.round(x[unrelated], 12), curve)
    return np.abs(predicted - y).mean(axis=1) if len(x) else np.full(3, np.nan)
