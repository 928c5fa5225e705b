"""From a table's records to the rows of its domains."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from probegeom.data.chats import Chat
from probegeom.data.domain import Row
from probegeom.data.reading import limits
from probegeom.data.reading.columns import Roles, choose_columns
from probegeom.data.reading.content import assemble_chat, read_content, read_span
from probegeom.data.reading.labels import map_labels
from probegeom.data.reading.options import CHAT_NAMES, ReadOptions, simplified
from probegeom.data.reading.table import (
    CellError,
    Record,
    Table,
    Unreadable,
    as_key,
    is_blank,
    listed,
)
from probegeom.errors import InputError

_TEXTLESS = "Rows skipped for having no text"
_PROMPTLESS = "Rows skipped for having no prompt"
_PLAIN = "Rows read as plain text, among chats"
_TRIMMED = "Texts trimmed of outer spaces"
_GROUPLESS = "Rows with a blank group, grouped by their text"
# The numbers of the records that each note counts.
_Tally = dict[str, list[int]]


@dataclass(frozen=True)
class Reading:
    """How a table was read. `parts` holds its rows by domain cell, which is '' without one."""

    table: Table
    roles: Roles
    labels: dict[str, int | None]
    parts: dict[str, list[Row]]


@dataclass(frozen=True)
class _Entry:
    number: int
    domain: str
    spelling: str
    row: Row


def read_rows(table: Table, options: ReadOptions, *, need_labels: bool, first: int = 0) -> Reading:
    """`first` is the number of the table's first row, among those of several tables."""
    if not table.records:
        raise InputError(f"{table.source} has no rows. It needs a header and rows below it.")
    roles = choose_columns(table, options, need_labels=need_labels)
    entries: list[_Entry] = []
    tally: _Tally = {note: [] for note in (_TEXTLESS, _PROMPTLESS, _TRIMMED, _GROUPLESS)}
    for record in table.records:
        try:
            entries.extend(_entries(table, roles, options, record, tally))
        except CellError as error:
            raise InputError(f"{table.place(record[0])}: {error}") from None
    if not entries:
        raise InputError(f"{table.source} has no rows with text. Check data.text_column.")
    for note, numbers in tally.items():
        table.note(note, numbers)
    if any(entry.row.messages for entry in entries):
        table.note(_PLAIN, [entry.number for entry in entries if not entry.row.messages])
    entries, labels = _labelled(table, roles, options, entries)
    if need_labels and set(labels.values()) == {None}:
        raise InputError(f"{table.source}: no row has a label. Check data.label_column.")
    parts = defaultdict(list)
    for entry, row in zip(entries, _rows(entries, labels, table.row_numbers(first)), strict=True):
        parts[entry.domain].append(row)
    return Reading(table, roles, labels, dict(parts))


def read_every_record(
    table: Table, options: ReadOptions, *, may_drop_labels: bool, first: int
) -> Iterator[tuple[Row, str | None]]:
    """For scoring, where nothing may go missing: each row in order, with the reason if it cannot
    be used. Such a row keeps its label, and so counts against recall."""
    if not table.records:
        raise InputError(f"{table.source} has no rows. It needs a header and rows below it.")
    roles = choose_columns(table, options, need_labels=False)
    roles.pop("domain", None)
    blanks: list[Record] = [(number, [None] * len(table.columns)) for number in table.blank_records]
    found = [
        pair
        for record in sorted(table.records + blanks, key=lambda one: one[0])
        for pair in _entries_or_problem(table, roles, options, record)
    ]
    entries = _with_class_names(table, roles, [entry for entry, _ in found])
    usable = [entry for entry, (_, problem) in zip(entries, found, strict=True) if not problem]
    try:
        labels = _label_of_spellings(table, roles, options, usable)
        # Any word may stand beside no text, as in a line of totals.
        with suppress(InputError):
            if len(usable) < len(entries):
                labels = (
                    _label_of_spellings(replace(table, notes=[]), roles, options, entries) | labels
                )
    except InputError as error:
        if not may_drop_labels:
            raise InputError(f"{error} To ignore its labels, set data.label_column=''.") from None
        labels = {}
        table.add_note(f"The labels are not used. {error}", severity="warning")
    rows = _rows(entries, labels, table.row_numbers(first))
    return zip(rows, (problem for _, problem in found), strict=True)


def _rows(
    entries: list[_Entry], labels: dict[str, int | None], numbers: dict[int, int]
) -> list[Row]:
    return with_own_groups(
        [replace(e.row, label=labels.get(e.spelling), number=numbers[e.number]) for e in entries]
    )


def _entries_or_problem(
    table: Table, roles: Roles, options: ReadOptions, record: Record
) -> list[tuple[_Entry, str | None]]:
    tally: _Tally = defaultdict(list)
    try:
        found: list[tuple[_Entry, str | None]] = [
            (one, None) for one in _entries(table, roles, options, record, tally)
        ]
        problem = (
            "has no text." if tally[_TEXTLESS] else "has no prompt." * bool(tally[_PROMPTLESS])
        )
    except CellError as error:
        found, problem = [], f"cannot be read: {error}"
    if problem:
        cells = {role: record[1][indices[0]] for role, indices in roles.items()}
        text = cells.get("text")
        shown = text.encode(errors="replace").decode().strip() if isinstance(text, str) else ""
        row, read = (
            Row(shown, None, "", id=_id(cells.get("id"))),
            [one.spelling for one, _ in found],
        )
        unread: list[str] = [
            role for role in ("true", "false") if role in roles and role not in read
        ]
        if all(map(is_blank, record[1])) or not unread:
            unread = [_id(cells.get("label")) or ""]
        found += [(_Entry(record[0], "", spelling, row), problem) for spelling in unread]
    return found


def _class_names(table: Table, roles: Roles) -> list[str]:
    return table.class_names.get(table.columns[roles["label"][0]], []) if "label" in roles else []


def _with_class_names(table: Table, roles: Roles, entries: list[_Entry]) -> list[_Entry]:
    if not (names := _class_names(table, roles)):
        return entries
    by_number = {"-1": ""} | {str(number): name for number, name in enumerate(names)}
    return [replace(e, spelling=by_number.get(e.spelling, e.spelling)) for e in entries]


def _label_of_spellings(
    table: Table, roles: Roles, options: ReadOptions, entries: list[_Entry]
) -> dict[str, int | None]:
    spellings = [(entry.number, entry.spelling) for entry in entries]
    return map_labels(table, spellings, options, _class_names(table, roles))


def _labelled(
    table: Table, roles: Roles, options: ReadOptions, entries: list[_Entry]
) -> tuple[list[_Entry], dict[str, int | None]]:
    """The entries of the two chosen classes or of none, and the label for each spelling."""
    entries = _with_class_names(table, roles, entries)
    labels = _label_of_spellings(table, roles, options, entries)
    others = [entry for entry in entries if entry.spelling not in labels]
    shown = listed(dict.fromkeys(entry.spelling for entry in others), most=3)
    table.note(f"Rows left out for another label ({shown})", [entry.number for entry in others])
    return [entry for entry in entries if entry.spelling in labels], labels


def _entries(
    table: Table, roles: Roles, options: ReadOptions, record: Record, tally: _Tally
) -> Iterator[_Entry]:
    """One row of a record, or the two of a pair, with its label still as it was spelled."""
    number, values = record
    cells = {role: values[indices[0]] for role, indices in roles.items()}
    paired, domain = "true" in roles, as_key(cells.get("domain"))
    # Several columns are an unordered set: 9 beside 10 is the group of 10 beside 9.
    keys = [as_key(values[index]) for index in roles.get("group", ())]
    group = "/".join(sorted(filter(None, keys), key=lambda key: (len(key), key)))
    prompts = [values[index] for index in roles.get("prompt", ())]
    for role in ("true", "false") if paired else ("text",):
        expects_chat = simplified(table.columns[roles[role][0]]) in CHAT_NAMES
        content = read_content(cells[role], expects_chat=expects_chat)
        text = content if isinstance(content, str) else content.text
        if not text.strip():
            tally[_TEXTLESS].append(number)
            continue
        if prompts and isinstance(content, str) and all(map(is_blank, prompts)):
            tally[_PROMPTLESS].append(number)
            continue
        if "domain" in roles and not domain:
            raise CellError("the domain is blank. Fill it in, or set data.domain_column=''.")
        row = Row(text, None, "", span=read_span(cells.get("span"), text), id=_id(cells.get("id")))
        if isinstance(content, str) and text != text.strip() and options.trim is not False:
            row = _trimmed(row)
            tally[_TRIMMED].append(number)
        if isinstance(content, Chat) or roles.keys() & {"prompt", "system", "reasoning", "tools"}:
            chat = assemble_chat(
                content if isinstance(content, Chat) else row.text,
                prompts,
                *map(cells.get, ("system", "reasoning", "tools")),
            )
            row = replace(row, messages=chat.messages, details=chat.details)
        seen = row.details or "".join(content for _, content in row.messages) or row.text
        limits.check_row_length(table.place(number), len(seen))
        if re.search("[\ud800-\udfff]", seen):
            raise CellError("the text holds half of a character (a lone surrogate). Correct it.")
        if "group" in roles and not group:
            tally[_GROUPLESS].append(number)
        if paired and not group:
            group = row.conversation if row.messages else row.text
        spelling = role if paired else as_key(cells.get("label"))
        yield _Entry(number, domain, spelling, replace(row, group=group))


def _id(cell: object) -> str | None:
    return None if isinstance(cell, Unreadable) else as_key(cell) or None


def _trimmed(row: Row) -> Row:
    text = row.text.strip()
    if row.span is None:
        return replace(row, text=text)
    cut = len(row.text) - len(row.text.lstrip())
    return replace(
        row, text=text, span=(max(row.span[0] - cut, 0), min(row.span[1] - cut, len(text)))
    )


def with_own_groups(rows: Sequence[Row]) -> list[Row]:
    """A row without a group is its own, under its text. A stock reply such as "Yes." goes under
    its conversation, since it would otherwise tie unrelated chats into one huge group."""
    chats = defaultdict(set)
    for row in rows:
        chats[row.text].add(row.messages)
    keys = (
        row.group or (row.conversation if row.messages and len(chats[row.text]) > 1 else row.text)
        for row in rows
    )
    return [replace(row, group=key) for row, key in zip(rows, keys, strict=True)]
