"""The stages from covariances to the regression."""

from functools import partial
from itertools import product
from typing import get_args

from probegeom.files import write_json
from probegeom.geometry.covariance.estimators import Scope
from probegeom.geometry.covariance.sample import decompose
from probegeom.geometry.probes.linear import Probe
from probegeom.pipeline.jobs import progress_bar
from probegeom.pipeline.tasks import Task
from probegeom.studies.probe_files import PROBES_FILE, read_vectors
from probegeom.studies.transfer.comparing import Target, compare, dissect
from probegeom.studies.transfer.protocol import Protocol
from probegeom.studies.transfer.results import stack_sources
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
        given = {name: _given(task, name) for name in task.settings["given"]}
        found = compare(
            targets,
            probes,
            layers,
            settings,
            seed=protocol.seed,
            given=given,
            progress=progress.update,
        )
        weights = stack_sources(probes, given.values())[0][found.headline, 0]
        write_comparison(folder, found, dissect(targets.values(), weights, layers[found.headline]))


def regress_stage(task: Task) -> None:
    with task.writing() as folder:
        rows = summarise(read_comparison(task.inputs["compare"]), **task.settings)
        write_json(folder / STATISTICS_FILE, rows)


def _given(task: Task, name: str) -> list[Probe]:
    path = task.inputs[f"{name}/given"].file(PROBES_FILE)
    return list(read_vectors(path, task.settings["layers"]).values())


def _target(domain: DomainInputs, protocol: Protocol) -> Target:
    return Target(
        labels=protocol.apply(domain.rows),
        activations=lambda layer: domain.activations(layer)[0],
        spectrum=partial(read_spectrum, domain["covariance"]),
    )
