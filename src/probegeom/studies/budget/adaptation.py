"""The AUROC of the probe that a few labels buy, by adapting, by picking and by training afresh."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from probegeom.errors import InputError
from probegeom.files import write_json
from probegeom.geometry.arrays import Flags, Integers
from probegeom.geometry.few_labels.adaptation import Adaptation, SourceDomains, Sources
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS, Pool
from probegeom.geometry.few_labels.posterior import estimate_aurocs, estimate_without_labels
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.scores import standardised
from probegeom.pipeline.plan import Cost
from probegeom.pipeline.progress import progress_bar
from probegeom.probing.fitting import fit_one
from probegeom.probing.labelling import first_labels
from probegeom.probing.rehearsal import TESTING, Target, generator
from probegeom.probing.settings import ProbeSettings
from probegeom.studies.budget.few_labels import FOUND_FILE, WithFewLabels, chosen_rows

SECONDS_PER_ADAPTATION = 0.05


class Adapt(WithFewLabels, name="adaptation", version=3):
    probe: ProbeSettings

    def cost(self) -> Cost:
        size, reading = self.size, self.size.reading()
        n_fits = 2 * len(size.rows) * self.draws * self.probed.protocol.n_splits * len(self.labels)
        seconds = n_fits * SECONDS_PER_ADAPTATION + size.fitting(max(self.labels), n_fits).seconds
        held = size.megabytes(2 * MAX_POOL_ROWS) + self.draws * size.megabytes(max(self.labels))
        return Cost(reading.memory_mb + held, reading.seconds + seconds)

    def write(self, folder: Path) -> None:
        at = self.probed.at_headline()
        found: list[dict[str, Any]] = []
        with progress_bar("Adapting", len(at.probes) * len(self.families), "target") as bar:
            for split, probes in enumerate(at.probes):
                sources = at.sources(split, probes)
                for target in at.targets(split, labelling=self.labelling):
                    found += self._trials(target, sources)
                    bar.update()
        write_json(folder / FOUND_FILE, found)

    def _trials(self, target: Target, domains: SourceDomains) -> Iterator[dict[str, Any]]:
        """Means over draws, which all methods share: `auroc` with the labels as drawn, and
        `auroc_chosen` with the rows of `predict --next`. The target's family teaches nothing."""
        others = np.array(self.families) != self.families[target.domain]
        rng = generator(target, self.probed.protocol.seed, TESTING)
        measured, pool = target.aurocs(domains.probes), Pool.of(target.rows, domains.probes[others])
        sources = domains.among(others)
        adaptation = Adaptation.of(target.rows, sources)
        order, given = self.labelling.draw(target.positive, self.draws, rng)
        # An order by class would tell the chooser where the rare rows are.
        blind = rng.permuted(order, axis=1) if self.labelling.by_class else order
        chosen = chosen_rows(pool, blind, max(self.labels))
        methods: dict[str, Callable[[Integers, Flags], Any]] = {
            "adapted": lambda *labels: target.aurocs(adaptation.probes(*labels)),
            "picked": lambda *labels: measured[others][_top_ranked(target, sources, pool, *labels)],
            "scratch": lambda *labels: [*map(partial(self._from_scratch, target), *labels)],
            "own": lambda *_: measured[target.domain],
        }
        for budget, (name, method) in product(self.labels, methods.items()):
            drawn, listed = (
                float(np.mean(method(*first_labels(rows, given, budget))))
                for rows in (order, chosen)
            )
            place = {"split": target.split, "target": target.domain}
            yield {
                "labels": budget,
                "method": name,
                **place,
                "auroc": drawn,
                "auroc_chosen": listed,
            }

    def _from_scratch(self, target: Target, picked: Integers, positive: Flags) -> float:
        """Chance, where the labels are too few for this kind of probe or all of one class."""
        if len(set(positive)) < 2:
            return 0.5
        try:
            fitted = fit_one(
                target.rows[picked], positive, picked, self.probe, self.probed.protocol.seed
            )
        except InputError:
            return 0.5
        return float(target.aurocs(Probes.stack([fitted]))[0])


def _top_ranked(
    target: Target, sources: Sources, pool: Pool, picked: Integers, positive: Flags
) -> Integers:
    """The source that `predict` would put first, in each draw."""
    if picked.size:
        return np.asarray(estimate_aurocs(pool, picked, positive).value.argmax(axis=1))
    general = sources.general @ standardised(target.rows.T)
    return np.asarray(estimate_without_labels(pool, general).argmax(axis=1))
