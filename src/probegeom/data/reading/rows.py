"""From a table's records to the rows of its domains."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from probegeom.data.domain import Row
from probegeom.data.reading import limits
from probegeom.data.reading.columns import choose_columns
from probegeom.data.reading.content import read_content, read_span
from probegeom.data.reading.labels import map_labels
from probegeom.data.reading.options import CHAT_NAMES, ReadOptions, simplified
from probegeom.data.reading.table import CellError, Table, as_key
from probegeom.errors import InputError

_TEXTLESS = "Rows skipped for having no text"
_TRIMMED = "Texts trimmed of outer spaces"
_GROUPLESS = "Rows with a blank group, grouped by their text"
# The numbers of the records that each note counts.
_Tally = dict[str, list[int]]


@dataclass(frozen=True)
class Reading:
    """How a table was read. `parts` holds its rows by domain cell, which is '' without one."""

    table: Table
    roles: dict[str, int]
    labels: dict[str, int | None]
    parts: dict[str, list[Row]]


@dataclass(frozen=True)
class _Entry:
    number: int
    domain: str
    spelling: str
    row: Row


def read_rows(table: Table, options: ReadOptions, *, need_labels: bool) -> Reading:
    if not table.records:
        raise InputError(f"{table.source} has no rows. It needs a header and rows below it.")
    roles = choose_columns(table, options, need_labels=need_labels)
    entries: list[_Entry] = []
    tally: _Tally = {note: [] for note in (_TEXTLESS, _TRIMMED, _GROUPLESS)}
    for number, cells in table.records:
        try:
            named = {role: cells[index] for role, index in roles.items()}
            entries.extend(_entries(table, roles, number, named, tally))
        except CellError as error:
            raise InputError(f"{table.place(number)}: {error}") from None
    if not entries:
        raise InputError(f"{table.source} has no rows with text. Check data.text_column.")
    for note, numbers in tally.items():
        table.note(note, numbers)
    labels = map_labels(table, [(e.number, e.spelling) for e in entries], options.positive_label)
    if need_labels and set(labels.values()) == {None}:
        raise InputError(f"{table.source}: every label is blank. Check data.label_column.")
    parts = defaultdict(list)
    for entry, group in zip(entries, _groups([entry.row for entry in entries]), strict=True):
        parts[entry.domain].append(replace(entry.row, label=labels[entry.spelling], group=group))
    return Reading(table, roles, labels, dict(parts))


def _entries(
    table: Table, roles: dict[str, int], number: int, cells: dict[str, object], tally: _Tally
) -> Iterator[_Entry]:
    """One row of a record, or the two of a pair, with its label still as it was spelled."""
    paired = "true" in roles
    group, domain = as_key(cells.get("group")), as_key(cells.get("domain"))
    for role in ("true", "false") if paired else ("text",):
        is_chat = simplified(table.columns[roles[role]]) in CHAT_NAMES
        text, messages = read_content(cells[role], is_chat=is_chat)
        length = sum(len(content) for _, content in messages) or len(text)
        limits.check_row_length(table.place(number), length)
        if not text.strip():
            tally[_TEXTLESS].append(number)
            continue
        if "domain" in roles and not domain:
            raise CellError("the domain is blank. Fill it in, or set data.domain_column=''.")
        row = Row(text, None, "", messages, read_span(cells.get("span"), text))
        if not messages and text != text.strip():
            row = _trimmed(row)
            tally[_TRIMMED].append(number)
        if "group" in roles and not group:
            tally[_GROUPLESS].append(number)
        if paired and not group:
            group = _conversation(row) if messages else row.text
        spelling = role if paired else as_key(cells.get("label"))
        yield _Entry(number, domain, spelling, replace(row, group=group))


def _trimmed(row: Row) -> Row:
    text = row.text.strip()
    if row.span is None:
        return replace(row, text=text)
    cut = len(row.text) - len(row.text.lstrip())
    return replace(
        row, text=text, span=(max(row.span[0] - cut, 0), min(row.span[1] - cut, len(text)))
    )


def _groups(rows: Sequence[Row]) -> list[str]:
    """A stock reply such as "Yes." would otherwise tie unrelated chats into one huge group."""
    chats = defaultdict(set)
    for row in rows:
        chats[row.text].add(row.messages)
    return [
        row.group or (_conversation(row) if row.messages and len(chats[row.text]) > 1 else row.text)
        for row in rows
    ]


def _conversation(row: Row) -> str:
    return json.dumps(row.messages, ensure_ascii=False)
