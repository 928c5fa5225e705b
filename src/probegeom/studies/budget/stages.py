"""The budget study's stages. Both work at the headline layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from probegeom.files import write_json
from probegeom.geometry.arrays import Floats
from probegeom.pipeline.jobs import progress_bar
from probegeom.pipeline.tasks import Task
from probegeom.studies.budget.few_labels import score_trial, trials
from probegeom.studies.budget.few_rows import r2_by_rows
from probegeom.studies.budget.rehearsal import rehearsals
from probegeom.studies.transfer.protocol import Labels, Protocol
from probegeom.studies.transfer.results import family_numbers, headline_index, stack_field
from probegeom.studies.transfer.settings import CovarianceSettings
from probegeom.studies.transfer.stored import read_split_probes
from probegeom.studies.upstream.stored import DomainInputs

FOUND_FILE = "found.json"


@dataclass(frozen=True)
class ProbedDomains:
    """A study's domains at one layer, with their probes' `weights` (split, domain, feature)."""

    inputs: Sequence[DomainInputs]
    layer: int
    labels: list[Labels]
    weights: Floats

    @classmethod
    def read(
        cls, domains: Mapping[str, DomainInputs], protocol: Protocol, layers: list[int]
    ) -> "ProbedDomains":
        inputs = list(domains.values())
        probes = [read_split_probes(domain["probe"], layers) for domain in inputs]
        at = headline_index(stack_field(probes, "cv_auroc"))
        labels = [protocol.apply(domain.rows) for domain in inputs]
        return cls(inputs, layers[at], labels, stack_field(probes, "weights")[at])

    def activations(self, domain: int) -> Floats:
        return self.inputs[domain].activations(self.layer)[0]


def few_labels_stage(task: Task) -> None:
    settings, seed = task.settings, task.settings["protocol"]["seed"]
    families = family_numbers(settings["families"], 0)
    n_families = len(set(families))
    with task.writing() as folder, progress_bar("Holding out", n_families, "family") as progress:
        probed = _read(task)
        unlabelled = [None, *set(families)] if 0 in settings["labels"] else []
        targets = rehearsals(
            probed.labels,
            probed.activations,
            probed.weights,
            families,
            seed=seed,
            unlabelled=unlabelled,
        )
        found = trials(
            targets,
            families,
            probed.weights,
            settings["labels"],
            n_draws=settings["draws"],
            seed=seed,
            progress=progress.update,
        )
        fewest = min(target.pool.n_rows for target in targets)
        about = {"layer": probed.layer, "fewest_rows": fewest}
        write_json(folder / FOUND_FILE, about | {"trials": list(map(score_trial, found))})


def few_rows_stage(task: Task) -> None:
    with task.writing() as folder:
        probed = _read(task)
        found = r2_by_rows(
            probed.labels,
            probed.activations,
            probed.weights,
            CovarianceSettings(**task.settings["covariance"]),
            seed=task.settings["protocol"]["seed"],
        )
        write_json(folder / FOUND_FILE, found)


def _read(task: Task) -> ProbedDomains:
    domains = {name: DomainInputs(task.inputs, name) for name in task.settings["domains"]}
    protocol = Protocol(**task.settings["protocol"])
    return ProbedDomains.read(domains, protocol, task.settings["layers"])
