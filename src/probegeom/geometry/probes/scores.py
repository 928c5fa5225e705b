"""Probes' scores, and how well they separate two classes. A flipped probe's AUROC is below 0.5."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final

import numpy as np

from probegeom.geometry.arrays import EPSILON, Flags, Floats, Integers, first_copies

N_DRAWS = 500
# Rows times draws at once, which keeps them in the processor's cache.
BLOCK_WEIGHTS = 100_000
# The draws of up to this many groups are kept, in 1 MB.
MAX_KEPT_GROUPS = 1000
RUN_ROWS = 8
TAIL = 0.025
SIDES: Final = ("left", "right")


def linear_scores(rows: Floats, weights: Floats, biases: Floats) -> Floats:
    """The scores (m, n) of m probes on n rows."""
    scores: Floats = weights @ rows.T.astype(np.float64, copy=False) + biases[:, None]
    # A matrix product may round equal rows differently, which would break their tie.
    return scores[:, first_copies(rows)]


def auroc(scores: Floats, positive: Flags) -> Any:
    """The chance that a positive row outscores a negative one, with ties counting half.

    Rows lie along the last axis, which broadcasts. It is NaN where a class is missing.
    """
    n_positive = positive.sum(axis=-1)
    pairs = n_positive * (positive.shape[-1] - n_positive)
    # Mann and Whitney's U, which is exact in floating point.
    wins = (_ranks(scores) * positive).sum(axis=-1) - n_positive * (n_positive + 1) / 2
    return wins / np.where(pairs > 0, pairs, np.nan)


def weighted_aurocs(scores: Floats, positive: Flags, weights: Floats) -> Floats:
    """An AUROC for each column of row `weights` (n, b); NaN where a class has no weight.

    One sort serves all columns, which is what makes a bootstrap for every pair affordable.
    """
    negatives = np.flatnonzero(~positive)
    negatives = negatives[np.argsort(scores[negatives])]
    cumulative = _sums_before(weights[negatives])
    # Twice the weight of the negatives under each positive, with ties counting half.
    under, tied = (np.searchsorted(scores[negatives], scores[positive], side) for side in SIDES)
    own = weights[positive]
    wins = np.einsum("ij,ij->j", own, cumulative[under] + cumulative[tied]) / 2
    pairs = own.sum(axis=0) * cumulative[-1]
    aurocs: Floats = wins / np.where(pairs > 0, pairs, np.nan)
    return aurocs


def _sums_before(counts: Floats) -> Floats:
    """Row i is the sum of the first i rows. NumPy's `cumsum` adds one number at a time, so it gets
    only the totals of short runs, within which whole rows are added."""
    runs = np.zeros((len(counts) // RUN_ROWS + 1, RUN_ROWS, counts.shape[1]))
    sums = runs.reshape(-1, counts.shape[1])[: len(counts) + 1]
    sums[1:] = counts
    for row in range(1, RUN_ROWS):
        runs[:, row] += runs[:, row - 1]
    runs[1:] += np.cumsum(runs[:-1, -1:], axis=0)
    return sums


def resampling_counts(n_units: int, n_draws: int, seed: int) -> Floats:
    """How often each unit is drawn in each bootstrap sample: (n_units, n_draws)."""
    chances = np.full(n_units, 1 / n_units)
    return np.random.default_rng(seed).multinomial(n_units, chances, n_draws).T.astype(np.float64)


def group_resampling_weights(groups: Integers, seed: int) -> Floats:
    """Row weights (n, draws) for a bootstrap that resamples whole groups."""
    keys, group_of_row = np.unique(groups, return_inverse=True)
    return resampling_counts(len(keys), N_DRAWS, seed)[group_of_row]


def sample_and_resampling_weights(groups: Integers, seed: int) -> Floats:
    """The same after a column of ones, so that the first result is the sample's own."""
    return np.column_stack([np.ones(len(groups)), group_resampling_weights(groups, seed)])


def group_resampling_blocks(groups: Integers, seed: int, least_draws: int = 4) -> Iterator[Floats]:
    """`group_resampling_weights` in blocks of draws, so that very many rows take little memory."""
    keys, group_of_row = np.unique(groups, return_inverse=True)
    rng, chances = np.random.default_rng(seed), np.full(len(keys), 1 / len(keys))
    step = max(BLOCK_WEIGHTS // len(groups), least_draws)
    for first in range(0, N_DRAWS, step):
        if len(keys) <= MAX_KEPT_GROUPS:
            counts = _kept_counts(len(keys), seed)[first : first + step]
        else:
            counts = rng.multinomial(len(keys), chances, min(step, N_DRAWS - first))
        yield counts.T.astype(np.float64)[group_of_row]


@lru_cache(maxsize=64)
def _kept_counts(n_groups: int, seed: int) -> Integers:
    """Drawing costs more than scoring a few probes, and every layer and point draws the same."""
    return resampling_counts(n_groups, N_DRAWS, seed).T.astype(np.uint16)


def percentile_interval(draws: Floats, tail: float = TAIL) -> tuple[float, float]:
    """Between the tails of the bootstrap draws that are defined."""
    defined = draws[~np.isnan(draws)]
    if not len(defined):
        return np.nan, np.nan
    low, high = np.quantile(defined, [tail, 1 - tail])
    return float(low), float(high)


def independent_count(positive: Flags, groups: Integers) -> int:
    """The groups of the class that has fewer."""
    return min(len(np.unique(groups[side])) for side in (positive, ~positive))


def expanded_tail(n_units: int, tail: float = TAIL) -> float:
    """The bootstrap is too narrow on few units. This is the tail of the expanded percentile
    interval (Hesterberg, 2015), which makes up for that as Student's t does."""
    from scipy.special import ndtr, stdtrit  # Slow to import, and planning needs none of it.

    degrees = max(n_units - 1, 1)
    return float(ndtr(np.sqrt(n_units / degrees) * stdtrit(degrees, tail)))


def accuracy(scores: Floats, positive: Flags) -> float:
    """The share of rows on the right side of zero."""
    return float(np.mean((scores > 0) == positive))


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
    ranks: Floats = (_ranks(scores) - (n_rows + 1) / 2) / n_rows
    return ranks


def _ranks(scores: Floats) -> Floats:
    """As `scipy.stats.rankdata`, whose import would take longer than most jobs' ranking."""
    order = np.argsort(scores, axis=-1)
    ordered = np.take_along_axis(scores, order, axis=-1)
    is_first = np.ones(scores.shape, dtype=bool)
    is_first[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    starts = np.flatnonzero(is_first)
    n_tied = np.diff(starts, append=scores.size)
    in_order = np.repeat(starts % scores.shape[-1] + (n_tied + 1) / 2, n_tied)
    ranks = np.empty(scores.shape)
    np.put_along_axis(ranks, order, in_order.reshape(scores.shape), axis=-1)
    return np.where(np.isnan(ordered[..., -1:]), np.nan, ranks)
