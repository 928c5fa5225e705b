"""Each way of predicting AUROC from a few labels, scored on families that it never saw."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from probegeom.files import write_json
from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.few_labels import rivals
from probegeom.geometry.few_labels.calibration import Predicted, with_interval
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS, Pool
from probegeom.geometry.few_labels.posterior import estimate_aurocs
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.scores import auroc
from probegeom.pipeline.plan import Cost
from probegeom.pipeline.progress import progress_bar
from probegeom.probing.labelling import Labelling, first_labels
from probegeom.probing.protocol import family_numbers
from probegeom.probing.rehearsal import (
    TESTING,
    Method,
    Rehearsal,
    calibrate_intervals,
    calibrate_lines,
    generator,
    rehearsals,
    without_labels,
)
from probegeom.stages.costs import FLOPS
from probegeom.stages.probe import AcrossDomains

SHIPPED, CHOSEN, STATED = "probegeom", "probegeom_chosen", "probegeom_stated"
DIRECT = "direct_auroc"
FOUND_FILE = "found.json"
Trial = tuple[Rehearsal, int, str, Predicted]


class WithFewLabels(AcrossDomains):
    """The base of a stage that labels each domain's rows, `draws` times for each of `labels`."""

    families: list[str]
    labels: list[int]
    draws: int
    labelling: Labelling


class FewLabels(WithFewLabels, name="few_labels", version=5):
    def cost(self) -> Cost:
        """Every pool's kernel stays in memory, and serves again for each held-out family."""
        size, reading = self.size, self.size.reading()
        pools = sum(min(n_rows // 2, MAX_POOL_ROWS) ** 2 for n_rows in size.rows)
        entries = self.probed.protocol.n_splits * pools
        per_entry = (len(set(self.families)) + self.draws) * (10 * len(size.rows) + 500)
        held = size.megabytes(max(2 * MAX_POOL_ROWS, *size.rows)) + entries * 16 / 1e6
        return Cost(
            reading.memory_mb + held + self.draws * max(self.labels) / 20,
            reading.seconds + entries * per_entry * len(self.labels) / FLOPS,
        )

    def write(self, folder: Path) -> None:
        at, seed = self.probed.at_headline(), self.probed.protocol.seed
        families = family_numbers(self.families)
        unlabelled = [None, *set(families)] if 0 in self.labels else []
        rehearse = partial(rehearsals, at, families, unlabelled=unlabelled)
        domains = targets = rehearse()
        if self.labelling.positive_share:
            targets = rehearse(labelling=self.labelling)
        about = {"layer": at.layer, "fewest_rows": min(target.pool.n_rows for target in targets)}
        with progress_bar("Holding out", len(set(families)), "family") as bar:
            options: dict[str, Any] = {"n_draws": self.draws, "seed": seed, "progress": bar.update}
            compared = rival_methods(at.probes), self.labels, self.labelling
            found = trials(domains, targets, families, *compared, **options)
            write_json(folder / FOUND_FILE, about | {"trials": list(map(score_trial, found))})


def rival_methods(probes: Probes) -> dict[str, Method]:
    """`probes` are those of the training halves, by split and domain."""
    cosines = [[split.cosines_to(own) for own in range(len(split))] for split in probes]

    def cosine(target: Rehearsal, *_: object) -> Floats:
        """To the target's own probe, which took all its training labels, whatever the budget."""
        return np.nan_to_num(cosines[target.split][target.domain][None, target.sources])

    return {
        DIRECT: measured_directly,
        "mahalanobis": lambda target, *labels: rivals.mahalanobis_cosines(target.pool, *labels),
        "ssme": lambda target, *labels: rivals.ssme(target.pool, *labels),
        "summa": lambda target, *_: rivals.summa(target.pool),
        "cosine": cosine,
        "constant": lambda target, *_: np.zeros((1, len(target.sources))),
    }


def measured_directly(target: Rehearsal, picked: Integers, positive: Flags) -> Floats:
    if not picked.size:
        return np.full((1, len(target.sources)), 0.5)
    return np.asarray(np.nan_to_num(auroc(target.pool.scores[:, picked], positive).T, nan=0.5))


def trials(
    domains: Sequence[Rehearsal],
    targets: Sequence[Rehearsal],
    families: Integers,
    others: Mapping[str, Method],
    budgets: Sequence[int],
    labelling: Labelling,
    *,
    n_draws: int,
    seed: int,
    progress: Callable[[], object] = lambda: None,
) -> Iterator[Trial]:
    """For each target, budget and method, the predictions by draw and source.

    `targets` are the `domains` as the `labelling` thins them. `predict` knows nothing of that, and
    calibrates on the domains as they are. The `others` are calibrated under the labelling.
    """
    for family in np.unique(families):
        unseen: dict[str, Any] = {"seed": seed, "held_out": family}
        factors = calibrate_intervals(domains, families, [*filter(None, budgets)], **unseen)
        lines = calibrate_lines(
            targets, families, [*others.values()], budgets, labelling=labelling, **unseen
        )
        if 0 in budgets:
            lines |= calibrate_lines(domains, families, [without_labels], [0], **unseen)
        for whole in (one for one in targets if families[one.domain] == family):
            target = whole.without(families)
            order, given = labelling.draw(
                target.positive, n_draws, generator(target, seed, TESTING)
            )
            ours = {SHIPPED: (order, None)}
            if not labelling.by_class:
                ours[CHOSEN] = chosen_rows(target.pool, order, max(budgets)), None
            stated = {STATED: (order, labelling.positive_share)} if labelling.positive_share else {}
            for budget in budgets:
                for name, (rows, share) in {**ours, **stated}.items():
                    labels = first_labels(rows, given, budget)
                    if budget:
                        estimate = estimate_aurocs(target.pool, *labels, share)
                        yield target, budget, name, with_interval(estimate, factors[budget])
                    else:
                        ranked = lines[without_labels, 0].apply(without_labels(target, *labels))
                        yield target, budget, name, Predicted.around(ranked.auroc)
                for name, method in others.items():
                    values = method(target, *first_labels(order, given, budget))
                    yield target, budget, name, lines[method, budget].apply(values)
        progress()


def score_trial(trial: Trial) -> dict[str, Any]:
    """Means over draws and sources. `regret` is the AUROC lost by taking the top-ranked probe."""
    target, budget, method, predicted = trial
    measured, widths = target.measured, predicted.high - predicted.low
    covered = (predicted.low <= measured) & (measured <= predicted.high)
    covered = np.where(np.isnan(widths), np.nan, covered)
    top = predicted.auroc == predicted.auroc.max(axis=1, keepdims=True)
    among_ties = top / top.sum(axis=1, keepdims=True)
    return {
        "labels": budget,
        "method": method,
        "split": target.split,
        "target": target.domain,
        "mae_held_out": float(np.abs(predicted.auroc - measured).mean()),
        "coverage": float(covered.mean()),
        "top_coverage": float((among_ties * covered).sum(axis=1).mean()),
        "width": float(widths.mean()),
        "regret": float(measured.max() - (among_ties @ measured).mean()),
    }


def chosen_rows(pool: Pool, order: Integers, count: int) -> Integers:
    """Choosing is deterministic, so each draw chooses from another half of the rows."""
    candidates = np.argsort(order, axis=1) < max(pool.n_rows // 2, count)
    return pool.rows_to_label(count, candidates, np.zeros(pool.n_rows, dtype=bool))
