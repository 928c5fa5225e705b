"""A study's own domains, each playing the new one, so that predictions can be calibrated."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.calibration import Calibration
from probegeom.geometry.few_labels import Estimate, estimate_aurocs
from probegeom.geometry.pool import MAX_POOL_ROWS, Pool
from probegeom.geometry.scores import aurocs
from probegeom.geometry.scoring import linear_scores
from probegeom.studies.transfer.protocol import Labels

MAX_DRAWS = 8
# Draws of many labels are costly and differ little, so there are fewer of them.
LABELS_PER_TARGET = 512
CALIBRATING, TESTING = 0, 1


@dataclass(frozen=True)
class Rehearsal:
    """One domain in one split. The `pool` and its labels are fit rows; `measured` is on the
    evaluation rows. The probes are those of the domains numbered in `sources`."""

    domain: int
    split: int
    sources: Integers
    pool: Pool
    positive: Flags
    measured: Floats

    def without(self, domains: Flags) -> Self:
        """Without the probes of these domains, nor its own."""
        kept = ~domains[self.sources] & (self.sources != self.domain)
        pool = self.pool.among(kept)
        return replace(self, sources=self.sources[kept], pool=pool, measured=self.measured[kept])

    def generator(self, seed: int, purpose: int) -> np.random.Generator:
        return np.random.default_rng([seed, self.domain, self.split, purpose])

    def draw(
        self, n_labels: int, n_draws: int, rng: np.random.Generator, only: bool | None = None
    ) -> Integers:
        """Rows (draws, k), uniformly: from the class `only`, if it is given."""
        rows = np.arange(self.pool.n_rows)
        if only is not None and only in self.positive:
            rows = rows[self.positive == only]
        return rng.permuted(np.tile(rows, (n_draws, 1)), axis=1)[:, :n_labels]


Estimator = Callable[[Rehearsal, Integers], Estimate]


def from_few_labels(target: Rehearsal, picked: Integers) -> Estimate:
    return estimate_aurocs(target.pool, picked, target.positive[picked])


def rehearsals(
    labels: Sequence[Labels],
    activations: Callable[[int], Floats],
    weights: Floats,
    *,
    seed: int,
    max_rows: int = MAX_POOL_ROWS,
) -> list[Rehearsal]:
    """`weights` (split, domain, feature) are the probes of the fit halves."""
    found = []
    every = np.arange(len(labels))
    for domain, own in enumerate(labels):
        rows = activations(domain)
        for k, (split, probes) in enumerate(zip(own.splits, weights, strict=False)):
            rng = np.random.default_rng([seed, domain, k])
            pooled = rng.permutation(np.flatnonzero(split.fit))[:max_rows]
            scores = linear_scores(rows[split.evaluation], probes, np.zeros(len(probes)))
            measured = aurocs(scores, own.positive[split.evaluation])
            pool = Pool.of(rows[pooled], probes)
            found.append(Rehearsal(domain, k, every, pool, own.positive[pooled], measured))
    return found


def calibrate(
    targets: Sequence[Rehearsal],
    families: Integers,
    estimators: Sequence[Estimator],
    budgets: Sequence[int],
    *,
    seed: int,
    held_out: int | None = None,
    only: bool | None = None,
) -> dict[tuple[Estimator, int], Calibration]:
    """For each estimator and number of labels. The family `held_out` plays no part: not as a
    target, not as a source, and not through its probes' votes on other targets."""
    gone = families == held_out
    records: dict[tuple[Estimator, int], list[Floats]] = defaultdict(list)
    for target in (one.without(gone) for one in targets if not gone[one.domain]):
        for budget in budgets:
            n_draws = int(np.clip(LABELS_PER_TARGET // max(budget, 1), 1, MAX_DRAWS))
            picked = target.draw(budget, n_draws, target.generator(seed, CALIBRATING), only)
            known = target.measured, families[target.sources], families[target.domain]
            for estimator in estimators:
                estimate = estimator(target, picked)
                columns = np.broadcast_arrays(estimate.value, estimate.doubt, *known)
                records[estimator, budget].append(np.reshape(columns, (len(columns), -1)))
    calibrations = {}
    for (estimator, budget), parts in records.items():
        value, doubt, *answers = np.concatenate(parts, axis=1)
        # Our estimate is shrunk by its prior already. A study whose AUROCs hardly vary would
        # flatten it, and so overrule the labels of a target that is unlike its domains.
        min_slope = 1 if estimator is from_few_labels and budget else 0
        fitted = Calibration.fit(Estimate(value, doubt), *answers, min_slope=min_slope)
        calibrations[estimator, budget] = fitted
    return calibrations
