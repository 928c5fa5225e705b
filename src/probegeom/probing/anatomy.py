"""In which of a target's eigendirections two probes agree."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from probegeom.geometry.arrays import Floats, Integers
from probegeom.geometry.probes.similarity import contributions_to
from probegeom.probing.comparison import Target

N_RANK_STEPS = 40


@dataclass(frozen=True)
class Anatomy:
    """The sample covariance at the headline layer, in the first split.

    `spectra` (target, rank) has its eigenvalues, padded with zeros. `cumulative` (source, target,
    step) has the Mahalanobis cosine that the leading `ranks[step]` eigendirections add up to.
    """

    spectra: Floats
    ranks: Integers
    cumulative: Floats


def dissect(targets: Iterable[Target], weights: Floats, layer: int) -> Anatomy:
    """Where the probes `weights` (source, feature) of the first split agree, at `layer`."""
    targets = list(targets)
    eigenvalues = [target.spectrum(layer, 0, "total").eigenvalues for target in targets]
    longest = max(1, *map(len, eigenvalues))
    ranks = np.unique(np.geomspace(1, longest, N_RANK_STEPS).round().astype(int))
    cumulative = np.full((len(weights), len(targets), len(ranks)), np.nan)
    for own, target in enumerate(targets):
        sample = target.spectrum(layer, 0, "total")
        if rank := len(sample.eigenvalues):
            basis = sample.directions(target.activations(layer)[target.labels.splits[0].fit])
            sums = contributions_to(weights, own, sample.eigenvalues, basis).cumsum(axis=1)
            cumulative[:, own] = sums[:, np.minimum(ranks, rank) - 1]
    spectra = np.array([np.pad(one, (0, longest - len(one))) for one in eigenvalues])
    return Anatomy(spectra, ranks, cumulative)
