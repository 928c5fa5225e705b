"""Probes' AUROCs from a few labels: a Gaussian process fills in the other rows' labels.

If a share π of the rows is positive, the labels t = 2(y − π) have a mean of zero. They are
regressed on the pool's kernel K, with noise σ² and a prior mean m from the probes' consensus. That
is done for several shares at once, and averaged. Equation numbers are those of Rasmussen and
Williams (2006), Gaussian Processes for Machine Learning. Below, A = K + σ²I among the labelled
rows, and k is a row's kernel with them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, ndtr

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.few_labels.chance import beats_shuffling, sampling_variance, shufflings
from probegeom.geometry.few_labels.pool import Pool
from probegeom.geometry.few_labels.shares import SHARES, share_posterior

# These were chosen on the built-in and simulated domains.
NOISE = 0.1
CONSENSUS_WEIGHT = 0.4
SHARPNESS = 4.2
# The weight of the direct measurement, with even classes and with a very rare one.
DIRECT_WEIGHTS = (0.1, 0.5)
# The weights of the parts of the squared standard error. Theory would give `sampling` 2.
ERROR_WEIGHTS = {
    "process": 4.5,
    "sampling": 3.0,
    "share": 0.4,
    "noisy_labels": 0.055,
    "rare_class": 0.2,
    "contrast": 0.2,
}
# An AUROC near 0 or 1 has less room to be wrong, but never none.
EDGE_ROOM = 0.01
NEWTON_STEPS = 6


@dataclass(frozen=True)
class Estimate:
    """By draw and probe, an AUROC and its standard error. By draw, whether the labels are
    `related` to any probe's scores, and the `share` of rows that is taken to be positive.
    `null_error` is the standard error of an AUROC at chance, on as many rows."""

    value: Floats
    standard_error: Floats
    related: Flags
    share: Floats
    null_error: float


def estimate_aurocs(
    pool: Pool, picked: Integers, positive: Flags, share: float | None = None
) -> Estimate:
    """From the labels `positive` of the rows `picked`, both (draws, k), and the `share` of all rows
    that is positive, if it is known."""
    process = _Process(pool, picked, positive, SHARES if share is None else np.array([share]))
    weights: Floats = np.ones((len(picked), 1))
    if share is None:
        weights = share_posterior(positive, pool.consensus[picked], process.left_out)

    def averaged(by_share: Floats) -> Floats:
        return np.asarray(np.einsum("ds,ds...->d...", weights, by_share))

    chances, left_out_chances = process.chances()
    # For centred ranks r, E[r | y] = (AUROC − ½)(y − π). Solving that on the labelled rows is a
    # direct measurement, which shrinks less than the process does when a class is rare.
    information = np.vecdot(process.targets, process.targets)[..., None] / 4
    direct = 0.5 + process.targets @ pool.ranks.T[picked] / (2 * information)
    rarity = 1 - process.balance
    pull = DIRECT_WEIGHTS[0] + (DIRECT_WEIGHTS[1] - DIRECT_WEIGHTS[0]) * rarity
    unlabelled = 1 - picked.shape[1] / pool.n_rows
    pull = pull * information / (information + 1) * unlabelled
    by_share = (1 - pull) * aurocs_under(chances, pool) + pull * direct
    value = np.clip(averaged(by_share), 0, 1)

    # The leave-one-out Brier score over that of guessing: 0 for clear labels, and 1 for noise.
    misses = np.square(positive[:, None, :] - left_out_chances).sum(axis=2, keepdims=True)
    noisiness = np.minimum(averaged(misses) / (averaged(information) + 0.3), 1)
    parts = {
        "process": room(value) * process.unknown() * averaged(process.misfit),
        "sampling": sampling_variance(pool, averaged(chances)),
        "share": averaged(np.square(by_share - value[:, None])),
        "noisy_labels": room(value) * noisiness * averaged(unlabelled / (information + 1)),
        "rare_class": room(value) * averaged(rarity / (information + 1)),
        # Wrong labels pull every AUROC towards ½, and lucky ones push them all away from it.
        "contrast": np.square((value - 0.5) * noisiness),
    }
    error = np.sqrt(sum(ERROR_WEIGHTS[name] * part for name, part in parts.items()))
    shares = weights @ process.shares
    return Estimate(value, error, process.is_related(), shares, (3 * pool.n_distinct) ** -0.5)


def estimate_without_labels(pool: Pool, general: Floats) -> Floats:
    """An uncalibrated AUROC for each probe (1, m), from the scores (n,) of a probe that was trained
    on all the sources' domains."""
    return aurocs_under(ndtr(pool.consensus_with(general))[None], pool)


def left_out_scores(pool: Pool, picked: Integers, positive: Flags, share: float) -> Floats:
    """The process's score of each labelled row (k,), had its own label been unknown."""
    process = _Process(pool, picked[None], positive[None], np.array([share]))
    return np.asarray(process.left_out[0, 0])


def aurocs_under(chances: Floats, pool: Pool) -> Floats:
    """Each probe's AUROC (..., m) when rows are positive by these `chances` (..., n).

    It is ½ + mean(p·r) / (p̄(1 − p̄)) for centred ranks r: Mann and Whitney's U with soft labels.
    """
    share = chances.mean(axis=-1, keepdims=True)
    balance = np.maximum(share * (1 - share), 1e-9)
    aurocs: Floats = 0.5 + chances @ pool.ranks.T / pool.n_rows / balance
    return aurocs


def room(aurocs: Floats) -> Floats:
    """How an AUROC's variance depends on its size."""
    return np.asarray(aurocs * (1 - aurocs) + EDGE_ROOM)


class _Process:
    """The process, given the labels. Arrays are by draw, by share, and then by row or probe."""

    def __init__(self, pool: Pool, picked: Integers, positive: Flags, shares: Floats) -> None:
        self.pool, self.picked, self.positive, self.shares = pool, picked, positive, shares
        # The variance of t.
        self.balance = (4 * shares * (1 - shares))[:, None]
        self.prior = CONSENSUS_WEIGHT * np.sqrt(self.balance) * pool.consensus
        self.targets = 2 * (positive[:, None, :] - shares[:, None])
        among = pool.kernel[picked[:, :, None], picked[:, None, :]]
        self.inverse = np.linalg.inv(among + NOISE * np.eye(picked.shape[1]))
        self.precisions = self.inverse.diagonal(axis1=1, axis2=2)[:, None]
        residuals = self.targets - self.prior[:, picked].swapaxes(0, 1)
        self.dual = residuals @ self.inverse
        # tᵢ − [A⁻¹(t − m)]ᵢ / [A⁻¹]ᵢᵢ, equation 5.12.
        self.left_out = self.targets - self.dual / self.precisions
        # (t − m)ᵀA⁻¹(t − m) per label: how badly the prior explains the labels that were seen.
        self.misfit = (np.vecdot(residuals, self.dual)[..., None] + 1) / (picked.shape[1] + 1)

    def chances(self) -> tuple[Floats, Floats]:
        """That each row is positive, and that each labelled row would be if it were left out.

        This is probabilistic least squares classification (equation 6.12), with a logistic link,
        a fixed slope, and the intercept at which the share of positives is π.
        """
        cross = self.pool.kernel[self.picked]
        # The posterior mean m + kᵀA⁻¹(t − m) and variance K − kᵀA⁻¹k, equations 2.38 and 2.26.
        mean = self.prior + self.dual @ cross
        variance = 1 - (self.inverse @ cross * cross).sum(axis=1, keepdims=True)
        units = mean / np.sqrt(variance + NOISE)
        picked = self.picked[:, None]
        np.put_along_axis(units, picked, self.left_out * np.sqrt(self.precisions), axis=2)
        chances = _with_mean(SHARPNESS * units / self.balance, self.shares)
        left_out = np.take_along_axis(chances, picked, axis=2)
        np.put_along_axis(chances, picked, self.positive[:, None], axis=2)
        return chances, left_out

    def unknown(self) -> Floats:
        """An AUROC is linear in rᵀt for the probe's ranks r. This is the posterior variance of
        that (draws, m), rᵀKr − rᵀkᵀA⁻¹kr by equation 2.24."""
        toward = self._toward
        known = (toward[self.picked] * (self.inverse @ toward[self.picked])).sum(axis=1)
        whole = np.vecdot(self.pool.ranks, toward.T) / self.pool.n_rows
        return np.asarray(np.maximum(whole - known, 0))

    def is_related(self) -> Flags:
        """Whether the labels beat their shufflings, by the marginal likelihood (equation 2.30) and
        by how far the posterior mean of rᵀt is from zero. Both take the labels' own share."""
        prior, pool = CONSENSUS_WEIGHT * self.pool.consensus, self.pool
        residuals = 2 * shufflings(self.positive) - prior[self.picked][:, None]
        dual = residuals @ self.inverse
        signals = dual @ self._toward[self.picked] + pool.ranks @ prior / pool.n_rows
        return beats_shuffling(-np.vecdot(dual, residuals), np.linalg.norm(signals, axis=2))

    @cached_property
    def _toward(self) -> Floats:
        return np.asarray(self.pool.kernel @ self.pool.ranks.T / self.pool.n_rows)


def _with_mean(logits: Floats, shares: Floats) -> Floats:
    """Chances (draws, s, n) whose means are the `shares`. Newton's method finds the intercept, from
    the quantile that would do if the labels were certain."""
    n_rows = logits.shape[2]
    cuts = np.minimum((1 - shares) * n_rows, n_rows - 1).astype(int)
    intercept = -np.sort(logits, axis=2)[:, np.arange(len(shares)), cuts, None]
    for _ in range(NEWTON_STEPS):
        chances = expit(logits + intercept)
        step = (shares * n_rows - chances.sum(axis=2)) / (np.vecdot(chances, 1 - chances) + 1e-9)
        intercept += np.clip(step, -2, 2)[..., None]
    return np.asarray(expit(logits + intercept))
