"""The budget study's stages, all at the headline layer."""

from functools import partial
from pathlib import Path
from typing import Any

from probegeom.files import write_json
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS
from probegeom.pipeline.plan import Cost
from probegeom.pipeline.progress import progress_bar
from probegeom.probing.labelling import Labelling
from probegeom.probing.protocol import family_numbers
from probegeom.probing.rehearsal import rehearsals
from probegeom.probing.settings import EstimatorSettings, ProbeSettings
from probegeom.stages.costs import FLOPS
from probegeom.stages.probe import AcrossDomains
from probegeom.studies.budget.adaptation import adaptation_trials
from probegeom.studies.budget.few_labels import rival_methods, score_trial, trials
from probegeom.studies.budget.few_rows import r2_by_rows

FOUND_FILE = "found.json"
SECONDS_PER_ADAPTATION = 0.05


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


class Adapt(WithFewLabels, name="adaptation", version=3):
    probe: ProbeSettings

    def cost(self) -> Cost:
        size, reading = self.size, self.size.reading()
        n_fits = 2 * len(size.rows) * self.draws * self.probed.protocol.n_splits * len(self.labels)
        seconds = n_fits * SECONDS_PER_ADAPTATION + size.fitting(max(self.labels), n_fits).seconds
        held = size.megabytes(2 * MAX_POOL_ROWS) + self.draws * size.megabytes(max(self.labels))
        return Cost(reading.memory_mb + held, reading.seconds + seconds)

    def write(self, folder: Path) -> None:
        at, families = self.probed.at_headline(), family_numbers(self.families)
        tried = self.labels, self.probe, self.labelling
        found: list[dict[str, Any]] = []
        with progress_bar("Adapting", len(at.probes) * len(families), "target") as bar:
            for split, probes in enumerate(at.probes):
                sources = at.sources(split, probes)
                for target in at.targets(split, labelling=self.labelling):
                    others = families != families[target.domain]
                    found += adaptation_trials(
                        target, sources, others, *tried, n_draws=self.draws, seed=at.seed
                    )
                    bar.update()
        write_json(folder / FOUND_FILE, found)


class FewRows(AcrossDomains, name="few_rows", version=2):
    covariance: EstimatorSettings

    def cost(self) -> Cost:
        return self.size.reading()

    def write(self, folder: Path) -> None:
        at, seed = self.probed.at_headline(), self.probed.protocol.seed
        found = r2_by_rows(at.labels, at.activations, at.probes, self.covariance, seed=seed)
        write_json(folder / FOUND_FILE, found)
