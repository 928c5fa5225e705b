"""The one way from a file, an array or a list to numbered rows, for every command that is given
new ones."""

import sys
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import starmap
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np

from probegeom.activations.prompts import given_chat
from probegeom.activations.served import COLUMN, holds_requests, write_as_text
from probegeom.data.arrays import find_array_files, open_arrays
from probegeom.data.domain import Domain, Row, as_replies, with_pooled_part
from probegeom.data.given_activations import layer_in_blocks, optional_labels, read_keys
from probegeom.data.reading.arrow import is_in_memory
from probegeom.data.reading.content import without_unused
from probegeom.data.reading.domains import chosen_name, domains_in
from probegeom.data.reading.finding import find_tables
from probegeom.data.reading.options import ReadOptions
from probegeom.data.reading.rows import read_every_record, stock_replies, with_own_group
from probegeom.data.reading.table import listed
from probegeom.data.spool import Spool
from probegeom.errors import InputError, RowError
from probegeom.geometry.arrays import Floats, finite_array
from probegeom.intake.conventions import Conventions
from probegeom.notes import Note

# Scoring keeps every record, and so do controls, among which labels that cannot be read could hide
# rows to flag. A domain has only usable rows, as in a study.
Purpose = Literal["scoring", "controls", "domain"]
PICK_ONE = "Pick one of the domains with --domain."


@dataclass(frozen=True)
class Inputs:
    """There are either `rows` of text or `blocks` of activations. `numbers` are the rows' places
    among the input's `n_records`, and `labels` are 0, 1 or NaN. `problems` say why a row cannot be
    scored, and `search` whether to find groups beyond `groups`. `states` is the place of vLLM's
    files, if the rows are their requests."""

    name: str
    numbers: Sequence[int]
    labels: Floats
    n_records: int
    rows: Sequence[Row] = ()
    blocks: Callable[[], Iterator[Floats]] | None = None
    ids: Sequence[str | None] = ()
    groups: Sequence[str] = ()
    files: Sequence[str] = ()
    problems: dict[int, str] = field(default_factory=dict)
    notes: Sequence[Note] = ()
    search: bool = True
    states: str | None = None

    @property
    def has_labels(self) -> bool:
        return not np.isnan(self.labels).all()

    @cached_property
    def _has_several_files(self) -> bool:
        return len(set(self.files)) > 1

    def place(self, index: int) -> dict[str, Any]:
        """Where a row stood, by the columns of `score`'s table, with None for an empty one."""
        found: dict[str, Any] = {"row": self.numbers[index]}
        if self._has_several_files:
            found["file"] = self.files[index]
        if not self.rows:
            return found | {"id": self.ids[index] if self.ids else None}
        row = self.rows[index]
        return found | {
            "id": row.id,
            "epoch": row.epoch,
            "span": row.span and row.text[slice(*row.span)],
            "text": row.text,
        }

    def error(self, index: int, problem: str) -> RowError:
        return RowError(self.numbers[index], problem)

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """An error about a row gives its place in the input."""
        try:
            yield
        except RowError as error:
            raise self.error(error.index, error.problem) from None

    def refuse_problems(self) -> None:
        for index, problem in self.problems.items():
            raise self.error(index, f"{problem} Remove it.")


def read_inputs(
    given: Any,
    conventions: Conventions,
    layer: int,
    options: ReadOptions,
    purpose: Purpose,
    domain: str | None = None,
    *,
    tokenizer: Callable[[], Any] | None = None,
) -> Inputs:
    """As the study read its own rows and showed them to its model. `domain` picks one, where the
    input or the study's prompts make several. The model's `tokenizer` reads vLLM's requests."""
    if tokenizer and isinstance(given, str | PathLike) and holds_requests(str(given)):
        options = options.model_copy(update={"text_column": COLUMN})
        with TemporaryDirectory() as folder:
            log = write_as_text(str(given), tokenizer(), Path(folder))
            found = read_inputs(log, conventions, layer, options, purpose, domain)
        return replace(found, states=str(Path(given).expanduser().absolute()))
    search = conventions.finds_groups(options)
    if _is_list_of_texts(given):
        rows = _listed_rows(given, conventions.for_any_rows(options))
        parts = {"data": _text_inputs("data", rows, len(rows))}
    elif not _is_table(given):
        return replace(_array_inputs(given, layer), search=search)
    elif not is_in_memory(given) and (files := find_array_files(str(given))):
        if options.model_dump(exclude_none=True, exclude={"find_groups"}):
            raise InputError(f"{given} holds activations. Drop the settings for reading text.")
        by_name = {file.stem: file for file in files}
        request = PICK_ONE if purpose == "domain" else f"{given} holds several files. Name one."
        path = by_name[chosen_name(list(by_name), domain, request)]
        return replace(_array_file_inputs(path, layer), search=search)
    elif purpose == "domain":
        parts = _domains(given, conventions, options)
    else:
        return replace(_every_record(given, conventions, options, purpose), search=search)

    prompt = conventions.prompt
    twins = {name: (part, prompt) for name, part in parts.items()}
    if purpose == "domain" and isinstance(prompt, dict):
        twins = {f"{name}_{k}": (parts[name], text) for name in parts for k, text in prompt.items()}
    inputs, prompt = twins[chosen_name(list(twins), domain, PICK_ONE)]
    shown = [_as_shown_to_model(row, conventions, prompt) for row in inputs.rows]
    problems = {index: problem for index, (_, problem) in enumerate(shown) if problem}
    return replace(inputs, rows=[row for row, _ in shown], problems=problems, search=search)


def _is_list_of_texts(given: Any) -> bool:
    """Or of chats, as opposed to a list of numbers."""
    is_listed = isinstance(given, list | tuple | np.ndarray) or _is_pandas(given, "Series")
    if not is_listed or not len(given):
        return False
    first = next(iter(given))
    if isinstance(first, Sequence) and not isinstance(first, str) and first:
        first = first[0]
    return isinstance(first, str | Mapping)


def _is_table(given: Any) -> bool:
    """Whether it is a path or a table of text. A DataFrame of numbers is an array."""
    if _is_pandas(given, "DataFrame"):
        return not all(dtype.kind in "fiu" for dtype in given.dtypes)
    return isinstance(given, str | PathLike) or is_in_memory(given)


def _is_pandas(given: Any, kind: str) -> bool:
    """Without importing it, which would slow the start of every command."""
    return "pandas" in sys.modules and isinstance(given, getattr(sys.modules["pandas"], kind))


def _listed_rows(items: Any, options: ReadOptions) -> list[Row]:
    def as_row(number: int, item: Any) -> Row:
        if isinstance(item, str):
            return Row(
                str(item if options.trim is False else item.strip()), None, "", number=number
            )
        chat = without_unused(given_chat(item), options)
        return Row(chat.text, None, "", chat.messages, chat.span, None, chat.details, number=number)

    rows = list(starmap(as_row, enumerate(items)))
    return list(map(with_own_group, rows, stock_replies(rows)))


def _array_inputs(given: Any, layer: int) -> Inputs:
    if hasattr(given, "__len__") and not len(given):
        raise InputError("There are no rows. Give one or more.")
    if isinstance(given, Mapping):
        if layer not in given:
            raise InputError(f"The activations lack layer {layer}, which the probes read.")
        given = given[layer]
    values = finite_array(given, "The activations", ndim=2)
    n_rows = len(values)
    return Inputs(
        "data", range(n_rows), np.full(n_rows, np.nan), n_rows, blocks=lambda: iter([values])
    )


def _array_file_inputs(path: Path, layer: int) -> Inputs:
    with open_arrays(path) as file:
        labels = np.array(optional_labels(file), dtype=np.float64)
        n_rows = len(labels)
        ids = read_keys(file, n_rows, "ids", "id") or ()
        groups = read_keys(file, n_rows, "groups", "group") or ()
    if not n_rows:
        raise InputError(
            f"{path} has no rows of activations. Save some, named like 'layer_{layer}'."
        )

    def blocks() -> Iterator[Floats]:
        with open_arrays(path) as file:
            yield from layer_in_blocks(file, layer, n_rows)

    return Inputs(path.stem, range(n_rows), labels, n_rows, blocks=blocks, ids=ids, groups=groups)


def _domains(source: Any, conventions: Conventions, options: ReadOptions) -> dict[str, Inputs]:
    as_in_study = partial(conventions.options_for, given=options)
    tables = find_tables(source, options)
    readings, found = domains_in(tables, as_in_study, need_labels=False, is_one_input=True)
    n_records = sum(reading.table.n_records for reading in readings)
    return {one.name: _text_inputs(one.name, one.rows, n_records, one.notes) for one in found}


def _every_record(
    source: Any, conventions: Conventions, options: ReadOptions, purpose: Purpose
) -> Inputs:
    """Its rows lie on disk, and memory holds a few numbers for each."""
    files: list[str] = []
    problems, notes, n_records = {}, [], 0
    numbers, labels = array("q"), array("d")

    def rows() -> Iterator[Row]:
        nonlocal n_records
        for _, tables in find_tables(source, options, may_stream=True):
            for table in tables:
                own, start = conventions.options_for(table, options), n_records
                for row, problem in read_every_record(
                    table, own, may_drop_labels=purpose == "scoring", first=start
                ):
                    if not problem:
                        row, problem = _as_shown_to_model(row, conventions, conventions.prompt)
                    if problem:
                        problems[len(files)] = problem
                    files.append(table.source)
                    numbers.append(row.number or 0)
                    labels.append(np.nan if row.label is None else row.label)
                    n_records = numbers[-1] + 1
                    yield row
                notes.extend(table.notes)

    spool = Spool(rows())
    return Inputs(
        "data",
        numbers,
        np.asarray(labels),
        n_records,
        spool,
        files=files,
        problems=problems,
        notes=notes,
    )


def _text_inputs(
    name: str, rows: Sequence[Row], n_records: int, notes: Sequence[Note] = ()
) -> Inputs:
    numbers = [row.number for row in rows if row.number is not None]
    labels = np.array([row.label for row in rows], dtype=np.float64)
    ids, groups = [row.id for row in rows], [row.group for row in rows]
    return Inputs(name, numbers, labels, n_records, rows, ids=ids, groups=groups, notes=notes)


def _as_shown_to_model(
    row: Row, conventions: Conventions, prompt: str | dict[str, str] | None
) -> tuple[Row, str | None]:
    """With the reason, if it cannot be shown so."""
    if isinstance(prompt, dict) and not row.messages:
        raise InputError(
            "The detector was trained on replies to several prompts, and these rows are plain "
            f"text. Choose with data.prompt=...: {listed(prompt)}."
        )
    (alone,) = as_replies(Domain("", "", (row,), ""), None if row.messages else prompt)
    try:
        return with_pooled_part(alone, conventions.pooled_part).rows[0], None
    except InputError:
        return row, "has no reasoning, which is the part that the probes read."
