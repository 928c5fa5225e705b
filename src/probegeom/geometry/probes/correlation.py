"""Correlations of several predictors with one outcome, under many weightings of the pairs at once.

`xs` is (predictor, pair), `y` is (pair,), and weights are (pair, draw). What is undefined is NaN.
"""

from collections.abc import Iterable

import numpy as np

from probegeom.geometry.arrays import EPSILON, Floats

MIN_PAIRS = 3
# A predictor or an AUROC that varies by less than this is constant but for rounding.
MIN_SPREAD = 1e-12


def weighted_spearman(xs: Floats, y: Floats, blocks: Iterable[Floats]) -> Floats:
    """By predictor and draw, for whole-number weights that come in `blocks` of draws. Each array
    is sorted once, whatever the number of draws."""
    y_ties, *x_ties = map(_Ties, [y, *xs])
    found = []
    for weights in blocks:
        y_ranks, y_squares = y_ties.ranks(weights)
        weighted = weights * y_ranks[y_ties.level]
        rhos = []
        for ties in x_ties:
            ranks, squares = ties.ranks(weights)
            product = np.einsum("ij,ij->j", ranks, ties.totals(weighted))
            rhos.append(product / np.sqrt(squares * y_squares))
        enough = np.count_nonzero(weights, axis=0) >= MIN_PAIRS
        found.append(np.where(enough, np.clip(rhos, -1, 1), np.nan))
    return np.hstack(found)


def weighted_r2(xs: Floats, y: Floats, weights: Floats) -> Floats:
    """By predictor and draw, from moments about the unweighted means."""
    both = np.vstack([y, xs])
    both -= both.sum(axis=1, keepdims=True) / max(len(y), 1)
    enough = np.count_nonzero(weights, axis=0) >= MIN_PAIRS
    totals = np.where(enough, weights.sum(axis=0), np.nan)
    means, squares, products = (one @ weights / totals for one in (both, both**2, both * both[0]))
    variances = squares - means**2
    variances[variances < np.maximum(MIN_SPREAD**2, 1000 * EPSILON * squares)] = np.nan
    r2: Floats = (products - means * means[0]) ** 2 / (variances * variances[0])
    return np.minimum(r2[1:], 1)


class _Ties:
    """The distinct values of an array, in order. `level` is each entry's place among them."""

    def __init__(self, values: Floats) -> None:
        from scipy.sparse import csr_array  # Planning reads this module.

        # The cosine is symmetric, and rounding must not decide which of two equal values leads.
        levels, self.level = np.unique(np.round(values, 12), return_inverse=True)
        entries = np.ones(len(values)), (self.level, np.arange(len(values)))
        self._members = csr_array(entries, shape=(len(levels), len(values)))

    def totals(self, weights: Floats) -> Floats:
        """By level and draw."""
        return np.asarray(self._members @ weights)

    def ranks(self, weights: Floats) -> tuple[Floats, Floats]:
        """Each level's mid-rank about the mean rank, and their weighted sum of squares."""
        sizes = self.totals(weights)
        ranks = np.cumsum(sizes, axis=0)
        ranks -= (sizes + ranks[-1:]) / 2
        squares = np.einsum("ij,ij,ij->j", sizes, ranks, ranks)
        return ranks, np.where(squares > 0, squares, np.nan)
