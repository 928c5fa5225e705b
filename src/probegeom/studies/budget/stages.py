"""The budget study's stages. Both work at the headline layer."""

from pathlib import Path

from probegeom.files import write_json
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS
from probegeom.pipeline.progress import progress_bar
from probegeom.pipeline.stage import Cost
from probegeom.probing.protocol import family_numbers
from probegeom.probing.rehearsal import rehearsals
from probegeom.probing.settings import EstimatorSettings
from probegeom.stages.costs import FLOPS
from probegeom.stages.probe import AcrossDomains
from probegeom.studies.budget.few_labels import score_trial, trials
from probegeom.studies.budget.few_rows import r2_by_rows

FOUND_FILE = "found.json"


class FewLabels(AcrossDomains, name="few_labels", version=3):
    families: list[str]
    labels: list[int]
    draws: int

    def cost(self) -> Cost:
        """Every pool's kernel stays in memory, and serves again for each held-out family."""
        size, reading = self.size, self.size.reading()
        pools = sum(min(n_rows // 2, MAX_POOL_ROWS) ** 2 for n_rows in size.rows)
        entries = self.probed.protocol.n_splits * pools
        per_entry = (len(set(self.families)) + self.draws) * (10 * len(size.rows) + 500)
        held = size.megabytes(max(2 * MAX_POOL_ROWS, *size.rows)) + entries * 8 / 1e6
        return Cost(
            reading.memory_mb + held + self.draws * max(self.labels) / 20,
            reading.seconds + entries * per_entry * len(self.labels) / FLOPS,
        )

    def write(self, folder: Path) -> None:
        at, seed = self.probed.at_headline(), self.probed.protocol.seed
        families = family_numbers(self.families)
        unlabelled = [None, *set(families)] if 0 in self.labels else []
        targets = rehearsals(
            at.labels, at.activations, at.weights, families, seed=seed, unlabelled=unlabelled
        )
        about = {"layer": at.layer, "fewest_rows": min(target.pool.n_rows for target in targets)}
        with progress_bar("Holding out", len(set(families)), "family") as bar:
            found = trials(
                targets,
                families,
                at.weights,
                self.labels,
                n_draws=self.draws,
                seed=seed,
                progress=bar.update,
            )
            write_json(folder / FOUND_FILE, about | {"trials": list(map(score_trial, found))})


class FewRows(AcrossDomains, name="few_rows", version=1):
    covariance: EstimatorSettings

    def cost(self) -> Cost:
        return self.size.reading()

    def write(self, folder: Path) -> None:
        at, seed = self.probed.at_headline(), self.probed.protocol.seed
        found = r2_by_rows(at.labels, at.activations, at.weights, self.covariance, seed=seed)
        write_json(folder / FOUND_FILE, found)
