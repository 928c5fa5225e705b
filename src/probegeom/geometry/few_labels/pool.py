"""What can be said of a target's rows without any label: which are alike, how other domains'
probes vote on them, and which to label."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.scores import centred_ranks, correlations, standardised

# Kernels are n×n, so callers sample a larger target down to this.
MAX_POOL_ROWS = 1000
# Fewer groups say too little of how groups vary, so then only copies count as one.
MIN_GROUPS = 10
# These were chosen on the built-in domains.
GAIN_POWER = 2
SCORE_SHARE = 0.4
AGREEMENT_SLOPE = 3
PENALTY = 0.1


@dataclass(frozen=True, eq=False)
class Pool:
    """m probes on n unlabelled rows.

    A probe's gain is wᵀΣw / wᵀdiag(Σ)w: how much more its `scores` (m, n) vary than they would
    if the features were independent. `activation_kernel` (n, n) is a kernel on the activations.
    Rows that share a number in `groups` (n,) were sampled together.
    """

    scores: Floats
    gains: Floats
    activation_kernel: Floats
    groups: Integers

    @classmethod
    def of(cls, rows: Floats, probes: Probes, groups: Integers | None = None) -> "Pool":
        scores = probes.ranking_scores(rows)
        if groups is None or len(set(groups)) < MIN_GROUPS:
            groups = np.unique(scores, axis=1, return_inverse=True)[1]
        if_independent = np.square(probes.weights) @ rows.var(axis=0, dtype=np.float64)
        gains = scores.var(axis=1) / np.where(if_independent > 0, if_independent, np.inf)
        features = standardised(rows.T)
        eigenvalues, vectors = np.linalg.eigh(features.T @ features)
        # The square root keeps a few large directions, such as the template's, from dominating.
        activation_kernel = (vectors * np.sqrt(np.maximum(eigenvalues, 0))) @ vectors.T
        activation_kernel /= activation_kernel.diagonal().mean() or 1
        return cls(scores, gains, activation_kernel, groups)

    def among(self, probes: Flags) -> "Pool":
        return Pool(self.scores[probes], self.gains[probes], self.activation_kernel, self.groups)

    @property
    def n_rows(self) -> int:
        return len(self.activation_kernel)

    @cached_property
    def n_distinct(self) -> int:
        return len(np.unique(self.scores.T, axis=0))

    @cached_property
    def votes(self) -> Floats:
        """A probe that finds structure in the target is more likely to have found its labels."""
        votes: Floats = self.gains**GAIN_POWER
        return votes / (votes.sum() or 1)

    @cached_property
    def consensus(self) -> Floats:
        return standardised(self.votes @ standardised(self.scores))

    def consensus_with(self, general: Floats) -> Floats:
        """Halfway between a general probe's scores (n,) and the vote, in which probes that
        contradict it are turned round: a flipped probe has as high a gain as a sound one."""
        agreement = np.tanh(AGREEMENT_SLOPE * correlations(self.scores, general[None])[:, 0])
        vote = standardised((self.votes * agreement) @ standardised(self.scores))
        return (vote + standardised(general)) / 2

    @cached_property
    def ranks(self) -> Floats:
        return centred_ranks(self.scores)

    @cached_property
    def kernel(self) -> Floats:
        """The prior correlation of two rows' labels."""
        voted = standardised(self.scores) * np.sqrt(SCORE_SHARE * self.votes)[:, None]
        kernel: Floats = (1 - SCORE_SHARE) * self.activation_kernel + voted.T @ voted
        lengths = np.sqrt(np.where(kernel.diagonal() > 0, kernel.diagonal(), 1))
        kernel /= np.outer(lengths, lengths)
        return kernel

    def rows_to_label(self, count: int, candidates: Flags, labelled: Flags) -> Integers:
        """For each row of `candidates` (draws, n), the next `count` of them, best first.

        This is kernel herding (Chen, Welling and Smola, 2010) on the squared kernel: each pick
        brings the labelled rows' covariance closest to the whole pool's. No label is read.
        """
        squared = np.square(self.kernel)
        typical = squared.mean(axis=0)
        covered = np.tile(labelled @ squared, (len(candidates), 1))
        free = candidates & ~labelled
        picks = np.empty((len(free), min(count, free.sum(axis=1).min())), dtype=int)
        for step in range(picks.shape[1]):
            wanted = typical - covered / (labelled.sum() + step + 1)
            picks[:, step] = np.where(free, wanted, -np.inf).argmax(axis=1)
            free[np.arange(len(free)), picks[:, step]] = False
            covered += squared[picks[:, step]]
        return picks


@dataclass(frozen=True, eq=False)
class GeneralProbe:
    """One ridge probe on many domains, any of which can be left out cheaply. `rows` are
    standardised within their domain, and so must be the rows that it scores."""

    rows: Floats
    signs: Floats
    domains: Integers
    inverse: Floats

    @classmethod
    def fit(cls, rows: Sequence[Floats], positive: Sequence[Flags]) -> "GeneralProbe":
        """Both arguments are by domain."""
        stacked = np.concatenate(rows)
        kernel = stacked @ stacked.T / stacked.shape[1] + PENALTY * np.eye(len(stacked))
        domains = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        return cls(stacked, 2.0 * np.concatenate(positive) - 1, domains, np.linalg.inv(kernel))

    def weights(self, without: Flags) -> Floats:
        """As if fitted without these domains, by the inverse of a partitioned matrix."""
        gone = without[self.domains]
        dual = self.inverse @ np.where(gone, 0, self.signs)
        dual -= np.linalg.solve(self.inverse[np.ix_(gone, gone)], dual[gone]) @ self.inverse[gone]
        return np.where(gone, 0, dual) @ self.rows
