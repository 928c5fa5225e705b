"""Which share π of a target's rows is positive, as far as a few labels can tell.

Scores have a mean of zero over the rows. So where positives are rare, the labelled positives lie
far above zero and the negatives just below it, however the labelled rows were picked.
"""

import numpy as np
from scipy.special import softmax

from probegeom.geometry.arrays import EPSILON, Flags, Floats

# These were chosen on the built-in and simulated domains.
SHARES = np.array([0.01, 0.03, 0.07, 0.15, 0.3, 0.5, 0.7, 0.85, 0.93, 0.97, 0.99])
PRIOR = np.where(SHARES == 0.5, 0.7, 0.03)
# The chances that labels were picked by class, and then in equal numbers or from one class.
BY_CLASS, EQUAL_COUNTS, ONE_CLASS = 0.15, 0.6, 0.1
# The consensus's correlation with the labels, a priori.
CORRELATION_MEAN, CORRELATION_VARIANCE = 0.4, 0.12
# Leave-one-out scores share their labels, so each counts as half an observation.
LEFT_OUT_WEIGHT = 0.5


def share_posterior(positive: Flags, consensus: Floats, left_out: Floats) -> Floats:
    """The chance of each of SHARES (draws, s). The labels `positive` and the `consensus` on their
    rows are (draws, k), and `left_out` (draws, s, k) has those rows' leave-one-out scores."""
    centred = positive[:, None, :] - SHARES[:, None]
    has_both = positive.any(axis=1, keepdims=True) & ~positive.all(axis=1, keepdims=True)
    evidence = _count_evidence(positive) + _consensus_evidence(centred, consensus[:, None, :])
    evidence += np.where(has_both, LEFT_OUT_WEIGHT * _left_out_evidence(centred, left_out), 0)
    return np.asarray(softmax(np.log(PRIOR) + evidence, axis=1))


def _count_evidence(positive: Flags) -> Floats:
    """The log-likelihood of the number of positives: binomial, unless they were picked by class."""
    from scipy.stats import binom  # Slow to import, and planning needs none of this.

    n_labels, count = positive.shape[1], positive.sum(axis=1, keepdims=True)
    picked = np.where(2 * count == n_labels, EQUAL_COUNTS, 0)
    picked += np.where(count % n_labels == 0, ONE_CLASS, 0)
    picked += (1 - EQUAL_COUNTS - 2 * ONE_CLASS) / (n_labels + 1)
    drawn = binom.pmf(count, n_labels, SHARES)
    return np.asarray(np.log((1 - BY_CLASS) * drawn + BY_CLASS * picked))


def _consensus_evidence(centred: Floats, consensus: Floats) -> Floats:
    """The log-likelihood of c = ρu + ε for standardised labels u, with ρ integrated out: c is then
    normal with the covariance I + var(ρ)·uuᵀ, which Sherman and Morrison's formula inverts."""
    units = centred / np.sqrt(SHARES * (1 - SHARES))[:, None]
    residuals = consensus - CORRELATION_MEAN * units
    determinant = 1 + CORRELATION_VARIANCE * np.vecdot(units, units)
    explained = CORRELATION_VARIANCE * np.vecdot(residuals, units) ** 2 / determinant
    return np.asarray((explained - np.vecdot(residuals, residuals) - np.log(determinant)) / 2)


def _left_out_evidence(centred: Floats, scores: Floats) -> Floats:
    """The profile log-likelihood of scores = β(y − π) + ε, for β ≥ 0."""
    sizes = np.sqrt(np.vecdot(centred, centred) * np.vecdot(scores, scores)) + EPSILON
    fit = np.maximum(np.vecdot(centred, scores), 0) / sizes
    return np.asarray(-(centred.shape[2] - 1) / 2 * np.log(1 + 1e-9 - fit**2))
