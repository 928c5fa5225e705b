"""A study's own domains, each playing the new one, to calibrate predictions and adapting."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.few_labels.adaptation import SourceDomains
from probegeom.geometry.few_labels.calibration import Line, factors_needed, interval_factor
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS, GeneralProbe, Pool
from probegeom.geometry.few_labels.posterior import estimate_aurocs, estimate_without_labels
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.scores import auroc, standardised
from probegeom.probing.labelling import AS_THEY_ARE, Labelling, first_labels
from probegeom.probing.protocol import Labels

GENERAL_ROWS = 1500
MAX_DRAWS = 8
# Draws of many labels are costly and differ little, so there are fewer of them.
LABELS_PER_TARGET = 512
CALIBRATING, TESTING = 0, 1


@dataclass(frozen=True, eq=False)
class ProbedLayer:
    """All of a study's domains at one layer. `activations` reads the domain of that number, and
    `probes` are those of the training halves, by split and domain. No training half has an
    outlier."""

    layer: int
    labels: Sequence[Labels]
    activations: Callable[[int], Floats]
    probes: Probes
    seed: int

    def first_splits(self, count: int) -> Self:
        return replace(self, probes=self.probes[:count])

    def general_probe(self, split: int) -> GeneralProbe:
        """On equal shares of every domain's training rows."""
        rows, positive, each = [], [], GENERAL_ROWS // len(self.labels) + 1
        for domain, own in enumerate(self.labels):
            fit = own.splits[split].fit
            share = np.random.default_rng(self.seed).permutation(fit.sum())[:each]
            rows.append(standardised(self.activations(domain)[fit].T).T[share])
            positive.append(own.positive[fit][share])
        return GeneralProbe.fit(rows, positive)

    def sources(self, split: int, probes: Probes) -> SourceDomains:
        """What the domains offer a new one: their `probes`, and one split's training rows."""
        spreads = [
            self.activations(domain)[own.splits[split].fit].std(axis=0, dtype=np.float64)
            for domain, own in enumerate(self.labels)
        ]
        return SourceDomains(probes, np.array(spreads), self.general_probe(split))

    def targets(
        self, split: int, max_rows: int = MAX_POOL_ROWS, labelling: Labelling = AS_THEY_ARE
    ) -> "Iterator[Target]":
        """Each domain in turn as the new one."""
        for domain, own in enumerate(self.labels):
            rows, halves = self.activations(domain), own.splits[split]
            rng = np.random.default_rng([self.seed, domain, split])
            kept = labelling.sample(np.flatnonzero(halves.fit), own.positive, rng)[:max_rows]
            seen = rows[kept], own.positive[kept], own.groups[kept]
            held = rows[halves.evaluation], own.positive[halves.evaluation]
            yield Target(domain, split, *seen, *held)


@dataclass(frozen=True, eq=False)
class Target:
    """One domain in one split, playing the new one. `rows`, `positive` and `groups` are of its fit
    half."""

    domain: int
    split: int
    rows: Floats
    positive: Flags
    groups: Integers
    evaluation_rows: Floats
    evaluation_positive: Flags

    def aurocs(self, probes: Probes) -> Floats:
        """On the test rows."""
        scores = probes.ranking_scores(self.evaluation_rows)
        return np.asarray(auroc(scores, self.evaluation_positive))


@dataclass(frozen=True)
class Rehearsal:
    """What predicting needs of a target, without its activations. `measured` is on the evaluation
    rows. The probes are those of the domains numbered in `sources`. `general` has the pool's
    scores under a probe on the other domains, by the family that it lacks too."""

    domain: int
    split: int
    sources: Integers
    pool: Pool
    positive: Flags
    measured: Floats
    general: dict[int | None, Floats]

    def without(self, families: Integers, held_out: int | None = None) -> Self:
        """Without its own probe, and without all that was trained on the family `held_out`."""
        kept = (families[self.sources] != held_out) & (self.sources != self.domain)
        return replace(
            self,
            sources=self.sources[kept],
            pool=self.pool.among(kept),
            measured=self.measured[kept],
            general={None: self.general[held_out]} if self.general else {},
        )


def generator(target: Target | Rehearsal, seed: int, purpose: int) -> np.random.Generator:
    return np.random.default_rng([seed, target.domain, target.split, purpose])


# From a target, the rows that are labelled and their labels, a value for each draw and source.
Method = Callable[[Rehearsal, Integers, Flags], Floats]


def without_labels(target: Rehearsal, picked: Integers, positive: Flags) -> Floats:
    return estimate_without_labels(target.pool, target.general[None])


def rehearsals(
    at: ProbedLayer,
    families: Integers,
    *,
    unlabelled: Sequence[int | None] = (),
    max_rows: int = MAX_POOL_ROWS,
    labelling: Labelling = AS_THEY_ARE,
) -> list[Rehearsal]:
    """Predicting without labels takes more work, which is done for each held-out family, or None,
    in `unlabelled`."""
    found, every = [], np.arange(len(families))
    for split, probes in enumerate(at.probes):
        shared = at.general_probe(split) if unlabelled else None
        for one in at.targets(split, max_rows, labelling):
            general: dict[int | None, Floats] = {}
            if shared:
                features, own = standardised(one.rows.T), every == one.domain
                general = {k: shared.weights(own | (families == k)) @ features for k in unlabelled}
            pool, measured = Pool.of(one.rows, probes, one.groups), one.aurocs(probes)
            found.append(Rehearsal(one.domain, split, every, pool, one.positive, measured, general))
    return found


def calibrate_intervals(
    targets: Sequence[Rehearsal],
    families: Integers,
    budgets: Sequence[int],
    *,
    seed: int,
    held_out: int | None = None,
) -> dict[int, float]:
    """For each number of labels, how many standard errors an interval must span."""
    needed: dict[int, list[Floats]] = defaultdict(list)
    for target, budget, labels in _trials(targets, families, budgets, AS_THEY_ARE, seed, held_out):
        estimate = estimate_aurocs(target.pool, *labels)
        needed[budget].append(factors_needed(estimate, target.measured).ravel())
    return {budget: interval_factor(np.concatenate(parts)) for budget, parts in needed.items()}


def calibrate_lines(
    targets: Sequence[Rehearsal],
    families: Integers,
    methods: Sequence[Method],
    budgets: Sequence[int],
    *,
    seed: int,
    held_out: int | None = None,
    labelling: Labelling = AS_THEY_ARE,
) -> dict[tuple[Method, int], Line]:
    """For each method and number of labels."""
    records: dict[tuple[Method, int], list[Floats]] = defaultdict(list)
    for target, budget, labels in _trials(targets, families, budgets, labelling, seed, held_out):
        known = target.measured, families[target.sources], families[target.domain]
        for method in methods:
            columns = np.broadcast_arrays(method(target, *labels), *known)
            records[method, budget].append(np.reshape(columns, (len(columns), -1)))
    return {key: Line.fit(*np.concatenate(parts, axis=1)) for key, parts in records.items()}


def _trials(
    targets: Sequence[Rehearsal],
    families: Integers,
    budgets: Sequence[int],
    labelling: Labelling,
    seed: int,
    held_out: int | None,
) -> Iterator[tuple[Rehearsal, int, tuple[Integers, Flags]]]:
    """The family `held_out` plays no part: not as a target, not as a source, and not through its
    probes' votes on other targets."""
    for whole in (one for one in targets if families[one.domain] != held_out):
        target = whole.without(families, held_out)
        for budget in budgets:
            n_draws = int(np.clip(LABELS_PER_TARGET // max(budget, 1), 1, MAX_DRAWS))
            drawn = labelling.draw(target.positive, n_draws, generator(target, seed, CALIBRATING))
            yield target, budget, first_labels(*drawn, budget)
