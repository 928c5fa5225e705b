"""The new domain, from a file of text, a file of activations or an array."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probegeom.data.arrays import find_array_files, open_arrays
from probegeom.data.domain import Domain, Row, as_replies, with_pooled_part
from probegeom.data.given_activations import read_contents, read_layers
from probegeom.data.reading.arrow import is_in_memory
from probegeom.data.reading.domains import chosen_name, read_domains
from probegeom.data.reading.options import ReadOptions
from probegeom.detection.source import SourceStudy
from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats, as_array, finite_array
from probegeom.pipeline.adapter.command import make
from probegeom.pipeline.plan import Plan, spelled
from probegeom.stages.domains import add_domain
from probegeom.stages.extract import plan_layers
from probegeom.stages.imports import UNKNOWN


@dataclass(frozen=True)
class NewDomain:
    """`labels` are 0, 1 or NaN. `rows` and `notes` are empty unless the domain came as text."""

    activations: Floats
    labels: Floats
    groups: list[str] | None = None
    rows: tuple[Row, ...] = ()
    notes: tuple[str, ...] = ()

    def relabelled(self, labels: ArrayLike | None) -> "NewDomain":
        if labels is None:
            return self
        try:
            values = as_array(labels).astype(np.float64)
        except (TypeError, ValueError):
            values = np.full(len(self.labels), np.inf)
        if values.shape != self.labels.shape:
            raise InputError(
                f"Expected {len(self.labels)} labels, one a row, but got shape {values.shape}."
            )
        if not np.isin(values[~np.isnan(values)], (0, 1)).all():
            raise InputError("Labels must be 0 and 1, with None or NaN for a row without one.")
        return replace(self, labels=values)


def from_array(study: SourceStudy, given: ArrayLike | Mapping[int, ArrayLike]) -> NewDomain:
    if isinstance(given, Mapping):
        if study.layer not in given:
            raise InputError(f"The activations lack layer {study.layer}, which the probes read.")
        given = given[study.layer]
    activations = finite_array(given, "The activations", ndim=2)
    return NewDomain(activations, np.full(len(activations), np.nan))


def is_rows(target: Any) -> bool:
    """Whether it is a path or a table of text. A DataFrame of numbers is an array."""
    if isinstance(target, pd.DataFrame):
        return not all(dtype.kind in "fiu" for dtype in target.dtypes)
    return isinstance(target, str | PathLike) or is_in_memory(target)


def from_rows(
    study: SourceStudy, path: Any, name: str | None, options: ReadOptions, *, slurm: bool
) -> NewDomain:
    """`name` picks one domain, where the file or the study's prompts make several."""
    request = "Pick one of the domains with --domain."
    if not is_in_memory(path) and (files := find_array_files(str(path))):
        if options != ReadOptions():
            raise InputError(f"{path} holds activations. Drop the settings for reading text.")
        by_name = {file.stem: file for file in files}
        return _from_array_file(study, by_name[chosen_name(list(by_name), name, request)])
    options, notes = _as_in_study(study.config["data"], options)
    found = read_domains(path, options, need_labels=False)
    if study.facts["commit"] == UNKNOWN:
        raise InputError(
            "The study ran on imported activations, so it has no model to read text with. "
            "Give the new domain as activations too."
        )
    prompt = study.config["data"]["prompt"]
    domains = {twin.name: twin for domain in found for twin in as_replies(domain, prompt)}
    domain = domains[chosen_name(list(domains), name, request)]
    domain = with_pooled_part(domain, study.config["data"].get("pooled_part"))
    activations = _extract(study, domain, slurm=slurm)
    return NewDomain(
        activations, _labels(domain), domain.groups, domain.rows, (*notes, *domain.notes)
    )


def _as_in_study(data: dict[str, Any], options: ReadOptions) -> tuple[ReadOptions, list[str]]:
    """Read by default, the same labels could come out inverted, and every AUROC with them."""
    keys, notes = ("positive_label", "negative_label"), []
    # A suite's files share a meaning of their labels only if they all state the same.
    stated = [
        {key: data.get(key) if file.get(key) is None else file[key] for key in keys}
        for file in data.get("files") or [{}]
    ]
    labels = {key: value for key, value in stated[0].items() if value is not None}
    if (
        labels
        and all(one == stated[0] for one in stated)
        and not any(getattr(options, key) is not None for key in keys)
    ):
        options = options.model_copy(update=labels)
        shown = " and ".join(f"data.{key}={spelled(value)}" for key, value in labels.items())
        notes.append(f"Labels are read as in the study, with {shown}.")
    trim = data.get("trim") if options.trim is None else options.trim
    return options.model_copy(update={"trim": trim}), notes


def _extract(study: SourceStudy, domain: Domain, *, slurm: bool) -> Floats:
    """As the study did, at its headline layer, and through the workflow so that it is cached."""
    plan = Plan(study.root)
    # Without labels, so that labelling more rows stores nothing new.
    unlabelled = replace(domain, rows=tuple(replace(row, label=None) for row in domain.rows))
    model, planned = study.model_settings(plan), add_domain(plan, unlabelled)
    stored = plan_layers(plan, model, [study.layer], study.facts["pooling"], planned, 0)
    if not stored.layers[study.layer].is_whole(thorough=True):
        make(plan, list(stored.labelled().values()), slurm=slurm)
    return stored.activations(study.layer)


def _from_array_file(study: SourceStudy, path: Path) -> NewDomain:
    if path.suffix.lower() == ".npy":
        with open_arrays(path) as file:
            return from_array(study, file.floats(file.names[0]))
    contents = read_contents(path, need_labels=False)
    with open_arrays(path) as file:
        # An array that states no layer is taken to be of the right one.
        unnumbered = not file.by_layer() and not file.one_of("layers", "layer")
        for layer, array in read_layers(file, len(contents.labels)):
            if unnumbered or layer == study.layer:
                return NewDomain(array, _labels(contents.as_domain(path)), contents.groups)
    raise InputError(f"{path} has layers {contents.layers}, and the probes read {study.layer}.")


def _labels(domain: Domain) -> Floats:
    return np.array(domain.labels, dtype=np.float64)
