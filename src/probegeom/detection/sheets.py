"""The sheet on which a person labels rows, out to a spreadsheet and back.

A spreadsheet may sort the rows, round long ids and recode the text. So each row carries a `key`,
a short word that none of this changes and that stands for the row's content.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from probegeom.data.chats import REASONING, spelled_calls
from probegeom.data.domain import Row
from probegeom.data.reading.formats import read_bytes, read_tables
from probegeom.data.reading.labels import label_as_in
from probegeom.data.reading.options import ReadOptions, simplified
from probegeom.data.reading.table import CellError, Table, as_key, is_blank, listed, quoted
from probegeom.detection.new_domain import NewDomain
from probegeom.errors import InputError, without_control_codes
from probegeom.files import write_whole
from probegeom.pipeline.reporting.cells import inert

OWN_COLUMNS = ("row", "id", "label", "text", "conversation", "key")
# What identifies a row, in order of trust. A sheet made elsewhere may have only the later ones.
IDENTIFIERS = ("key", "id", "row")
Spellings = Sequence[tuple[str, int]]


@dataclass(frozen=True)
class Sheet:
    """By row of the new domain, its label if it has one, and the cells that the user filled in."""

    labels: dict[int, float]
    cells: dict[int, dict[str, object]]


def sheet_path(labels: object) -> Path | None:
    return Path(labels).expanduser() if isinstance(labels, str | PathLike) else None


def with_labels(
    new: NewDomain, labels: Any, spellings: Spellings
) -> tuple[NewDomain, Sheet | None]:
    """An array replaces the file's own labels, and a sheet those of the rows that it labels."""
    if not (path := sheet_path(labels)):
        return new.relabelled(labels), None
    sheet, merged = read_sheet(path, new, spellings), new.labels.copy()
    merged[list(sheet.labels)] = list(sheet.labels.values())
    return new.relabelled(merged), sheet


def write_sheet(path: Path, new: NewDomain, rows: Sequence[int], earlier: Sheet | None) -> None:
    """The rows of an `earlier` sheet come first, so that one sheet always holds all labels."""
    filled, keys = earlier.cells if earlier else {}, _keys(new)
    records = []
    for row in dict.fromkeys([*filled, *rows]):
        record: dict[str, object] = {"row": row} | ({"id": new.ids[row]} if any(new.ids) else {})
        record |= {"label": None} | ({"text": _marked(new.rows[row])} if new.rows else {})
        if any(one.messages for one in new.rows):
            record["conversation"] = _transcript(new.rows[row])
        records.append(record | {"key": keys[row]} | filled.get(row, {}))
    table = pd.DataFrame(
        records, columns=None if records else ["row", "label", "key"], dtype=object
    )
    table = table.map(lambda x: inert(without_control_codes(x)) if isinstance(x, str) else x)
    content = io.BytesIO()
    if path.suffix.lower() == ".xlsx":
        table.to_excel(content, index=False)
    else:
        # Without the byte-order mark, Excel would not take the file for UTF-8.
        separator = "\t" if path.suffix.lower() == ".tsv" else ","
        table.to_csv(content, sep=separator, index=False, encoding="utf-8-sig")
    write_whole(path, content.getvalue())


def check_sheet_path(path: Path, labels: Path | None) -> None:
    """Labels are a person's work, and only those that are carried over may be overwritten."""
    if path.suffix.lower() not in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"A sheet is .csv, .tsv or .xlsx, and {path} is not. Rename it.")
    if not path.exists():
        return
    # A workbook can hold more than its first sheet's cells, which are all that is carried over.
    if labels and labels.exists() and path.samefile(labels) and path.suffix.lower() != ".xlsx":
        return
    table = _read_table(path)
    written = [simplified(name) in {*OWN_COLUMNS} - {"label"} for name in table.columns]
    is_untouched = all(
        ours or is_blank(cell)
        for _, cells in table.records
        for ours, cell in zip(written, cells, strict=True)
    )
    if "key" not in _columns(table) or not is_untouched:
        raise InputError(
            f"{path} exists, and writing the sheet would lose what it holds. Name another file, "
            f"and keep any labels with --labels {path}."
        )


def read_sheet(path: Path, new: NewDomain, spellings: Spellings) -> Sheet:
    table = _read_table(path)
    columns = _columns(table)
    identifier = next((one for one in IDENTIFIERS if one in columns), None)
    if identifier is None or "label" not in columns:
        raise InputError(
            f"{path} needs the column 'label' and one of {listed(IDENTIFIERS)}, and has "
            f"{listed(table.columns)}. Start from a sheet that `predict --sheet` writes."
        )
    names = {"key": _keys(new), "id": new.ids, "row": map(str, range(len(new.labels)))}
    places: dict[str | None, list[int]] = {}
    for row, name in enumerate(names[identifier]):
        places.setdefault(name, []).append(row)
    added = {
        index: name or f"column {index + 1}"
        for index, name in enumerate(table.columns)
        if simplified(name) not in OWN_COLUMNS
        and any(not is_blank(c[index]) for _, c in table.records)
    }
    labels: dict[int, float] = {}
    cells_of: dict[int, dict[str, object]] = {}
    for number, cells in table.records:
        try:
            own = {
                name: as_key(cells[columns[name]])
                for name in (*IDENTIFIERS, "label")
                if name in columns
            }
            row, label = _find_row(own, identifier, places), label_as_in(own["label"], spellings)
            if label is not None and labels.setdefault(row, label) != label:
                raise CellError(f"row {row} is labelled both ways. Keep one.")
        except CellError as error:
            raise InputError(f"{table.place(number)}: {error}") from None
        if label is not None or row not in cells_of:
            cells_of[row] = {"label": own["label"]} | {added[i]: cells[i] for i in added}
    if not labels:
        raise InputError(f"{path} has no labels yet. Fill in its column 'label', and save it.")
    return Sheet(labels, cells_of)


def _find_row(names: dict[str, str], identifier: str, places: dict[str | None, list[int]]) -> int:
    name = names[identifier]
    rows = places.get(name) or places.get(name.removeprefix("'"))
    if not rows:
        raise CellError(
            f"no row of the new domain has the {identifier} {quoted(name)}. Give the file and the "
            "settings that the sheet was written for, or delete this line."
        )
    if len(rows) > 1 and identifier == "id":
        raise CellError(f"{len(rows)} rows have the id {quoted(name)}. Use the column 'row' alone.")
    # Copies of a text share their key.
    return next((row for row in rows if str(row) == names.get("row")), rows[0])


def _read_table(path: Path) -> Table:
    """Keys and labels are ASCII, so it does not matter how the other cells were encoded."""
    content = read_bytes(path)
    options = ReadOptions(label_column="label", id_column="key", text_column="row")
    try:
        return read_tables(content, path.name, options)[0]
    except InputError:
        return read_tables(content, path.name, options.model_copy(update={"encoding": "latin-1"}))[
            0
        ]


def _columns(table: Table) -> dict[str, int]:
    return {simplified(name): index for index, name in reversed(list(enumerate(table.columns)))}


def _keys(new: NewDomain) -> list[str]:
    return [f"k{fingerprint:015x}" for fingerprint in new.fingerprints]


def _marked(row: Row) -> str:
    if row.span is None:
        return row.text
    start, end = row.span
    return f"{row.text[:start]}⟦{row.text[start:end]}⟧{row.text[end:]}"


def _transcript(row: Row) -> str:
    turns = []
    for turn in row.chat.turns:
        thoughts = [f"(reasoning: {turn[REASONING]})"] if REASONING in turn else []
        parts = filter(None, [*thoughts, turn["content"], *spelled_calls(turn)])
        turns.append(f"{turn['role']}: " + "\n".join(parts))
    return "\n\n".join(turns)
