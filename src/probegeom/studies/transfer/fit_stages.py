"""The stages that train probes. They are apart from the others as scikit-learn is slow to load."""

from probegeom.files import Arrays, write_json
from probegeom.pipeline.tasks import Task
from probegeom.studies.probe_files import PROBES_FILE, write_probes
from probegeom.studies.transfer.pooled import pooled_aurocs
from probegeom.studies.transfer.probing import fit_one, fit_splits
from probegeom.studies.transfer.protocol import Protocol
from probegeom.studies.transfer.results import headline_index, stack_field
from probegeom.studies.transfer.settings import ProbeChoice
from probegeom.studies.transfer.stored import (
    POOLED_FILE,
    read_split_probes,
    split_probe_arrays,
)
from probegeom.studies.upstream.stored import DomainInputs


def probe_stage(task: Task) -> None:
    """A probe for each layer and split, and one on all rows for use elsewhere."""
    settings = ProbeChoice(probe=task.settings["probe"]).probe
    protocol = Protocol(**task.settings["protocol"])
    domain = DomainInputs(task.inputs)
    labels = protocol.apply(domain.rows)
    with task.writing() as folder:
        on_all_rows = {}
        per_split: Arrays = {}
        for layer in task.settings["layers"]:
            rows, computed = domain.activations(layer)
            per_split |= split_probe_arrays(layer, fit_splits(rows, labels, settings, protocol))
            on_all_rows[layer] = fit_one(
                rows, labels.positive, labels.groups, settings, protocol.seed
            )
        write_probes(folder / PROBES_FILE, on_all_rows, task.settings | computed, per_split)


def pooled_stage(task: Task) -> None:
    """At the headline layer only, which is where the report shows it."""
    protocol, layers = Protocol(**task.settings["protocol"]), task.settings["layers"]
    domains = [DomainInputs(task.inputs, name) for name in task.settings["domains"]]
    with task.writing() as folder:
        probes = [read_split_probes(domain["probe"], layers) for domain in domains]
        layer = layers[headline_index(stack_field(probes, "cv_auroc"))]
        aurocs = pooled_aurocs(
            [protocol.apply(domain.rows) for domain in domains],
            lambda index: domains[index].activations(layer)[0],
            ProbeChoice(probe=task.settings["probe"]).probe,
            max_rows=task.settings["max_rows"],
            seed=protocol.seed,
        )
        write_json(folder / POOLED_FILE, aurocs.tolist())
