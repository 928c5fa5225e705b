"""The rows that a detector is given: text, which its model reads, or activations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from probegeom.data.arrays import find_array_files, open_arrays
from probegeom.data.domain import Domain, Row, as_replies, with_pooled_part
from probegeom.data.given_activations import layer_in_blocks, optional_labels, read_keys
from probegeom.data.reading.arrow import is_in_memory
from probegeom.data.reading.finding import find_tables
from probegeom.data.reading.options import ReadOptions
from probegeom.data.reading.rows import read_every_record
from probegeom.data.reading.table import listed
from probegeom.detection.detector_file import Description
from probegeom.detection.new_domain import array_of_layer, doubts_among, is_table
from probegeom.errors import InputError, RowError
from probegeom.geometry.arrays import Floats
from probegeom.notes import Note


@dataclass(frozen=True)
class Inputs:
    """There are either `rows` of text or `blocks` of activations. `labels` are 0, 1 or NaN.
    `columns` say where each row stood, and `problems` why a row cannot be scored. Activations
    may have `groups`, and `search` says whether to find further ones."""

    labels: Floats
    columns: dict[str, Sequence[Any]]
    groups: Sequence[str] | None = None
    rows: Sequence[Row] = ()
    blocks: Callable[[], Iterator[Floats]] | None = None
    problems: dict[int, str] = field(default_factory=dict)
    notes: Sequence[Note] = ()
    search: bool = True

    def error(self, index: int, problem: str) -> RowError:
        return RowError(self.columns["row"][index], problem)

    @property
    def has_labels(self) -> bool:
        return not np.isnan(self.labels).all()

    @property
    def doubts(self) -> list[str]:
        return doubts_among(self.notes)


def read_inputs(
    given: Any, about: Description, options: dict[str, Any], *, are_controls: bool = False
) -> Inputs:
    """`options` are the `data.` settings for reading, and `prompt` in place of the detector's.
    Labels that cannot be read are left out, but among controls they could hide rows to flag."""
    prompt = about.prompt
    if "prompt" in options:  # A prompt's text, or its name in the study.
        named, word = prompt if isinstance(prompt, dict) else {}, options["prompt"]
        if isinstance(word, list | dict):
            raise InputError("data.prompt is one text here. Quote it if it holds brackets.")
        prompt = None if word in (None, "") else named.get(str(word), str(word))
    reading = ReadOptions.checked({key: options[key] for key in options.keys() - {"prompt"}})
    if rows := about.listed_rows(given, reading):
        inputs = Inputs(np.full(len(rows), np.nan), {"row": range(len(rows))}, rows=rows)
    elif not is_table(given):
        if hasattr(given, "__len__") and not len(given):
            raise InputError("There are no rows. Give one or more.")
        array = array_of_layer(given, about.layer)
        inputs = Inputs(
            np.full(len(array), np.nan), {"row": range(len(array))}, blocks=lambda: iter([array])
        )
    elif not is_in_memory(given) and (files := find_array_files(str(given))):
        if (for_text := options.keys() - {"find_groups"}) or len(files) > 1:
            fix = "Drop the settings for reading text" if for_text else "Name one of its files"
            raise InputError(f"{given} holds activations. {fix}.")
        inputs = _from_array_file(files[0], about.layer)
    else:
        inputs = _from_tables(given, about, reading, may_drop_labels=not are_controls)
    return replace(_as_shown_to_model(inputs, about, prompt), search=about.finds_groups(reading))


def _from_array_file(path: Path, layer: int) -> Inputs:
    def blocks() -> Iterator[Floats]:
        with open_arrays(path) as file:
            yield from layer_in_blocks(file, layer, len(labels))

    with open_arrays(path) as file:
        labels = np.array(optional_labels(file), dtype=np.float64)
        keys = partial(read_keys, file, len(labels))
        ids, groups = keys("ids", "id"), keys("groups", "group")
    if not len(labels):
        raise InputError(
            f"{path} has no rows of activations. Save some, named like 'layer_{layer}'."
        )
    columns: dict[str, Sequence[Any]] = {"row": range(len(labels))}
    return Inputs(labels, columns | ({"id": ids} if ids else {}), groups, blocks=blocks)


def _from_tables(
    source: Any, about: Description, options: ReadOptions, *, may_drop_labels: bool
) -> Inputs:
    rows: list[Row] = []
    files, problems, notes, first = [], {}, [], 0
    for _, tables in find_tables(source, options):
        for table in tables:
            own = about.options_for(table, options)
            for row, problem in read_every_record(
                table, own, may_drop_labels=may_drop_labels, first=first
            ):
                if problem:
                    problems[len(rows)] = problem
                rows.append(row)
                files.append(table.source)
            first += table.n_records
            notes += table.notes
    columns: dict[str, Sequence[Any]] = {"row": [row.number for row in rows]}
    columns |= {"file": files} if files[0] != files[-1] else {}
    columns |= {"id": [row.id for row in rows]} if any(row.id for row in rows) else {}
    spans = [row.span and row.text[slice(*row.span)] for row in rows]
    columns |= {"span": spans} if any(spans) else {}
    labels = np.array([row.label for row in rows], dtype=np.float64)
    return Inputs(labels, columns, None, rows, None, problems, list(dict.fromkeys(notes)))


def _as_shown_to_model(inputs: Inputs, about: Description, prompt: Any) -> Inputs:
    rows, problems = list(inputs.rows), dict(inputs.problems)
    for index, row in enumerate(rows):
        if index in problems:
            continue
        if isinstance(prompt, dict) and not row.messages:
            raise InputError(
                "The detector was trained on replies to several prompts, and these rows are plain "
                f"text. Choose with data.prompt=...: {listed(prompt)}."
            )
        (domain,) = as_replies(Domain("", "", (row,), ""), None if row.messages else prompt)
        try:
            (rows[index],) = with_pooled_part(domain, about.pooled_part).rows
        except InputError:
            problems[index] = "has no reasoning, which is the part that the detector reads."
    return replace(inputs, rows=rows, problems=problems)
