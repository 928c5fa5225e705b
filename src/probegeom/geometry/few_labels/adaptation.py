"""A probe for a new domain, from other domains' probes, its unlabelled rows and a few labels.

It is the Gaussian process of `posterior.py` with a kernel that is linear in the activations, so
that the posterior mean is a probe. Equation numbers are Rasmussen and Williams's (2006).
"""

from dataclasses import dataclass

import numpy as np

from probegeom.geometry.arrays import EPSILON, Flags, Floats, Integers
from probegeom.geometry.few_labels.pool import AGREEMENT_SLOPE, GeneralProbe
from probegeom.geometry.outliers import dead_features
from probegeom.geometry.probes.fits import grouped_folds
from probegeom.geometry.probes.linear import Probe, Probes
from probegeom.geometry.probes.scores import correlations, standardised

# These were chosen on the built-in domains.
ACTIVATION_VARIANCE = 0.6
SOURCE_VARIANCE = 0.22
CONSENSUS_WEIGHT = 0.3
NOISES = (0.03, 0.1, 0.3, 1.0)
SHARPNESS = 2.4
PENALTY = 0.25
# A component with less of the largest one's variance than this is rounding.
MIN_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Sources:
    """What other domains know. Both read rows that are standardised within their own domain:
    `weights` (m, d) are the domains' probes, and `general` (d,) is one probe on all of them."""

    weights: Floats
    general: Floats


@dataclass(frozen=True, eq=False)
class SourceDomains:
    """Each domain's probe, and the `spreads` (m, d) of its features."""

    probes: Probes
    spreads: Floats
    general: GeneralProbe

    def among(self, kept: Flags) -> Sources:
        weights = self.probes.weights * self.spreads
        return Sources(weights[kept], self.general.weights(without=~kept))


@dataclass(frozen=True, eq=False)
class Adaptation:
    """All that needs no label. `rows` (n, d) are standardised, as `(raw - mean) * scale`.

    `axes` (r, d) are their principal axes, with these `variances`. A priori the weights are normal,
    with the mean `prior` (d,) and the covariance `basis.T @ basis`.
    """

    mean: Floats
    scale: Floats
    rows: Floats
    axes: Floats
    variances: Floats
    prior: Floats
    basis: Floats

    @classmethod
    def of(cls, raw: Floats, sources: Sources) -> "Adaptation":
        rows = standardised(raw.T).T
        rows[:, dead_features(raw)] = 0
        scale = 1 / np.where(rows.any(axis=0), raw.std(axis=0, dtype=np.float64), np.inf)
        _, singular, axes = np.linalg.svd(rows, full_matrices=False)
        kept = singular**2 > MIN_VARIANCE * singular[0] ** 2
        axes, spreads = axes[kept], singular[kept] / np.sqrt(len(rows))

        # Probes vote by their gain, as in `Pool`, and those that the general one contradicts are
        # turned round.
        scores = sources.weights @ rows.T
        gains = _ratio(scores.var(axis=1), np.square(sources.weights) @ rows.var(axis=0))
        votes, units = _ratio(gains, gains.sum()), _with_unit_variance(sources.weights, rows)
        agreement = correlations(scores, (rows @ sources.general)[None])[:, 0]
        consensus = (votes * np.tanh(AGREEMENT_SLOPE * agreement)) @ units
        prior = CONSENSUS_WEIGHT * _with_unit_variance(consensus[None], rows)[0]

        # The first block's kernel is the square root of the Gram matrix, as `Pool`'s is.
        scaled_axes = axes * np.sqrt(ACTIVATION_VARIANCE / (spreads * spreads.sum()))[:, None]
        basis = np.vstack([scaled_axes, units * np.sqrt(SOURCE_VARIANCE * votes)[:, None]])
        return cls(raw.mean(axis=0, dtype=np.float64), scale, rows, axes, spreads**2, prior, basis)

    def probes(self, picked: Integers, positive: Flags) -> Probes:
        """One for each draw of the rows `picked` and their labels, both (draws, k). k may be 0."""
        signs = 2.0 * positive - 1
        weights, intercepts = self._posterior_mean(picked, signs)
        spreads = (weights @ self.rows.T).std(axis=1, keepdims=True)
        weights, intercepts = _ratio(weights, spreads), _ratio(intercepts, spreads)

        # One round of self-training: a ridge probe on all rows, with the missing labels filled in.
        filled = np.tanh(SHARPNESS * (weights @ self.rows.T + intercepts))
        np.put_along_axis(filled, picked, signs, axis=1)
        penalty = PENALTY * self.variances.sum() / max(len(self.variances), 1)
        along_axes = filled @ self.rows @ self.axes.T / len(self.rows)
        refitted = (along_axes / (self.variances + penalty)) @ self.axes

        # Alone, that would cost accuracy where a class is rare or the rows are few.
        raw = (weights + _with_unit_variance(refitted, self.rows)) / 2 * self.scale
        return Probes(raw, intercepts[:, 0] - raw @ self.mean)

    def _posterior_mean(self, picked: Integers, signs: Floats) -> tuple[Floats, Floats]:
        """Weights (draws, d) and intercepts (draws, 1), by equation 2.12 about the prior mean."""
        features, offset = (self.rows @ self.basis.T)[picked], _intercept_variance(signs)[:, None]
        residuals = signs - (self.rows @ self.prior)[picked]
        dual = _dual_weights(features @ features.mT + offset[..., None], residuals)
        weights = self.prior + (features * dual).sum(axis=1) @ self.basis
        return weights, offset * dual.sum(axis=1)


def adapt(rows: Floats, labels: Floats, sources: Sources) -> Probe:
    """`labels` are 0, 1 or NaN."""
    picked = np.flatnonzero(~np.isnan(labels))[None]
    found = Adaptation.of(rows, sources).probes(picked, labels[picked] == 1)
    return Probe(found.weights[0], float(found.biases[0]))


def out_of_fold_adapted(
    rows: Floats, labels: Floats, groups: Integers, sources: Sources, seed: int
) -> Floats:
    """Each labelled row's score under a probe that saw neither it nor any row of its group."""
    known = np.flatnonzero(~np.isnan(labels))
    folds, scores = grouped_folds(labels[known] == 1, groups[known], seed), np.empty(len(known))
    for fold in np.unique(folds):
        held = known[folds == fold]
        seen = ~np.isin(groups, groups[held])
        scores[folds == fold] = adapt(rows[seen], labels[seen], sources).score(rows[held])
    return scores


def _intercept_variance(signs: Floats) -> Floats:
    """For each draw of labels ±1. Classes count as even until the labels lean by two standard
    errors. Labels of one class were more likely picked as examples than drawn, so they say nothing
    of the balance."""
    count = max(signs.shape[1], 1)
    lean = np.square(signs.sum(axis=1) / count)
    return np.where(lean < 1, np.maximum(lean - 4 / count, 0), 0)


def _dual_weights(kernels: Floats, residuals: Floats) -> Floats:
    """(K + σ²I)⁻¹r as (draws, k, 1), averaged over the NOISES by their marginal likelihood. That is
    equation 2.30, with the overall scale at its best value, rᵀ(K + σ²I)⁻¹r / k."""
    eigenvalues, vectors = np.linalg.eigh(kernels)
    rotated = np.einsum("dk,dkj->dj", residuals, vectors)
    variances = eigenvalues + np.array(NOISES)[:, None, None]
    misfit = (rotated**2 / variances).sum(axis=2) + EPSILON
    deviance = np.log(variances).sum(axis=2) + residuals.shape[1] * np.log(misfit)
    shares = np.exp((deviance.min(axis=0) - deviance) / 2)
    averaged = np.einsum("sd,sdj->dj", shares / shares.sum(axis=0), rotated / variances)
    dual: Floats = vectors @ averaged[..., None]
    return dual


def _with_unit_variance(weights: Floats, rows: Floats) -> Floats:
    return _ratio(weights, (weights @ rows.T).std(axis=1, keepdims=True))


def _ratio(values: Floats, sizes: Floats) -> Floats:
    """Zero where there is nothing to divide by, as for a probe whose score does not vary."""
    return values / np.where(sizes > 0, sizes, np.inf)
