"""Stratified INLP (Ying et al., arXiv 2602.20273): general directions, and then specific ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.erasure.nullspace import nullspace_directions
from probegeom.geometry.outliers import ordinary_rows
from probegeom.geometry.probes.fits import class_means
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.scores import auroc, linear_scores
from probegeom.probing.fitting import fit_one
from probegeom.probing.pooled import PooledDomains, Sample


@dataclass(frozen=True)
class DirectionScores:
    """Held-out AUROCs by split, rank and target; NaN for a direction that was not found.
    `new_family` is that of general directions which were found without the target's family, and
    `specific` has an axis for its own domain after the split."""

    general: Floats
    new_family: Floats
    specific: Floats


@dataclass(frozen=True)
class StratifiedInlp:
    pooled: PooledDomains
    n_general: int
    n_specific: int

    def score(self, progress: Callable[[], object]) -> DirectionScores:
        families, domains = self.pooled.families, self.pooled.members
        n_splits = len(self.pooled.labels[0].splits)
        general, new_family = np.full((2, n_splits, self.n_general, len(domains)), np.nan)
        specific = np.full((n_splits, len(domains), self.n_specific, len(domains)), np.nan)
        for split in range(n_splits):
            samples = self.pooled.samples(split, len(domains))
            shared, without = self._general(samples, domains), {}
            for family in np.unique(families):
                others = [domain for domain in domains if families[domain] != family]
                without[family] = self._general(samples, others) if others else shared[:0]
                progress()
            own = [self._specific(self._rows(domain, split), shared) for domain in domains]
            for target in domains:
                rows, positive, _ = self._rows(target, split, held_out=True)
                fill = partial(_fill_with_aurocs, rows, positive)
                fill(general[split, :, target], shared)
                fill(new_family[split, :, target], without[families[target]])
                for source in domains:
                    fill(specific[split, source, :, target], own[source])
        return DirectionScores(general, new_family, specific)

    def on_all_rows(self) -> tuple[list[Probe], list[list[Probe]]]:
        """For use elsewhere: the general directions, and each domain's specific ones."""
        domains = self.pooled.members
        shared = self._general(self.pooled.samples(None, len(domains)), domains)
        specific, midpoints = [], []
        for rows, positive, groups in (self._rows(domain, None) for domain in domains):
            midpoints.append(class_means(rows, positive)[1])
            own = self._specific((rows, positive, groups), shared)
            specific.append(_as_probes(own, midpoints[-1]))
        return _as_probes(shared, np.mean(midpoints, axis=0)), specific

    def _general(self, samples: dict[int, Sample], domains: Sequence[int]) -> Floats:
        rows, labels, groups = zip(*(samples[domain] for domain in domains), strict=True)
        # Centred alone, domains cannot be told apart, and a probe spends nothing on their offsets.
        centred = np.concatenate([one - one.mean(axis=0, dtype=np.float64) for one in rows])
        families = np.repeat(self.pooled.families[list(domains)], list(map(len, rows)))
        folds = families if np.ptp(families) else np.concatenate(groups)
        # Half of the features are left for the specific directions.
        count, nothing = min(self.n_general, max(centred.shape[1] // 2, 1)), centred[:0]
        return self._project_out(centred, np.concatenate(labels), folds, count, nothing)

    def _specific(self, sample: Sample, general: Floats) -> Floats:
        return self._project_out(*sample, self.n_specific, general)

    def _project_out(
        self, rows: Floats, positive: Flags, groups: Integers, count: int, removed: Floats
    ) -> Floats:
        def fit(rest: Floats) -> Probe:
            return fit_one(rest, positive, groups, self.pooled.settings, self.pooled.seed)

        return nullspace_directions(rows, positive, fit, count, removed)

    def _rows(self, domain: int, split: int | None, *, held_out: bool = False) -> Sample:
        labels, rows = self.pooled.labels[domain], self.pooled.activations(domain)
        if split is None:
            part = ordinary_rows(rows, labels.positive)
        else:
            part = labels.splits[split].evaluation if held_out else labels.splits[split].fit
        return rows[part], labels.positive[part], labels.groups[part]


def _fill_with_aurocs(rows: Floats, positive: Flags, out: Floats, directions: Floats) -> None:
    if len(directions):
        scores = linear_scores(rows, directions, np.zeros(len(directions)))
        out[: len(directions)] = auroc(scores, positive)


def _as_probes(directions: Floats, midpoint: Floats) -> list[Probe]:
    return [Probe(direction, float(-direction @ midpoint)) for direction in directions]
