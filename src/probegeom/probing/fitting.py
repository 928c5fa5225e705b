"""Training domains' probes as the settings and the protocol say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.outliers import ordinary_rows
from probegeom.geometry.probes import fits
from probegeom.geometry.probes.fits import Fit
from probegeom.geometry.probes.linear import Probe, Probes
from probegeom.geometry.probes.scores import auroc
from probegeom.geometry.probes.theory import signal_to_noise, within_class_shape
from probegeom.geometry.probes.windows import States, as_pooled
from probegeom.probing.protocol import Labels, Protocol
from probegeom.probing.settings import ProbeSettings


@dataclass(frozen=True)
class SplitProbes:
    """One domain's probes at one layer. The first axis is the split; `cv_auroc` is cross-validated
    within its training rows, and `penalty` the C or alpha that was used. The last three describe
    the same out-of-fold scores: in sample, even shuffled labels would look well separated."""

    probes: Probes
    cv_auroc: Floats
    penalty: Floats
    separation: Floats
    skew: Floats
    kurtosis: Floats

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> Self:
        return cls(Probes.from_arrays(arrays), *(arrays[one.name] for one in fields(cls)[1:]))

    def as_arrays(self) -> dict[str, Floats]:
        measures = {one.name: getattr(self, one.name) for one in fields(self)[1:]}
        return self.probes.as_arrays() | measures


def fit_splits(
    rows: States, labels: Labels, settings: ProbeSettings, protocol: Protocol
) -> SplitProbes:
    offered, candidates = zip(*settings.candidates(), strict=True)
    probes, penalties, diagnoses = [], [], []
    for split in labels.without_huge(as_pooled(rows)).splits:
        seen, positive = rows[split.fit], labels.positive[split.fit]
        folds = fits.grouped_folds(positive, labels.groups[split.fit], protocol.seed)
        by_candidate = fits.out_of_fold_scores(candidates, seen, positive, folds)
        best = int(np.argmax(auroc(by_candidate, positive)))
        probes.append(_trainer(seen, protocol)(candidates[best], positive))
        penalties.append(offered[best])
        scores = by_candidate[best]
        shape = within_class_shape(scores, positive)
        diagnoses.append([auroc(scores, positive), signal_to_noise(scores, positive), *shape])
    cv_auroc, *shape_by_split = np.transpose(diagnoses)
    return SplitProbes(Probes.stack(probes), cv_auroc, np.array(penalties), *shape_by_split)


def fit_by_protocol(
    rows: States, labellings: Flags, groups: Integers, settings: ProbeSettings, protocol: Protocol
) -> list[Probe]:
    """For each labelling, the probe that `fit_splits` would train on these training rows."""
    train = _trainer(rows, protocol)
    return [train(_choose(settings, rows, one, groups, protocol.seed), one) for one in labellings]


def fit_one(
    rows: States, positive: Flags, groups: Integers, settings: ProbeSettings, seed: int
) -> Probe:
    """A probe on all of `rows`."""
    return fits.trainer(rows)(_choose(settings, rows, positive, groups, seed), positive)


def fit_ordinary(
    rows: States, positive: Flags, groups: Integers, settings: ProbeSettings, seed: int
) -> Probe:
    """On all rows of one domain but the outliers. Among several, a whole domain might seem so."""
    kept = ordinary_rows(as_pooled(rows), positive)
    return fit_one(rows if kept.all() else rows[kept], positive[kept], groups[kept], settings, seed)


def stack_field(probes: Sequence[Sequence[SplitProbes]], field: str) -> Floats:
    """From `probes[domain][layer]`, an array indexed by layer, split and domain."""
    stacked = np.array([[getattr(one, field) for one in layers] for layers in probes])
    return np.moveaxis(stacked, 0, 2)


def headline_index(cv_auroc: Floats) -> int:
    """The layer with the best cross-validated AUROC within domains. R² plays no part."""
    return int(np.argmax(cv_auroc.mean(axis=(1, 2))))


def chosen_by_split(cv_auroc: Floats) -> list[int]:
    """The layer that each split's own training rows choose. One split's training rows are test rows
    in another, so the headline layer's AUROC within domains is flattered, and these are not."""
    return list(cv_auroc.mean(axis=2).argmax(axis=0).tolist())


def _trainer(rows: States, protocol: Protocol) -> fits.Trainer:
    if protocol.name == "in_sample":
        return lambda fit, labels: fits.fold_average(fit, as_pooled(rows), labels, protocol.seed)
    return fits.trainer(rows)


def _choose(
    settings: ProbeSettings, rows: States, positive: Flags, groups: Integers, seed: int
) -> Fit:
    """The candidate with the best out-of-fold AUROC; the first, on a tie."""
    candidates = [fit for _, fit in settings.candidates()]
    if len(candidates) == 1:
        return candidates[0]
    folds = fits.grouped_folds(positive, groups, seed)
    scores = fits.out_of_fold_scores(candidates, rows, positive, folds)
    return candidates[int(np.argmax(auroc(scores, positive)))]
