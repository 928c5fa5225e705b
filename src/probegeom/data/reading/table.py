"""What every format is read into: named columns, and records that know where they stood."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median_low

from probegeom.data.reading.options import ReadOptions, count_known, simplified
from probegeom.errors import InputError

Record = tuple[int, Sequence[object]]
HEADER_WITHIN = 100


@dataclass(frozen=True)
class Unreadable:
    """A cell without a usable value. It stops the reading only if its column is used."""

    reason: str


class CellError(ValueError):
    """A fault in one record, to which the caller adds the file and the line."""


@dataclass
class Table:
    """`source` names the file in messages, and `unit` is what the records' numbers count."""

    source: str
    unit: str
    format: str
    columns: list[str] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sheet: str | None = None

    def place(self, number: int) -> str:
        return f"{self.source}, {self.unit} {number}"

    def note(self, what: str, numbers: Sequence[int]) -> None:
        """Count the records to which `what` applies, if there are any."""
        if numbers:
            first = "first " if len(numbers) > 1 else ""
            self.notes.append(f"{what}: {len(numbers):,} ({first}at {self.unit} {numbers[0]}).")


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
    return whole[1] if whole else text


def quoted(value: object, width: int = 40) -> str:
    """A value for a message: short, and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= width else text[:width] + "…")


def listed(values: Iterable[object], most: int = 12) -> str:
    shown = [quoted(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def filled_width(cells: Sequence[object]) -> int:
    return next((end for end in range(len(cells), 0, -1) if not is_blank(cells[end - 1])), 0)


def find_header(rows: Sequence[Record], options: ReadOptions) -> int:
    """The header's index among rows that are not empty. Titles may stand above it."""
    top = [cells for _, cells in rows[:HEADER_WITHIN]]
    known = [count_known(cells, options) for cells in top]
    for index, count in enumerate(known):
        if count >= 2:
            return index
    widths = [filled_width(cells) for cells in top]
    usual = median_low(widths)
    for index, width in enumerate(widths):
        if width >= usual and (known[index] or width > 1):
            return index
    return 0


def fill_table(table: Table, rows: Sequence[Record], options: ReadOptions) -> Table:
    """Put the header and the records below it into `table`."""
    rows = [row for row in rows if filled_width(row[1])]
    if not rows:
        return table
    start = find_header(rows, options)
    header = rows[start][1]
    table.columns = ["" if is_blank(cell) else str(cell).strip() for cell in header]
    width, named = len(header), filled_width(header)
    names = [simplified(name) for name in table.columns[:named]]
    repeated, comments, short = [], [], []
    for number, cells in rows[start + 1 :]:
        if len(cells) >= named and all(
            is_blank(cell) if not name else simplified(cell) == name
            for cell, name in zip(cells, names, strict=False)
        ):
            repeated.append(number)
        elif len(cells) == 1 < named and str(cells[0]).startswith("#"):
            comments.append(number)
        elif filled_width(cells) > width:
            raise InputError(
                f"{table.place(number)}: more cells than the header's {width}, ending in "
                f"{quoted(cells[filled_width(cells) - 1])}. Put quotes around text that holds "
                "the separator, or set data.separator=..."
            )
        else:
            if len(cells) < named:
                short.append(number)
            table.records.append((number, [*cells[:width], *[None] * (width - len(cells))]))
    table.note("Rows skipped above the header", [number for number, _ in rows[:start]])
    table.note("Repeats of the header skipped", repeated)
    table.note("Comment lines skipped", comments)
    table.note("Rows with fewer cells than the header, the rest read as blank", short)
    return table
