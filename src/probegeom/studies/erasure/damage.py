"""What erasing one domain's concept costs the others, and how much of it leaks in its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, permutations, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probegeom.data.domain import Row, in_fit_half
from probegeom.files import write_fields, write_json
from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.erasure.leace import Eraser, fit_eraser
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.scores import (
    auroc,
    group_resampling_blocks,
    percentile_interval,
    weighted_aurocs,
)
from probegeom.pipeline.plan import Cost
from probegeom.pipeline.progress import progress_bar
from probegeom.probing.fitting import fit_ordinary
from probegeom.probing.protocol import Labels, Protocol, family_numbers
from probegeom.probing.rehearsal import ProbedLayer
from probegeom.probing.settings import CovarianceSettings, ProbeSettings
from probegeom.probing.similarities import explain, similarities_to
from probegeom.stages.probe import AcrossDomains, count_fits

DAMAGE_FILE = "damage.safetensors"
LEAK_FILE = "leak.parquet"
FACTS_FILE = "facts.json"
# Of a domain's training rows, for the eraser.
SHARES = (1 / 8, 1 / 4, 1 / 2, 1.0)
MIN_ROWS_PER_CLASS = 2


@dataclass(frozen=True)
class Parts:
    """A domain's rows in three. A split's training rows fit the eraser and the frozen probe. Its
    other rows come in two `quarters`, which take turns to refit a probe and to score."""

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

    def fewest_of_a_class(self) -> int:
        parts = (self.labels.positive[part] for pair in self.quarters for part in pair)
        return min(int(np.bincount(part, minlength=2).min()) for part in parts)

    def aurocs(self, scores: Floats, split: int) -> Floats:
        """The mean over the two quarters, whose scores come from different probes."""
        positive = self.labels.positive
        each = [auroc(scores[..., part], positive[part]) for part in self.quarters[split]]
        return np.asarray(np.mean(each, axis=0))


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


class WithErasers(AcrossDomains):
    """The base of a stage that refits probes on erased rows."""

    probe: ProbeSettings
    covariance: CovarianceSettings

    def refitting(self, n_erasers: int) -> Cost:
        """For that many erasers on every domain, in every split."""
        size, reading = self.size, self.size.reading()
        n_fits = 2 * n_erasers * self.probed.protocol.n_splits * count_fits(self.probe)
        seconds = sum(size.fitting(n_rows // 4, n_fits).seconds for n_rows in size.rows)
        return Cost(reading.memory_mb, reading.seconds + seconds)

    def parts(self, at: ProbedLayer, domain: int) -> Parts:
        rows = list(self.probed.domains.values())[domain].rows
        return replace(Parts.of(rows, self.probed.protocol), labels=at.labels[domain])

    def scores(self, rows: Floats, parts: Parts, split: int, frozen: Probes) -> Floats:
        """(2, row): each quarter's under a probe refitted on the other, and the frozen probe's."""
        labels, refitted, seed = parts.labels, np.zeros(len(rows)), self.probed.protocol.seed
        for refit, scored in permutations(parts.quarters[split]):
            seen = rows[refit], labels.positive[refit], labels.groups[refit]
            refitted[scored] = fit_ordinary(*seen, self.probe, seed).score(rows[scored])
        return np.stack([refitted, rows @ frozen.directions])


class Erase(WithErasers, name="erase", version=2):
    """Under the first estimator."""

    families: list[str]

    def cost(self) -> Cost:
        return self.refitting(len(self.families) + 2)

    def write(self, folder: Path) -> None:
        at, domains, by_target = self.probed.at_headline(), range(len(self.families)), []
        with progress_bar("Erasing", len(domains), "target") as bar:
            erasers = [list(self._erasers(at.activations(one), at.labels[one])) for one in domains]
            for target in domains:
                by_target.append(self._damage_to(at, target, erasers))
                bar.update()
        aurocs, intervals, similarities = zip(*by_target, strict=True)
        refit, frozen = np.stack(aurocs, axis=-1)
        damage = Damage(
            refit=refit[:, 2:],
            frozen=frozen[:, 2:],
            unerased_refit=refit[:, 0],
            unerased_frozen=frozen[:, 0],
            shuffled=refit[:, 1],
            loss_interval=np.stack(intervals, axis=1),
            similarities=np.stack(similarities, axis=-1),
        )
        write_fields(folder / DAMAGE_FILE, vars(damage))
        # An eraser removes a direction whichever way it points, so signs are dropped.
        losses = damage.unerased_refit[:, None] - damage.refit
        fits = explain(np.abs(damage.similarities), losses, family_numbers(self.families), at.seed)
        write_json(folder / FACTS_FILE, {"layer": at.layer, "predictors": fits})

    def _erasers(self, rows: Floats, labels: Labels) -> Iterator[Eraser]:
        for split in labels.splits:
            seen = rows[split.fit], labels.positive[split.fit]
            yield fit_eraser(*seen, self.covariance.leading_estimate(*seen))

    def _damage_to(
        self, at: ProbedLayer, target: int, erasers: list[list[Eraser]]
    ) -> tuple[Floats, Floats, Floats]:
        """The AUROCs (2, split, condition), the losses' intervals, and the similarities. The
        conditions are no erasure, the shuffled control, and then each domain's eraser."""
        parts, rows = self.parts(at, target), at.activations(target)
        rng, scores, similarities = np.random.default_rng(at.seed), [], []
        for number, split in enumerate(parts.labels.splits):
            seen, positive = rows[split.fit], parts.labels.positive[split.fit]
            in_split, frozen = [own[number] for own in erasers], at.probes[number]
            cov = self.covariance.leading_estimate(seen, positive)
            control = fit_eraser(seen, rng.permutation(positive), cov)
            conditions = chain([rows], (erase(rows) for erase in (control, *in_split)))
            scores.append([self.scores(one, parts, number, frozen[target]) for one in conditions])
            differences = np.stack([eraser.difference for eraser in in_split])
            similarities.append(similarities_to(target, frozen, differences, cov))
        aurocs = [parts.aurocs(np.array(one), split) for split, one in enumerate(scores)]
        intervals = _loss_intervals(parts, np.array(scores)[:, :, 0], at.seed)
        return np.stack(aurocs).transpose(2, 0, 1), intervals, np.stack(similarities, axis=1)


def _loss_intervals(parts: Parts, scores: Floats, seed: int) -> Floats:
    """From the refitted probes' scores (split, condition, row). Each draw of groups serves
    every split and condition, so that the loss is a paired difference."""
    positive, losses = parts.labels.positive, []
    for weights in group_resampling_blocks(parts.labels.groups, seed):
        aurocs = [
            [weighted_aurocs(one[part], positive[part], weights[part]) for one in in_split]
            for in_split, quarters in zip(scores, parts.quarters, strict=True)
            for part in quarters
        ]
        means = np.mean(aurocs, axis=0)
        losses.append(means[0] - means[2:])
    return np.array([percentile_interval(draws) for draws in np.hstack(losses)])


class MeasureLeak(WithErasers, name="leak", version=2):
    def cost(self) -> Cost:
        return self.refitting(len(SHARES) * len(self.covariance.methods))

    def write(self, folder: Path) -> None:
        at, rows = self.probed.at_headline(), []
        with progress_bar("Measuring leaks", len(at.labels), "domain") as bar:
            for index, name in enumerate(self.probed.domains):
                rows += [{"domain": name} | row for row in self._leak(at, index)]
                bar.update()
        pd.DataFrame(rows).to_parquet(folder / LEAK_FILE, index=False)

    def _leak(self, at: ProbedLayer, domain: int) -> Iterator[dict[str, Any]]:
        """The AUROCs that an eraser leaves in its own domain, by split, rows and estimator."""
        parts, rows = self.parts(at, domain), at.activations(domain)
        positive, settings = parts.labels.positive, self.covariance
        for split, share in product(range(len(parts.quarters)), SHARES):
            seen = _some_fit_rows(parts.labels, split, share, at.seed)
            place = {"split": split, "share": share, "rows": len(seen)}
            estimates = settings.each_estimate(rows[seen], settings.classes(positive[seen]))
            for method, cov in estimates.items():
                if cov is not None:
                    erased = fit_eraser(rows[seen], positive[seen], cov)(rows)
                    scores = self.scores(erased, parts, split, at.probes[split, domain])
                    refit, frozen = parts.aurocs(scores, split)
                    yield place | {
                        "covariance": method,
                        "frozen_auroc": frozen,
                        "refit_auroc": refit,
                    }


def _some_fit_rows(labels: Labels, split: int, share: float, seed: int) -> Integers:
    """That share of each class, group by group. A smaller share is part of a larger one."""
    fit = np.flatnonzero(labels.splits[split].fit)
    places = np.random.default_rng([seed, split]).permutation(labels.groups.max() + 1)
    ordered = fit[np.argsort(places[labels.groups[fit]], kind="stable")]
    classes = (ordered[labels.positive[ordered] == side] for side in (False, True))
    kept = [one[: max(round(share * len(one)), MIN_ROWS_PER_CLASS)] for one in classes]
    return np.sort(np.concatenate(kept))
