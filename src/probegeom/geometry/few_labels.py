"""Probes' AUROCs from a few labels: a Gaussian process fills in the other rows' labels.

The formulas are those of Gaussian-process regression on labels of ±1. A probe's estimate is its
AUROC under the filled-in labels. Like the Mahalanobis cosine, it is a covariance over all rows of
the probe's score with a reference, but of ranks, and with the reference's doubt.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.pool import Pool

# These were chosen on the built-in domains; docs/prediction.md has the alternatives.
NOISE = 0.1
CONSENSUS_WEIGHT = 0.4
SHARPNESS = 1.3
DOUBT_PER_ROW = 0.05


@dataclass(frozen=True)
class Estimate:
    """By draw and probe: an uncalibrated AUROC, and a scale for how far off it may be."""

    value: Floats
    doubt: Floats


def estimate_aurocs(pool: Pool, picked: Integers, positive: Flags) -> Estimate:
    """From the labels `positive` of the rows `picked`, both (draws, k)."""
    prior = CONSENSUS_WEIGHT * pool.consensus
    offset, inverse, surprise = _condition(pool, picked, positive)
    cross = pool.kernel[picked] + offset
    influence = inverse @ cross
    mean = prior + np.einsum("dk,dkn->dn", surprise, influence)
    variance = 1 + offset[:, 0] - np.einsum("dkn,dkn->dn", influence, cross)
    chances = ndtr(SHARPNESS * mean / np.sqrt(variance + NOISE))
    np.put_along_axis(chances, picked, positive, axis=1)
    value = _aurocs_under(chances, pool)

    # The posterior variance of each probe's covariance with the labels, scaled by how badly the
    # prior explains the labels that were seen.
    ranks = pool.ranks.T / pool.n_rows
    toward = pool.kernel @ ranks
    known = (toward[picked] * (inverse @ toward[picked])).sum(axis=1)
    unknown = np.maximum((ranks * toward).sum(axis=0) - known, 0)
    misfit = (np.einsum("dk,dkj,dj->d", surprise, inverse, surprise) + 1) / (picked.shape[1] + 1)
    return Estimate(value, np.sqrt(unknown * misfit[:, None] + DOUBT_PER_ROW / pool.n_rows))


def estimate_without_labels(pool: Pool, general: Floats) -> Estimate:
    """From the scores (n,) of a probe that was trained on all the sources' domains."""
    value = _aurocs_under(ndtr(pool.consensus_with(general))[None], pool)
    return Estimate(value, np.ones_like(value))


def left_out_scores(pool: Pool, picked: Integers, positive: Flags) -> Floats:
    """The reference's score of each labelled row (k,), had its own label been unknown."""
    _, inverse, surprise = _condition(pool, picked[None], positive[None])
    scores: Floats = 2.0 * positive - 1 - inverse[0] @ surprise[0] / inverse[0].diagonal()
    return scores


def _aurocs_under(chances: Floats, pool: Pool) -> Floats:
    """Each probe's AUROC (draws, m) when rows are positive by these `chances` (draws, n)."""
    share = chances.mean(axis=1, keepdims=True)
    balance = np.maximum(share * (1 - share), 1e-9)
    aurocs: Floats = 0.5 + chances @ pool.ranks.T / pool.n_rows / balance
    return aurocs


def _condition(pool: Pool, picked: Integers, positive: Flags) -> tuple[Floats, Floats, Floats]:
    """The intercept's variance, the labelled rows' inverse kernel, and labels less their prior."""
    signs, count = 2.0 * positive - 1, picked.shape[1]
    # Classes count as even until the labels lean by two standard errors. Labels of one class
    # were more likely picked as examples than drawn, so they say nothing of the balance.
    lean = np.square(signs.sum(axis=1) / count)
    offset = np.where(lean < 1, np.maximum(lean - 4 / count, 0), 0)[:, None, None]
    among = pool.kernel[picked[:, :, None], picked[:, None, :]] + offset
    inverse = np.linalg.inv(among + NOISE * np.eye(picked.shape[1]))
    return offset, inverse, signs - CONSENSUS_WEIGHT * pool.consensus[picked]
