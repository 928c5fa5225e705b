"""One probe on several domains, and how it does on rows and on families that it never saw."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.few_labels.calibration import measure
from probegeom.geometry.outliers import ordinary_rows
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.scores import auroc
from probegeom.geometry.probes.windows import States, as_pooled, joined
from probegeom.probing.fitting import fit_one
from probegeom.probing.protocol import Labels
from probegeom.probing.settings import ProbeSettings

# Some of a domain's rows, with their labels and groups.
Sample = tuple[States, Flags, Integers]


@dataclass(frozen=True)
class PooledDomains:
    """`members` are the numbers of the domains to train on. Each gives an equal share of
    `max_rows`, half from each class; if there is only one, it gives all its rows."""

    labels: Sequence[Labels]
    activations: Callable[[int], States]
    families: Integers
    members: Sequence[int]
    settings: ProbeSettings
    max_rows: int
    seed: int

    def on_all_rows(self) -> Probe:
        """For use elsewhere: the study cannot score it."""
        return self.on_fit_rows(None)

    def on_fit_rows(self, split: int | None) -> Probe:
        return self._fit(self.samples(split, len(self.members)), self.members)

    def rows_used(self, domain: int) -> Integers:
        """Those that `on_all_rows` is trained on."""
        return self._pick(domain, None, len(self.members))

    def on_own_domains(self, split: int) -> Floats:
        """A probe on the members' training rows, scored on their test rows: the AUROC and the ends
        of its interval (3, member)."""
        probe = self.on_fit_rows(split)
        held = (self._evaluation(probe, target, split) for target in self.members)
        return np.hstack(
            [astuple(measure(one[None], positive, groups)) for one, positive, groups in held]
        )

    def on_new_families(self) -> Floats:
        """The AUROC (split, domain) of a probe on the members of other families; NaN for none."""
        others = [tuple(i for i in self.members if self.families[i] != f) for f in self.families]
        aurocs = np.full((len(self.labels[0].splits), len(others)), np.nan)
        trainable = set(filter(None, others))
        for split in range(len(aurocs)) if trainable else ():
            samples = self.samples(split, min(map(len, trainable)))
            probes = {domains: self._fit(samples, domains) for domains in trainable}
            for target, domains in enumerate(others):
                if domains:
                    scores, positive, _ = self._evaluation(probes[domains], target, split)
                    aurocs[split, target] = auroc(scores, positive)
        return aurocs

    def samples(self, split: int | None, n_sharing: int) -> dict[int, Sample]:
        """Each member's share of a split's training rows, or with None of all its rows."""
        samples = {}
        for domain in self.members:
            own, pick = self.labels[domain], self._pick(domain, split, n_sharing)
            samples[domain] = self.activations(domain)[pick], own.positive[pick], own.groups[pick]
        return samples

    def _pick(self, domain: int, split: int | None, n_sharing: int) -> Integers:
        own = self.labels[domain]
        if split is None:
            rows = np.flatnonzero(ordinary_rows(as_pooled(self.activations(domain)), own.positive))
        else:
            rows = np.flatnonzero(own.splits[split].fit)
        if len(self.members) == 1:
            return rows
        shuffled = np.random.default_rng(self.seed).permutation(rows)
        return shuffled[self._share(own.positive[shuffled], n_sharing)]

    def _share(self, positive: Flags, n_sharing: int) -> Integers:
        each = max(self.max_rows // (2 * n_sharing), 1)
        return np.concatenate([np.flatnonzero(positive)[:each], np.flatnonzero(~positive)[:each]])

    def _fit(self, samples: dict[int, Sample], domains: Sequence[int]) -> Probe:
        if len(self.members) == 1:
            return fit_one(*samples[domains[0]], self.settings, self.seed)
        shares = {domain: self._share(samples[domain][1], len(domains)) for domain in domains}
        parts = ([array[share] for array in samples[domain]] for domain, share in shares.items())
        rows, positive, groups = map(joined, zip(*parts, strict=True))
        # A penalty is chosen by holding out whole families, which is how the probe is used.
        families = np.repeat(self.families[list(domains)], list(map(len, shares.values())))
        folds = families if np.ptp(families) else groups
        return fit_one(rows, positive, folds, self.settings, self.seed)

    def _evaluation(self, probe: Probe, target: int, split: int) -> tuple[Floats, Flags, Integers]:
        own = self.labels[target]
        held = own.splits[split].evaluation
        return probe.score(self.activations(target)[held]), own.positive[held], own.groups[held]
