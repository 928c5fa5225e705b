"""What every format is read into: named columns, and records that know where they stood."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from probegeom.data.decoding import encodable
from probegeom.notes import Kind, Note, Severity

Record = tuple[int, Sequence[object]]


@dataclass(frozen=True)
class Unreadable:
    """A cell without a usable value. It stops the reading only if its column is used."""

    reason: str


class CellError(ValueError):
    """A fault in one record, to which the caller adds the file and the line."""


@dataclass
class Table:
    """`source` names the file in messages, and `unit` is what the records' numbers count.
    `class_names` has, by column, what the numbers in a Hugging Face `ClassLabel` stand for.
    `blank_records` has the numbers of records between others in which every cell is empty.
    `leaves_out` says whether the file has more, such as titles, comments or other sheets.
    `spellings` are those of the labels of a study for which this table is new."""

    source: str
    unit: str
    format: str
    columns: list[str] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    sheet: str | None = None
    blank_records: set[int] = field(default_factory=set)
    class_names: dict[str, list[str]] = field(default_factory=dict)
    encoding: str | None = None
    leaves_out: bool = False
    spellings: Sequence[tuple[str, int]] = ()

    def with_blank_records(self) -> list[Record]:
        """Every record in the file's order, which is how rows are numbered."""
        blanks = [(number, [None] * len(self.columns)) for number in self.blank_records]
        return sorted([*self.records, *blanks], key=lambda record: record[0])

    @property
    def n_records(self) -> int:
        return len(self.records) + len(self.blank_records)

    def place(self, number: int) -> str:
        return f"{self.source}, {self.unit} {number}"

    def add_note(self, text: str, kind: Kind = "general", severity: Severity = "note") -> None:
        self.notes.append(Note(text, kind, severity))

    def note_records(self, what: str, numbers: Sequence[int]) -> None:
        """Count the records to which `what` applies, if there are any."""
        if numbers:
            first = "first " if len(numbers) > 1 else ""
            self.add_note(f"{what}: {len(numbers):,} ({first}at {self.unit} {numbers[0]}).")


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def as_key(cell: object) -> str:
    """A cell that names something, spelled so that 7, 7.0 and "7,0" are alike."""
    if isinstance(cell, Unreadable):
        raise CellError(cell.reason)
    text = "" if is_blank(cell) else " ".join(unicodedata.normalize("NFC", str(cell)).split())
    whole = re.fullmatch(r"(-?\d+)(?:\.0+|,00?)", text)
    return whole[1] if whole else encodable(text)


def quoted(value: object, width: int = 40) -> str:
    """A value for a message: short, and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= width else text[:width] + "…")


def listed(values: Iterable[object], most: int = 12) -> str:
    shown = [quoted(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def filled_width(cells: Sequence[object]) -> int:
    return next((end for end in range(len(cells), 0, -1) if not is_blank(cells[end - 1])), 0)
