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
from scipy.special import stdtrit

from probegeom.geometry.arrays import EPSILON, Flags, Floats, Integers
from probegeom.geometry.probes.correlation import (
    MIN_PAIRS,
    MIN_SPREAD,
    weighted_r2,
    weighted_spearman,
)
from probegeom.geometry.probes.scores import (
    TAIL,
    expanded_tail,
    percentile_interval,
    resampling_counts,
)

MIN_FAMILIES_FOR_INTERVAL = 6
N_DRAWS = 1000
# Pairs times draws at once, which keeps them in the processor's cache.
BLOCK_SIZE, MIN_BLOCK_DRAWS = 100_000, 8


@dataclass(frozen=True)
class Regression:
    """Means over splits, with 95% intervals over families; NaN where undefined.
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
    # How often each family counts. Column 0 is the sample itself.
    drawn = left_out = np.ones((family.max() + 1, 1))
    if n_families >= MIN_FAMILIES_FOR_INTERVAL:
        drawn = np.hstack([drawn, resampling_counts(len(drawn), N_DRAWS, seed)])
        left_out = np.hstack([left_out, 1 - np.eye(len(left_out))])
    # Twins' pairs dwindle as families are added, so R²'s interval must also hold without them.
    drawn_twins = np.where(np.arange(drawn.shape[1]) % 2 == 0, drawn, 0)
    r2s = np.empty((len(predictors), len(aurocs), drawn.shape[1]))
    rhos = np.empty((len(predictors), len(aurocs), left_out.shape[1]))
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
            blocks = _pair_weights(drawn, drawn_twins, first, second)
            r2s[indices, split] = np.hstack([weighted_r2(xs, y, weights) for weights in blocks])
            blocks = _pair_weights(left_out, left_out, first, second)
            rhos[indices, split] = weighted_spearman(xs, y, blocks)
            for index, x in zip(indices, xs, strict=True):
                fitted[index, split] = *fit_line(x, y), *_held_out_errors(x, y, first, second)
    tail, found = expanded_tail(n_families), []
    for own, r2, rho, means in zip(
        usable, r2s.mean(axis=1), rhos.mean(axis=1), fitted.mean(axis=1).tolist(), strict=True
    ):
        n_pairs = int(own.sum(axis=(1, 2)).min())
        figures: list[Any] = [float(r2[0]), *percentile_interval(r2[1:], tail)]
        figures += [float(rho[0]), *_jackknife_interval(rho[0], rho[1:], n_families, n_pairs)]
        figures += [*means[:3], n_pairs, *means[3:]]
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
    return ~np.isnan(values) & ~np.eye(values.shape[-2], values.shape[-1], dtype=bool)


def _pair_weights(
    counts: Floats, twin_counts: Floats, first: Integers, second: Integers
) -> Iterator[Floats]:
    """By pair and draw, a few draws at a time, from how often each of its families was drawn.
    A pair within one family counts as `twin_counts` says."""
    twins = first == second
    step = max(BLOCK_SIZE // max(len(first), 1), MIN_BLOCK_DRAWS)
    for start in range(0, counts.shape[1], step):
        block = np.ascontiguousarray(counts[:, start : start + step])
        weights = block[first] * block[second]
        # Drawn twice, a family doubles each of its pairs but makes none with its own copy.
        weights[twins] = twin_counts[first[twins], start : start + step]
        yield weights


def _jackknife_interval(
    rho: float, left_out: Floats, n_families: int, n_pairs: int
) -> tuple[float, float]:
    """Student's interval about Fisher's z = artanh ρ, with the jackknife's standard error (Tukey,
    1958; Miller, 1974) from the ρ that is left without each family.

    Spearman's ρ is too low on few families, and a resampling has fewer still. So the bootstrap's
    percentiles would have that bias twice."""
    if not len(left_out) or n_pairs < MIN_PAIRS:
        return np.nan, np.nan
    # A perfect order has no finite z. It counts as halfway to an order with one swap.
    limit = 1 - max(6 / (n_pairs**3 - n_pairs), EPSILON)
    z = np.arctanh(np.clip(left_out, -limit, limit))
    error = np.sqrt((len(z) - 1) * z.var())
    margins = np.tanh(stdtrit(n_families - 1, [TAIL, 1 - TAIL]) * error)
    low, high = (rho + margins) / (1 + rho * margins)  # tanh of a sum, which allows ρ = ±1.
    return float(low), float(high)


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
