"""What erasing one domain's concept costs the others, and how much of it leaks in its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from probegeom.data.domain import Row, in_fit_half
from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.erasure.leace import Eraser, fit_eraser
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.scores import (
    auroc,
    group_resampling_blocks,
    percentile_interval,
    weighted_aurocs,
)
from probegeom.probing.fitting import fit_ordinary
from probegeom.probing.protocol import Labels, Protocol
from probegeom.probing.settings import CovarianceSettings, ProbeSettings
from probegeom.probing.similarities import similarities_to

# Of a domain's fit rows, for the eraser.
SHARES = (1 / 8, 1 / 4, 1 / 2, 1.0)
MIN_ROWS_PER_CLASS = 2


@dataclass(frozen=True)
class Parts:
    """A domain's rows in three. A split's fit rows fit the eraser and the frozen probe. Its other
    rows come in two `quarters`, which take turns to refit a probe and to score."""

    labels: Labels
    quarters: list[tuple[Flags, Flags]]

    @classmethod
    def of(cls, rows: Sequence[Row], protocol: Protocol) -> "Parts":
        labels, groups, quarters = protocol.apply(rows), [row.group for row in rows], []
        for number, split in enumerate(labels.splits):
            # No split has a negative number, so these sides are independent of the splits'.
            side = np.array(in_fit_half(groups, seed=protocol.seed, split=-1 - number))
            quarters.append((split.evaluation & side, split.evaluation & ~side))
        return cls(labels, quarters)

    def turns(self, split: int) -> list[tuple[Flags, Flags]]:
        """The rows that refit, and those that score."""
        return [self.quarters[split], self.quarters[split][::-1]]

    def fewest_of_a_class(self) -> int:
        parts = (self.labels.positive[part] for pair in self.quarters for part in pair)
        return min(int(np.bincount(part, minlength=2).min()) for part in parts)


@dataclass(frozen=True)
class Damage:
    """AUROCs by split, erased domain and target; those without erasure have no erased domain.
    `shuffled` follows an eraser of the target's shuffled labels. `loss_interval` is (erased,
    target, 2), and `similarities` has a first axis more."""

    refit: Floats
    frozen: Floats
    unerased_refit: Floats
    unerased_frozen: Floats
    shuffled: Floats
    loss_interval: Floats
    similarities: Floats


@dataclass(frozen=True)
class Erasing:
    """The `frozen` probes are by split and domain."""

    parts: Sequence[Parts]
    activations: Callable[[int], Floats]
    frozen: Probes
    probe: ProbeSettings
    covariance: CovarianceSettings
    seed: int

    def damage(self, progress: Callable[[], object]) -> Damage:
        """Under the first estimator."""
        domains = range(len(self.parts))
        erasers = [list(self._erasers(domain)) for domain in domains]
        by_target = []
        for target in domains:
            by_target.append(self._damage_to(target, erasers))
            progress()
        aurocs, intervals, similarities = zip(*by_target, strict=True)
        refit, frozen = np.stack(aurocs, axis=-1)
        return Damage(
            refit=refit[:, 2:],
            frozen=frozen[:, 2:],
            unerased_refit=refit[:, 0],
            unerased_frozen=frozen[:, 0],
            shuffled=refit[:, 1],
            loss_interval=np.stack(intervals, axis=1),
            similarities=np.stack(similarities, axis=-1),
        )

    def leak(self, domain: int) -> Iterator[dict[str, Any]]:
        """The AUROCs that an eraser leaves in its own domain, by split, rows and estimator."""
        parts, rows = self.parts[domain], self.activations(domain)
        positive, settings = parts.labels.positive, self.covariance
        for split, share in product(range(len(parts.quarters)), SHARES):
            seen = self._some_fit_rows(parts.labels, split, share)
            estimates = settings.each_estimate(rows[seen], settings.classes(positive[seen]))
            for method, cov in estimates.items():
                if cov is not None:
                    erased = fit_eraser(rows[seen], positive[seen], cov)(rows)
                    refit, frozen = _aurocs(self._scores(domain, split, erased), parts, split)
                    yield (
                        {"split": split, "share": share, "rows": len(seen), "covariance": method}
                        | {"frozen_auroc": frozen, "refit_auroc": refit}
                    )

    def _erasers(self, domain: int) -> Iterator[Eraser]:
        rows, labels = self.activations(domain), self.parts[domain].labels
        for split in labels.splits:
            seen = rows[split.fit], labels.positive[split.fit]
            yield fit_eraser(*seen, self.covariance.leading_estimate(*seen))

    def _damage_to(self, target: int, erasers: list[list[Eraser]]) -> tuple[Floats, Floats, Floats]:
        """The AUROCs (2, split, condition), the losses' intervals, and the similarities. The
        conditions are no erasure, the shuffled control, and then each domain's eraser."""
        parts, rows = self.parts[target], self.activations(target)
        rng, scores, similarities = np.random.default_rng(self.seed), [], []
        for number, split in enumerate(parts.labels.splits):
            seen, positive = rows[split.fit], parts.labels.positive[split.fit]
            in_split = [own[number] for own in erasers]
            cov = self.covariance.leading_estimate(seen, positive)
            control = fit_eraser(seen, rng.permutation(positive), cov)
            scores.append(
                [self._scores(target, number, rows)]
                + [self._scores(target, number, erase(rows)) for erase in (control, *in_split)]
            )
            differences = np.stack([eraser.difference for eraser in in_split])
            similarities.append(similarities_to(target, self.frozen[number], differences, cov))
        aurocs = [_aurocs(np.array(one), parts, split) for split, one in enumerate(scores)]
        intervals = self._loss_intervals(parts, np.array(scores)[:, :, 0])
        return np.stack(aurocs).transpose(2, 0, 1), intervals, np.stack(similarities, axis=1)

    def _scores(self, target: int, split: int, rows: Floats) -> Floats:
        """(2, row): each quarter's under a probe refitted on the other, and the frozen probe's."""
        labels, refitted = self.parts[target].labels, np.zeros(len(rows))
        for refit, scored in self.parts[target].turns(split):
            seen = rows[refit], labels.positive[refit], labels.groups[refit]
            refitted[scored] = fit_ordinary(*seen, self.probe, self.seed).score(rows[scored])
        return np.stack([refitted, rows @ self.frozen[split, target].directions])

    def _loss_intervals(self, parts: Parts, scores: Floats) -> Floats:
        """From the refitted probes' scores (split, condition, row). Each draw of groups serves
        every split and condition, so that the loss is a paired difference."""
        positive, losses = parts.labels.positive, []
        for weights in group_resampling_blocks(parts.labels.groups, self.seed):
            aurocs = [
                [weighted_aurocs(one[part], positive[part], weights[part]) for one in in_split]
                for in_split, quarters in zip(scores, parts.quarters, strict=True)
                for part in quarters
            ]
            means = np.mean(aurocs, axis=0)
            losses.append(means[0] - means[2:])
        return np.array([percentile_interval(draws) for draws in np.hstack(losses)])

    def _some_fit_rows(self, labels: Labels, split: int, share: float) -> Integers:
        """That share of each class, group by group. A smaller share is part of a larger one."""
        fit = np.flatnonzero(labels.splits[split].fit)
        places = np.random.default_rng([self.seed, split]).permutation(labels.groups.max() + 1)
        ordered = fit[np.argsort(places[labels.groups[fit]], kind="stable")]
        classes = (ordered[labels.positive[ordered] == side] for side in (False, True))
        kept = [one[: max(round(share * len(one)), MIN_ROWS_PER_CLASS)] for one in classes]
        return np.sort(np.concatenate(kept))


def _aurocs(scores: Floats, parts: Parts, split: int) -> Floats:
    """The mean over the two quarters, whose scores come from different probes."""
    positive = parts.labels.positive
    each = [auroc(scores[..., part], positive[part]) for part in parts.quarters[split]]
    return np.asarray(np.mean(each, axis=0))
