"""A probe on another model, from its scores of unlabelled rows, and the AUROC to expect there."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.covariance.sample import nonzero_spectrum
from probegeom.geometry.outliers import ordinary_rows
from probegeom.geometry.probes.design import Design
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.scores import correlations, standardised

MIN_ROWS, MIN_GROUPS = 30, 10
# Below this, the new scores explain under a quarter of the old ones' variance.
MIN_CORRELATION = 0.5
# For each row, on standardised features.
PENALTIES = 10 ** np.arange(-3, 3.1, 0.5)
# In median distances from the median. A rare class lies nearer, and a huge state further.
WILD_SCORE = 30
# The share of rows that count as of each class, at least.
LEAST_SHARE = 0.05
# Of the logarithm of the slope from standardised scores to log-odds.
SLOPE_LIMITS = (-10, 15)


@dataclass(frozen=True)
class Carried:
    """The `probe` reads `layer`. Of the rows that were fitted on, it has the `old` scores and
    `new` ones, each from a fit that lacked the row's group."""

    layer: int
    probe: Probe
    old: Floats
    new: Floats

    @property
    def error(self) -> float:
        return float(np.mean(np.square(self.old - self.new)))


def carry_probe(
    states: Mapping[int, Floats], scores: Floats, groups: Integers, frozen: Floats
) -> Carried:
    """The linear probe that best reproduces `scores` from the `states` of one of these layers.
    `frozen` are the old weights, which help only if they have the states' width."""
    kept = np.all([_is_tame(scores), *map(ordinary_rows, states.values())], axis=0)
    if len(np.unique(groups[kept])) < MIN_GROUPS / 2:
        kept[:] = True
    fits = (_ridge(k, rows[kept], scores[kept], groups[kept], frozen) for k, rows in states.items())
    return min(fits, key=lambda one: one.error)


def _ridge(layer: int, rows: Floats, scores: Floats, groups: Integers, frozen: Floats) -> Carried:
    """Minimises |y − b − c·f − Zw|² + α|w|², where f is the frozen weights' score. So it shrinks
    towards the best multiple of those, and on unchanged states it gives them back.

    With Q an orthonormal basis of 1 and f, and UΛUᵀ the Gram matrix of Z less its part in Q, the
    fit is Hy for H = QQᵀ + U Λ/(Λ + α) Uᵀ. The α is the one that errs least on groups left out.
    """
    design, n_rows = Design(rows), len(rows)
    frozen = frozen if len(frozen) == rows.shape[1] else np.zeros(rows.shape[1])
    spread = float((as_frozen := rows @ frozen.astype(np.float64)).std())
    along = standardised(as_frozen)
    free = np.column_stack([np.ones(n_rows), along]) / np.sqrt(n_rows)
    rest = design.standardised - free @ (free.T @ design.standardised)
    values, basis = nonzero_spectrum(rest @ rest.T if design.is_wide else rest.T @ rest, rows.shape)
    basis = basis if design.is_wide else rest @ basis / np.sqrt(values)
    penalties = n_rows * PENALTIES[:, None]
    shares = np.hstack([np.ones((len(penalties), 2)), values / (values + penalties)])
    errors = _held_out_errors(np.hstack([free, basis]), shares, scores, groups)
    best = int(np.square(errors).sum(axis=1).argmin())

    mix = basis @ (scores @ basis / (values + penalties[best]))
    ridge = design.probe(mix if design.is_wide else mix @ rest, 0).weights
    weights = ridge + frozen * np.mean((scores - rows @ ridge) * along) / (spread or 1)
    probe = Probe(weights, float(np.mean(scores - rows @ weights)))
    return Carried(layer, probe, scores, scores - errors[best])


def _held_out_errors(basis: Floats, shares: Floats, scores: Floats, groups: Integers) -> Floats:
    """By penalty and row, for H = basis · diag(shares) · basisᵀ. Left out of the fit, a group g
    errs by (I − H_gg)⁻¹ (y − Hy)_g (Cook and Weisberg, 1982)."""
    errors: Floats = scores - (shares * (scores @ basis)) @ basis.T
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(numbers, kind="stable")
    for size in np.unique(sizes):
        members = order[sizes[numbers[order]] == size].reshape(-1, size)
        blocks = basis[members]
        for own, share in zip(errors, shares, strict=True):
            leverage = (blocks * share) @ blocks.swapaxes(1, 2)
            # A group that alone varies under the frozen weights has a leverage of 1.
            inverse_of = (1 + 1e-12) * np.eye(size) - leverage
            own[members] = np.linalg.solve(inverse_of, own[members][..., None])[..., 0]
    return errors


def _is_tame(scores: Floats) -> Flags:
    distances = np.abs(scores - np.median(scores))
    tame: Flags = distances <= (WILD_SCORE * np.median(distances) or np.inf)
    return tame


def agreement(old: Floats, new: Floats) -> float:
    """The correlation of two models' scores of the same rows, which is the Mahalanobis cosine
    taken across models. It is 0 if either does not vary."""
    kept = _is_tame(old) & _is_tame(new)
    return float(correlations(old[None, kept], new[None, kept])[0, 0])


def predicted_auroc(old: Floats, new: Floats, old_auroc: float) -> float:
    """That of the `new` scores, if they know the label only through the `old` ones.

    A row has label 1 with a chance p that is logistic in its old score, whose slope is the one
    that gives `old_auroc`. Scores s then have an AUROC of Σ pᵢ (1 − pⱼ) [sᵢ > sⱼ] / Σ pᵢ (1 − pⱼ).
    """
    from scipy.optimize import brentq  # Slow to import, and planning reads this module.
    from scipy.special import expit

    boundary = np.clip(0, *np.quantile(old, [LEAST_SHARE, 1 - LEAST_SHARE]))
    margins = (old - boundary) / (old.std() or 1)

    def expected(scores: Floats, log_slope: float) -> float:
        chances, level = (
            expit(np.exp(log_slope) * margins),
            np.searchsorted(np.sort(scores), scores),
        )
        ones, zeros = np.bincount(level, chances), np.bincount(level, 1 - chances)
        return float(ones @ (np.cumsum(zeros) - zeros / 2) / (ones.sum() * zeros.sum()))

    lowest, highest = (expected(old, one) for one in SLOPE_LIMITS)
    reachable = min(max(old_auroc, lowest), highest)
    return expected(new, brentq(lambda slope: expected(old, slope) - reachable, *SLOPE_LIMITS))
