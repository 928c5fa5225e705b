"""What the transfer study's stages hand on to each other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probegeom.geometry.arrays import Floats, Integers
from probegeom.studies.transfer.settings import Predictor


@dataclass(frozen=True)
class SplitProbes:
    """One domain's probes at one layer. The first axis is the split; `cv_auroc` is cross-validated
    within its fit rows, and `penalty` the C or alpha that was used."""

    weights: Floats
    bias: Floats
    cv_auroc: Floats
    penalty: Floats


@dataclass(frozen=True)
class Comparison:
    """Every source's probe on every target.

    `values` is indexed by predictor, layer, split, source and target, and the scores by the last
    four. The other arrays have no source axis.
    """

    domains: list[str]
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


SCORES = ("auroc", "auroc_low", "auroc_high", "tpr_at_1pct_fpr", "accuracy")


def stack_field(probes: Sequence[Sequence[SplitProbes]], field: str) -> Floats:
    """From `probes[domain][layer]`, an array indexed by layer, split and domain."""
    stacked = np.array([[getattr(one, field) for one in layers] for layers in probes])
    return np.moveaxis(stacked, 0, 2)


def headline_index(cv_auroc: Floats) -> int:
    """The layer with the best cross-validated AUROC within domains. R² plays no part."""
    return int(np.argmax(cv_auroc.mean(axis=(1, 2))))
