"""The stages from covariances to the regression."""

from functools import partial
from itertools import product
from typing import get_args

from probegeom.files import write_json
from probegeom.geometry.names import Scope
from probegeom.geometry.sample import decompose
from probegeom.pipeline.jobs import progress_bar
from probegeom.pipeline.tasks import Task
from probegeom.studies.transfer.comparing import Target, compare, dissect
from probegeom.studies.transfer.protocol import Protocol
from probegeom.studies.transfer.results import stack_field
from probegeom.studies.transfer.settings import CovarianceSettings
from probegeom.studies.transfer.statistics import summarise
from probegeom.studies.transfer.stored import (
    STATISTICS_FILE,
    read_comparison,
    read_spectrum,
    read_split_probes,
    write_comparison,
    write_spectrum,
)
from probegeom.studies.upstream.stored import DomainInputs


def covariance_stage(task: Task) -> None:
    """One decomposition for each layer, split and scope serves every estimator."""
    domain = DomainInputs(task.inputs)
    labels = Protocol(**task.settings["protocol"]).apply(domain.rows)
    with task.writing() as folder:
        for layer in task.settings["layers"]:
            rows, _ = domain.activations(layer)
            for split, scope in product(range(len(labels.splits)), get_args(Scope)):
                sample = decompose(*labels.fit_rows(rows, split, scope))
                write_spectrum(folder, (layer, split, scope), sample)


def compare_stage(task: Task) -> None:
    protocol, layers = Protocol(**task.settings["protocol"]), task.settings["layers"]
    settings = CovarianceSettings(**task.settings["covariance"])
    domains = {name: DomainInputs(task.inputs, name) for name in task.settings["domains"]}
    with task.writing() as folder, progress_bar("Comparing", len(domains), "target") as progress:
        targets = {name: _target(domain, protocol) for name, domain in domains.items()}
        probes = [read_split_probes(domain["probe"], layers) for domain in domains.values()]
        found = compare(
            targets, probes, layers, settings, seed=protocol.seed, progress=progress.update
        )
        weights = stack_field(probes, "weights")[found.headline, 0]
        write_comparison(folder, found, dissect(targets.values(), weights, layers[found.headline]))


def regress_stage(task: Task) -> None:
    with task.writing() as folder:
        rows = summarise(read_comparison(task.inputs["compare"]), **task.settings)
        write_json(folder / STATISTICS_FILE, rows)


def _target(domain: DomainInputs, protocol: Protocol) -> Target:
    return Target(
        labels=protocol.apply(domain.rows),
        activations=lambda layer: domain.activations(layer)[0],
        spectrum=partial(read_spectrum, domain["covariance"]),
    )
