"""The new domain, from a file of text, a file of activations or an array."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probegeom.data.arrays import find_array_files, open_arrays
from probegeom.data.domain import Domain, Row, as_replies, with_pooled_part
from probegeom.data.given_activations import layer_in_blocks, optional_labels, read_keys
from probegeom.data.reading.arrow import is_in_memory
from probegeom.data.reading.domains import chosen_name, domains_in
from probegeom.data.reading.finding import find_tables
from probegeom.data.reading.options import ReadOptions
from probegeom.detection.fingerprints import Fingerprints, of_activations, of_rows
from probegeom.detection.source import SourceStudy
from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats, Integers, as_array, as_numbers, finite_array
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS
from probegeom.geometry.outliers import ordinary_rows
from probegeom.notes import Note, with_severity
from probegeom.pipeline.adapter.command import Slurm, make
from probegeom.pipeline.plan import Plan
from probegeom.stages.domains import add_domain
from probegeom.stages.extract import plan_layers
from probegeom.stages.imports import UNKNOWN

PICK_ONE = "Pick one of the domains with --domain."
MIN_ROWS = 4
MAX_LABELS_OF_ONE_CLASS = 64


@dataclass(frozen=True)
class NewDomain:
    """`labels` are 0, 1 or NaN. `rows` and `notes` are empty unless the domain came as text.

    `n_records` counts the rows of its file, with those that were skipped. `search` says whether
    to find groups beyond those that the rows have.
    """

    activations: Floats
    labels: Floats
    groups: list[str] | None = None
    ids: Sequence[str | None] = ()
    rows: tuple[Row, ...] = ()
    notes: tuple[Note, ...] = ()
    n_records: int = 0
    search: bool = True

    @property
    def numbers(self) -> list[int]:
        """Each row's place in its file, as `score` counts it."""
        own = [row.number for row in self.rows if row.number is not None]
        return own or list(range(len(self.labels)))

    def among(self, places: Integers) -> "NewDomain":
        def picked(by_row: Sequence[Any] | None) -> list[Any]:
            return [by_row[place] for place in places] if by_row else []

        return replace(
            self,
            activations=self.activations[places],
            labels=self.labels[places],
            groups=picked(self.groups),
            ids=picked(self.ids),
            rows=tuple(picked(self.rows)),
        )

    @cached_property
    def is_ordinary(self) -> Flags:
        return ordinary_rows(self.activations, self.labels == 1)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return of_rows(self.rows) if self.rows else of_activations(self.activations)

    @property
    def group_numbers(self) -> Integers:
        return as_numbers(self.groups or self.fingerprints.tolist())

    def check(self, width: int, layer: int) -> None:
        n_rows, own = self.activations.shape
        if own != width:
            raise InputError(
                f"The new domain has {own} features, and the probes {width}. Give activations of "
                f"the study's model, at layer {layer}."
            )
        if n_rows < MIN_ROWS:
            raise InputError(f"The new domain has {n_rows} rows. Give at least {MIN_ROWS}.")

    def pooled_rows(self, *, keep_rare: bool = False) -> Integers:
        """Those that a kernel has room for: the labelled ones first, then a sample of the rest.
        With `keep_rare`, neither class is crowded out of its half of the room. No huge row is
        among them."""
        shuffled = np.random.default_rng(0).permutation(len(self.labels))
        shuffled = shuffled[self.is_ordinary[shuffled]]
        if keep_rare:
            halves = [
                shuffled[self.labels[shuffled] == one][: MAX_POOL_ROWS // 2] for one in (0, 1)
            ]
            shuffled = shuffled[
                np.argsort(~np.isin(shuffled, np.concatenate(halves)), kind="stable")
            ]
        labelled_first = shuffled[np.argsort(np.isnan(self.labels[shuffled]), kind="stable")]
        known = self.labels[~np.isnan(self.labels) & self.is_ordinary]
        if len(set(known)) == 1 and len(known) < len(shuffled):
            # Only the other rows hold the other class, and must not be crowded out.
            labelled_first = np.delete(labelled_first, np.s_[MAX_LABELS_OF_ONE_CLASS : len(known)])
        return np.sort(labelled_first[:MAX_POOL_ROWS])

    def relabelled(self, labels: ArrayLike | None) -> "NewDomain":
        if labels is None:
            return self
        try:
            values = as_array(labels).astype(np.float64)
        except (TypeError, ValueError):
            values = np.full(len(self.labels), np.inf)
        if values.shape == (self.n_records,) and len(set(self.numbers)) == len(self.labels):
            values = values[self.numbers]
        if values.shape != self.labels.shape:
            raise InputError(
                f"Expected {len(self.labels)} labels, one a row, but got shape {values.shape}."
            )
        if not np.isin(values[~np.isnan(values)], (0, 1)).all():
            raise InputError("Labels must be 0 and 1, with None or NaN for a row without one.")
        notes = tuple(note for note in self.notes if note.kind != "unlabelled")
        return replace(self, labels=values, notes=notes)


def open_new_domain(
    study: SourceStudy, target: Any, name: str | None, options: ReadOptions, *, slurm: Slurm
) -> NewDomain:
    """`name` picks one domain, where the file or the study's prompts make several."""
    new = _opened(study, target, name, options.model_copy(update={"find_groups": None}), slurm)
    return replace(new, search=study.conventions.finds_groups(options))


def doubts_among(notes: Iterable[Note]) -> list[str]:
    """The notes on reading that should change a decision."""
    return with_severity(notes, "warning")


def _opened(
    study: SourceStudy, target: Any, name: str | None, options: ReadOptions, slurm: Slurm
) -> NewDomain:
    if rows := study.conventions.listed_rows(target, options):
        return _from_text(study, [Domain("data", "data", tuple(rows), "")], name, slurm=slurm)
    if not is_table(target):
        return _from_array(study, target)
    if not is_in_memory(target) and (files := find_array_files(str(target))):
        if options != ReadOptions():
            raise InputError(f"{target} holds activations. Drop the settings for reading text.")
        by_name = {file.stem: file for file in files}
        return _from_array_file(study, by_name[chosen_name(list(by_name), name, PICK_ONE)])
    as_in_study = partial(study.conventions.options_for, given=options)
    tables = find_tables(target, options)
    readings, found = domains_in(tables, as_in_study, need_labels=False, is_one_input=True)
    n_records = sum(reading.table.n_records for reading in readings)
    return replace(_from_text(study, found, name, slurm=slurm), n_records=n_records)


def is_table(target: Any) -> bool:
    """Whether it is a path or a table of text. A DataFrame of numbers is an array."""
    if isinstance(target, pd.DataFrame):
        return not all(dtype.kind in "fiu" for dtype in target.dtypes)
    return isinstance(target, str | PathLike) or is_in_memory(target)


def array_of_layer(given: ArrayLike | Mapping[int, ArrayLike], layer: int) -> Floats:
    if isinstance(given, Mapping):
        if layer not in given:
            raise InputError(f"The activations lack layer {layer}, which the probes read.")
        given = given[layer]
    return finite_array(given, "The activations", ndim=2)


def _from_array(study: SourceStudy, given: ArrayLike | Mapping[int, ArrayLike]) -> NewDomain:
    activations = array_of_layer(given, study.layer)
    return NewDomain(activations, np.full(len(activations), np.nan))


def _from_text(
    study: SourceStudy, found: list[Domain], name: str | None, *, slurm: Slurm
) -> NewDomain:
    if study.facts["commit"] == UNKNOWN:
        raise InputError(
            "The study ran on imported activations, so it has no model to read text with. "
            "Give the new domain as activations too."
        )
    prompt = study.conventions.prompt
    domains = {twin.name: twin for domain in found for twin in as_replies(domain, prompt)}
    domain = domains[chosen_name(list(domains), name, PICK_ONE)]
    domain = with_pooled_part(domain, study.conventions.pooled_part)
    labels = np.array(domain.labels, dtype=np.float64)
    activations, ids = _extract(study, domain, slurm=slurm), [row.id for row in domain.rows]
    return NewDomain(activations, labels, domain.groups, ids, domain.rows, domain.notes)


def _extract(study: SourceStudy, domain: Domain, *, slurm: Slurm) -> Floats:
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
    with open_arrays(path) as file:
        labels = np.array(optional_labels(file), dtype=np.float64)
        activations = np.concatenate(list(layer_in_blocks(file, study.layer, len(labels))))
        groups = read_keys(file, len(labels), "groups", "group")
        return NewDomain(
            activations, labels, groups, read_keys(file, len(labels), "ids", "id") or ()
        )
