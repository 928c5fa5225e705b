"""The transfer study's own stages, from the probes to the regression."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from probegeom.files import read_fields, write_fields, write_json
from probegeom.geometry.probes.regression import N_DRAWS
from probegeom.pipeline.progress import progress_bar
from probegeom.pipeline.stage import Cost, Stage, Unkeyed
from probegeom.pipeline.store import Stored
from probegeom.probing.anatomy import dissect
from probegeom.probing.comparison import Comparison, Target, compare, stack_sources
from probegeom.probing.predictors import PREDICTORS, Predictor, list_predictors
from probegeom.probing.probe_kinds import ProbeSettings
from probegeom.probing.settings import CovarianceSettings
from probegeom.probing.tables import summarise
from probegeom.stages.costs import COPIES
from probegeom.stages.covariance import read_spectrum
from probegeom.stages.probe import AcrossDomains
from probegeom.stages.probe_files import PROBES_FILE, read_vectors
from probegeom.studies.transfer.controls import run_controls
from probegeom.studies.transfer.pooled import pooled_aurocs

COMPARISON_FILE = "comparison.safetensors"
ANATOMY_FILE = "anatomy.safetensors"
CONTROLS_FILE = "controls.safetensors"
POOLED_FILE = "pooled.json"
STATISTICS_FILE = "statistics.json"


class Compare(AcrossDomains, name="compare", version=1):
    covariance: CovarianceSettings
    spectra: Unkeyed[dict[str, Stored]]
    given: Unkeyed[dict[str, Stored]]

    def settings(self) -> dict[str, Any]:
        entries = [[name, one.covariance, one.version] for name, one in PREDICTORS.items()]
        return super().settings() | {"given": list(self.given), "predictors": entries}

    def inputs(self) -> dict[str, Stored]:
        spectra = {f"{name}/covariance": one for name, one in self.spectra.items()}
        return (
            super().inputs() | spectra | {f"{name}/given": one for name, one in self.given.items()}
        )

    def cost(self) -> Cost:
        reading, pairs = self.size.reading(), self.size.pairs(len(list_predictors(self.covariance)))
        return Cost(reading.memory_mb + pairs.memory_mb, reading.seconds + pairs.seconds)

    def write(self, folder: Path) -> None:
        layers, protocol, probes = (
            self.probed.layers,
            self.probed.protocol,
            self.probed.read_probes(),
        )
        targets = {
            name: Target(
                protocol.apply(one.rows),
                one.activations,
                partial(read_spectrum, self.spectra[name]),
            )
            for name, one in self.probed.domains.items()
        }
        given = {
            name: list(read_vectors(stored.file(PROBES_FILE), layers).values())
            for name, stored in self.given.items()
        }
        with progress_bar("Comparing", len(targets), "target") as bar:
            found = compare(
                targets,
                probes,
                layers,
                self.covariance,
                seed=protocol.seed,
                given=given,
                progress=bar.update,
            )
        predictors = [asdict(predictor) for predictor in found.predictors]
        write_fields(folder / COMPARISON_FILE, vars(found) | {"predictors": predictors})
        weights = stack_sources(probes, given.values())[0][found.headline, 0]
        anatomy = dissect(targets.values(), weights, layers[found.headline])
        write_fields(folder / ANATOMY_FILE, vars(anatomy))


def read_comparison(stored: Stored) -> Comparison:
    found = read_fields(stored.file(COMPARISON_FILE))
    found["predictors"] = [Predictor(**one) for one in found["predictors"]]
    return Comparison(**found)


class Regress(Stage, name="regress", version=1):
    families: list[str]
    weak_auroc: float
    seed: int
    compare: Stored
    pairs: Unkeyed[Cost]

    def cost(self) -> Cost:
        # A thousand resamplings of every pair, in a few arrays.
        return Cost(len(self.families) ** 2 * N_DRAWS * 8 * COPIES / 1e6, self.pairs.seconds)

    def write(self, folder: Path) -> None:
        found = read_comparison(self.compare)
        rows = summarise(found, self.families, weak_auroc=self.weak_auroc, seed=self.seed)
        write_json(folder / STATISTICS_FILE, rows)


class PooledProbe(AcrossDomains, name="pooled_probe", version=1):
    """At the headline layer only, which is where the report shows it."""

    probe: ProbeSettings
    max_rows: int

    def cost(self) -> Cost:
        seconds = len(self.size.rows) * self.size.fitting(self.max_rows).seconds
        return Cost(self.size.megabytes(max(self.max_rows, *self.size.rows)), seconds)

    def write(self, folder: Path) -> None:
        at, seed = self.probed.at_headline(), self.probed.protocol.seed
        found = pooled_aurocs(
            at.labels, at.activations, self.probe, max_rows=self.max_rows, seed=seed
        )
        write_json(folder / POOLED_FILE, found.tolist())


class RunControls(AcrossDomains, name="controls", version=1):
    """At the headline layer only, like the pooled probe."""

    probe: ProbeSettings
    has_text: bool

    def cost(self) -> Cost:
        seconds = self.size.fitting(sum(self.size.rows)).seconds
        return Cost(self.size.megabytes(max(self.size.rows)), seconds)

    def write(self, folder: Path) -> None:
        at, protocol = self.probed.at_headline(), self.probed.protocol
        texts = [domain.rows for domain in self.probed.domains.values()] if self.has_text else None
        found = run_controls(at.labels, at.activations, texts, at.probes, self.probe, protocol)
        write_fields(folder / CONTROLS_FILE, vars(found))
