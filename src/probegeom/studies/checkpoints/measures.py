"""One domain's probe on one checkpoint, in one split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.probes.carrying import agreement, carry_probe, predicted_auroc
from probegeom.geometry.probes.fits import grouped_folds
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.thresholds import conformal_threshold


@dataclass(frozen=True)
class CarriedScores:
    """The others are means over the folds, of what `probegeom carry` would have said."""

    scores: Floats
    rows: float
    correlation: float
    predicted: float


@dataclass(frozen=True)
class HeldOut:
    """A split's test rows, of which the old `probe` has seen none, with its `old` scores.
    Each fold of them is scored with a threshold or a carried probe that only the others gave.
    `cv_auroc` is the old probe's within its training rows."""

    probe: Probe
    cv_auroc: float
    old: Floats
    groups: Integers
    seed: int

    @cached_property
    def _folds(self) -> list[Flags]:
        folds = grouped_folds(np.zeros(len(self.old), dtype=bool), self.groups, self.seed)
        return [folds == fold for fold in np.unique(folds)]

    def thresholds(self, positive: Flags, fpr: float) -> Floats:
        """By row, the one that was set on the old model; NaN where label 0 has too few groups."""
        found = np.empty(len(self.old))
        for held in self._folds:
            controls = ~held & ~positive
            found[held] = conformal_threshold(self.old[controls], fpr, self.groups[controls])
        return found

    def carried(self, states: Mapping[int, Floats], counts: Sequence[int]) -> list[CarriedScores]:
        """For at most each of these ascending numbers of carrying rows. No label enters."""
        shuffled = np.random.default_rng(self.seed).permutation(self.groups.max() + 1)
        order = np.argsort(shuffled[self.groups], kind="stable")
        found = []
        for count in counts:
            scores, said = np.empty(len(self.old)), []
            for held in self._folds:
                used = order[~held[order]][:count]
                seen = {layer: rows[used] for layer, rows in states.items()}
                one = carry_probe(seen, self.old[used], self.groups[used], self.probe.weights)
                scores[held] = one.probe.score(states[one.layer][held])
                predicted = predicted_auroc(one.old, one.new, self.cv_auroc)
                said.append((len(used), agreement(one.old, one.new), predicted))
            found.append(CarriedScores(scores, *np.mean(said, axis=0)))
            if count >= max((~held).sum() for held in self._folds):
                break
        return found + found[-1:] * (len(counts) - len(found))
