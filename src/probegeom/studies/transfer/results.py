"""What the transfer study's stages hand on to each other."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.probes.linear import Probe
from probegeom.studies.transfer.settings import Predictor


@dataclass(frozen=True)
class SplitProbes:
    """One domain's probes at one layer. The first axis is the split; `cv_auroc` is cross-validated
    within its fit rows, and `penalty` the C or alpha that was used. The last three describe the
    same out-of-fold scores: in sample, even shuffled labels would look well separated."""

    weights: Floats
    bias: Floats
    cv_auroc: Floats
    penalty: Floats
    separation: Floats
    skew: Floats
    kurtosis: Floats


@dataclass(frozen=True)
class Comparison:
    """Every source's probe on every target.

    `values` is indexed by predictor, layer, split, source and target, and the scores by the last
    four. The other arrays have no source axis. The sources are the domains, and then the
    `given` probes.
    """

    domains: list[str]
    given: list[str]
    layers: list[int]
    predictors: list[Predictor]
    values: Floats
    auroc: Floats
    auroc_low: Floats
    auroc_high: Floats
    tpr_at_1pct_fpr: Floats
    accuracy: Floats
    shrinkage: Floats
    effective_dimension: Floats
    cv_auroc: Floats
    penalty: Floats

    @property
    def sources(self) -> list[str]:
        return self.domains + self.given

    @property
    def different(self) -> Flags:
        """Whether a source (row) was trained elsewhere than on a target (column)."""
        return ~np.eye(len(self.sources), len(self.domains), dtype=bool)

    @property
    def headline(self) -> int:
        return headline_index(self.cv_auroc)


@dataclass(frozen=True)
class Anatomy:
    """The sample covariance at the headline layer, in the first split.

    `spectra` (target, rank) has its eigenvalues, padded with zeros. `cumulative` (source, target,
    step) has the Mahalanobis cosine that the leading `ranks[step]` eigendirections add up to.
    """

    spectra: Floats
    ranks: Integers
    cumulative: Floats


@dataclass(frozen=True)
class Controls:
    """Grounds for trust or doubt at the headline layer.

    `by_domain` (measure, split, domain) follows TRUST_MEASURES. `similarity` and `auroc` (kind,
    split, probe, target) are those of probes that know nothing, and follow CONTROL_KINDS.
    """

    by_domain: Floats
    similarity: Floats
    auroc: Floats


DIAGNOSES = ("separation", "skew", "kurtosis")
TRUST_MEASURES = (
    *DIAGNOSES,
    "positive_share",
    "shuffled_auroc",
    "bag_of_words_auroc",
    "length_auroc",
)
CONTROL_KINDS = ("Shuffled-label probes", "Random directions")
SCORES = ("auroc", "auroc_low", "auroc_high", "tpr_at_1pct_fpr", "accuracy")


def stack_field(probes: Sequence[Sequence[SplitProbes]], field: str) -> Floats:
    """From `probes[domain][layer]`, an array indexed by layer, split and domain."""
    stacked = np.array([[getattr(one, field) for one in layers] for layers in probes])
    return np.moveaxis(stacked, 0, 2)


def stack_sources(
    probes: Sequence[Sequence[SplitProbes]], given: Iterable[Sequence[Probe]]
) -> tuple[Floats, Floats]:
    """Weights and biases by layer, split and source. A given probe is the same in every split."""
    weights, biases = stack_field(probes, "weights"), stack_field(probes, "bias")
    for layers in given:
        if any(len(probe.weights) != weights.shape[-1] for probe in layers):
            raise InputError(
                f"A probe in study.probes lacks the activations' {weights.shape[-1]} features. "
                "Use probes of the same model."
            )
        own = np.array([probe.weights for probe in layers])[:, None, None]
        weights = np.concatenate([weights, own.repeat(weights.shape[1], axis=1)], axis=2)
        bias = np.array([probe.bias for probe in layers])[:, None, None]
        biases = np.concatenate([biases, bias.repeat(biases.shape[1], axis=1)], axis=2)
    return weights, biases


def headline_index(cv_auroc: Floats) -> int:
    """The layer with the best cross-validated AUROC within domains. R² plays no part."""
    return int(np.argmax(cv_auroc.mean(axis=(1, 2))))


def family_numbers(families: Sequence[str], n_given: int) -> Integers:
    """A number for each source's family. A given probe is a family of its own."""
    _, numbers = np.unique(families, return_inverse=True)
    return np.concatenate([numbers, len(families) + np.arange(n_given)])
