"""From a table's records to numbered rows.

One pass reads every record, and says what is wrong with those that give no usable row. `read_rows`
then skips or refuses those, and `read_every_record` keeps them.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from probegeom.data.chats import Chat
from probegeom.data.domain import Row
from probegeom.data.reading.columns import Roles, choose_columns
from probegeom.data.reading.content import assemble_chat, check_text, read_content, read_span
from probegeom.data.reading.labels import map_labels
from probegeom.data.reading.options import CHAT_NAMES, ReadOptions, simplified
from probegeom.data.reading.table import CellError, Table, Unreadable, as_key, is_blank, listed
from probegeom.errors import InputError

# The label of each spelling.
Labels = dict[str, int | None]
_BESIDE_REPLIES = ("system", "reasoning", "tools")


@dataclass(frozen=True)
class Reading:
    """How a table was read. `parts` holds its rows by domain cell, which is '' without one."""

    table: Table
    roles: Roles
    labels: Labels
    parts: dict[str, list[Row]]


@dataclass(frozen=True)
class _Entry:
    """A record's row, or one side of its pair, with its label as it was spelled. It is unusable if
    it `lacks` its text or its prompt, or if its record has a `fault`."""

    record: int
    row: Row
    spelling: str
    domain: str = ""
    lacks: str | None = None
    fault: str | None = None
    is_trimmed: bool = False

    @property
    def problem(self) -> str | None:
        if self.fault:
            return f"cannot be read: {self.fault}"
        return f"has no {self.lacks}." if self.lacks else None


def read_rows(table: Table, options: ReadOptions, *, need_labels: bool, first: int = 0) -> Reading:
    """For training and predicting: a fault is refused, and a row is skipped if it lacks a part or
    has a third label. `first` is the number of the first row, among those of several tables."""
    roles = choose_columns(table, options, need_labels=need_labels)
    entries = _read_entries(table, roles, options, first)
    if faulty := next((one for one in entries if one.fault), None):
        raise InputError(f"{table.place(faulty.record)}: {faulty.fault}")
    filled = [one for one in entries if one.record not in table.blank_records]
    for part in ("text", "prompt"):
        skipped = [one.record for one in filled if one.lacks == part]
        table.note_records(f"Rows skipped for having no {part}", skipped)
    if not (usable := [one for one in entries if not one.problem]):
        raise InputError(f"{table.source} has no rows with text. Check data.text_column.")
    _note_changes(table, roles, usable)
    labels = _labels(table, roles, options, usable)
    if need_labels and set(labels.values()) == {None}:
        raise InputError(f"{table.source}: no row has a label. Check data.label_column.")
    others = [one for one in usable if one.spelling not in labels]
    shown = listed(dict.fromkeys(one.spelling for one in others), most=3)
    table.note_records(f"Rows left out for another label ({shown})", [one.record for one in others])
    kept = [one for one in usable if one.spelling in labels]
    parts = defaultdict(list)
    for entry, row in zip(kept, _labelled_rows(kept, roles, labels), strict=True):
        parts[entry.domain].append(row)
    return Reading(table, roles, labels, dict(parts))


def read_every_record(
    table: Table, options: ReadOptions, *, may_drop_labels: bool, first: int
) -> list[tuple[Row, str | None]]:
    """For scoring, where nothing may go missing: each row in order, with the reason if it cannot
    be used. Such a row keeps its label, and so counts against recall."""
    roles = choose_columns(table, options, need_labels=False)
    roles.pop("domain", None)
    entries = _read_entries(table, roles, options, first)
    usable = [one for one in entries if not one.problem]
    _note_changes(table, roles, usable)
    try:
        labels = _labels(table, roles, options, usable)
        with suppress(InputError):  # Any word may stand beside no text, as in a line of totals.
            labels = _labels(replace(table, notes=[]), roles, options, entries) | labels
    except InputError as error:
        if not may_drop_labels:
            raise InputError(f"{error} To ignore its labels, set data.label_column=''.") from None
        labels = {}
        table.add_note(f"The labels are not used. {error}", severity="warning")
    rows = _labelled_rows(entries, roles, labels)
    return [(row, entry.problem) for row, entry in zip(rows, entries, strict=True)]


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


def _read_entries(table: Table, roles: Roles, options: ReadOptions, first: int) -> list[_Entry]:
    entries = []
    for number, (record, values) in enumerate(table.with_blank_records(), first):
        cells = _Cells(table, roles, record, values, number)
        is_pair = "true" in roles and not all(map(is_blank, values))
        sides = ("true", "false") if is_pair else ("text",)
        try:
            entries += [cells.entry(side, trim=options.trim is not False) for side in sides]
        except CellError as error:
            entries += [cells.unusable(side, fault=str(error)) for side in sides]
    if not (names := _class_names(table, roles)):
        return entries
    by_number = {"-1": ""} | {str(number): name for number, name in enumerate(names)}
    return [replace(one, spelling=by_number.get(one.spelling, one.spelling)) for one in entries]


@dataclass(frozen=True)
class _Cells:
    """One record's cells. `number` is that of its rows, and a side is the role of a text."""

    table: Table
    roles: Roles
    record: int
    values: Sequence[object]
    number: int

    def entry(self, side: str, *, trim: bool) -> _Entry:
        domain = as_key(self._cell("domain"))
        # Several columns are an unordered set: 9 beside 10 is the group of 10 beside 9.
        keys = filter(None, map(as_key, self._cells("group")))
        group = "/".join(sorted(keys, key=lambda key: (len(key), key)))
        names = (simplified(self.table.columns[index]) for index in self.roles.get(side, ()))
        content = read_content(self._cell(side), expects_chat=any(n in CHAT_NAMES for n in names))
        text = content if isinstance(content, str) else content.text
        prompts = self._cells("prompt")
        if not text.strip():
            return self.unusable(side, lacks="text")
        if prompts and isinstance(content, str) and all(map(is_blank, prompts)):
            return self.unusable(side, lacks="prompt")
        if "domain" in self.roles and not domain:
            raise CellError("the domain is blank. Fill it in, or set data.domain_column=''.")
        span = read_span(self._cell("span"), text)
        row = Row(text, None, group, span=span, id=self._key("id") or None, number=self.number)
        if is_trimmed := trim and isinstance(content, str) and text != text.strip():
            row, content = _trimmed(row), text.strip()
        if isinstance(content, Chat) or self.roles.keys() & {"prompt", *_BESIDE_REPLIES}:
            chat = assemble_chat(content, prompts, *map(self._cell, _BESIDE_REPLIES))
            row = replace(row, messages=chat.messages, details=chat.details)
        whole = row.details or "".join(content for _, content in row.messages) or row.text
        check_text(self.table.place(self.record), whole)
        spelling = as_key(self._cell("label")) if side == "text" else side
        return _Entry(self.record, row, spelling, domain, is_trimmed=is_trimmed)

    def unusable(self, side: str, *, lacks: str | None = None, fault: str | None = None) -> _Entry:
        """With as much as helps to know the row again."""
        text = self._cell("text")
        shown = text.encode(errors="replace").decode().strip() if isinstance(text, str) else ""
        row = Row(shown, None, "", id=self._key("id") or None, number=self.number)
        spelling = self._key("label") if side == "text" else side
        return _Entry(self.record, row, spelling, lacks=lacks, fault=fault)

    def _cells(self, role: str) -> list[object]:
        return [self.values[index] for index in self.roles.get(role, ())]

    def _cell(self, role: str) -> object:
        return self.values[self.roles[role][0]] if role in self.roles else None

    def _key(self, role: str) -> str:
        return "" if isinstance(cell := self._cell(role), Unreadable) else as_key(cell)


def _trimmed(row: Row) -> Row:
    text = row.text.strip()
    if row.span is None:
        return replace(row, text=text)
    start, end = (bound - row.text.index(text) for bound in row.span)
    return replace(row, text=text, span=(max(start, 0), min(end, len(text))))


def _note_changes(table: Table, roles: Roles, usable: list[_Entry]) -> None:
    trimmed = [one.record for one in usable if one.is_trimmed]
    table.note_records("Texts trimmed of outer spaces", trimmed)
    if "group" in roles:
        ungrouped = sorted({one.record for one in usable if not one.row.group})
        table.note_records("Rows with a blank group, grouped by their text", ungrouped)
    if len(plain := [one.record for one in usable if not one.row.messages]) < len(usable):
        table.note_records("Rows read as plain text, among chats", plain)


def _class_names(table: Table, roles: Roles) -> list[str]:
    return table.class_names.get(table.columns[roles["label"][0]], []) if "label" in roles else []


def _labels(table: Table, roles: Roles, options: ReadOptions, entries: list[_Entry]) -> Labels:
    spellings = [(one.record, one.spelling) for one in entries]
    return map_labels(table, spellings, options, _class_names(table, roles))


def _labelled_rows(entries: list[_Entry], roles: Roles, labels: Labels) -> list[Row]:
    """A pair without a group is one, under its first usable side."""
    pairs: dict[int | None, str] = {}
    rows = []
    for entry in entries:
        row, group = entry.row, entry.row.group
        if "true" in roles and not group and not entry.problem:
            group = pairs.setdefault(row.number, row.conversation if row.messages else row.text)
        rows.append(replace(row, label=labels.get(entry.spelling), group=group))
    return with_own_groups(rows)
