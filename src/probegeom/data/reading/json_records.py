"""JSON and JSON Lines, in the shapes that scripts and pandas write."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from probegeom.data.reading import limits
from probegeom.data.reading.options import CHAT_NAMES, ReadOptions, count_known, simplified
from probegeom.data.reading.table import CellError, Table, fill_table, listed, quoted
from probegeom.errors import InputError

_GAP = re.compile(r"(?:[\s,]+|(?://|#)[^\n]*)*")
_TOO_DEEP = f"the JSON is nested over the limit of {limits.MAX_NESTING} levels. Flatten it."


def read_json(text: str, table: Table, options: ReadOptions) -> Table:
    values = list(_values(text, table))
    if len(values) == 1 and (inner := _unwrap(values[0][1], table, options)) is not None:
        table.format, table.unit = f"JSON, {table.format}", "record"
        limits.check_row_count(table.source, len(inner))
        values = list(enumerate(inner, 1))
    else:
        table.format = f"JSON Lines, {table.format}"
    if values and all(isinstance(value, list) for _, value in values):
        return fill_table(table, values, options)
    return _from_objects(values, table)


def parse_cell(text: str) -> object:
    """JSON that stands inside a cell, or None if the cell holds something else."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _values(text: str, table: Table) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line, whether it takes one line or many."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, strict=False)
    line, counted, end, count = 1, 0, 0, 0
    while (gap := _GAP.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
            _check_nesting(value)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{table.place(error.lineno)}: not valid JSON at column {error.colno} "
                f"({error.msg.removesuffix(' at')}). Correct it or the line before."
            ) from None
        except RecursionError:
            raise InputError(f"{table.place(line)}: {_TOO_DEEP}") from None
        except ValueError as error:
            raise InputError(f"{table.place(line)}: {error}") from None
        count += 1
        limits.check_row_count(table.source, count)
        yield line, value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise CellError(f"an object has two values for {quoted(key)}. Remove one.")
        found[key] = value
    return found


def _check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(limits.MAX_NESTING + 1):
        level = [item for item in level if isinstance(item, dict | list)]
        if not level:
            return
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
    raise CellError(_TOO_DEEP)


def _unwrap(value: Any, table: Table, options: ReadOptions) -> list[Any] | None:
    """The records in a file's only value, or None if that value is itself one record."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict) or not value:
        return None
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return [value["columns"], *value["data"]]
    parts = list(value.values())
    if count_known(value, options):
        if all(isinstance(part, dict) for part in parts):
            keys = dict.fromkeys(key for part in parts for key in part)
            return [{name: part.get(key) for name, part in value.items()} for key in keys]
        if all(isinstance(part, list) and not _holds_objects(part) for part in parts):
            if len(set(map(len, parts))) > 1:
                raise InputError(f"{table.source}: the lists {listed(value)} differ in length.")
            return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]
    elif all(isinstance(part, dict) for part in parts):
        return parts
    chats = {*CHAT_NAMES, simplified(options.text_column)}
    lists = [key for key in value if _holds_objects(value[key]) and simplified(key) not in chats]
    if len(lists) > 1:
        raise InputError(
            f"{table.source}: {listed(lists)} could each hold the rows. Save each as its own file."
        )
    if not lists:
        return None
    if others := [key for key in value if key != lists[0]]:
        table.notes.append(f"The rows are under {listed(lists)}; ignored: {listed(others)}.")
    return list(value[lists[0]])


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _from_objects(values: Sequence[tuple[int, Any]], table: Table) -> Table:
    columns: dict[str, str] = {}
    objects = []
    for number, value in values:
        if not isinstance(value, dict):
            raise InputError(
                f"{table.place(number)}: {quoted(value)} is not an object such as "
                '{"text": "...", "label": 1}.'
            )
        cells: dict[str, Any] = {}
        for key, cell in value.items():
            # "Label" here and "label" there are one column, but both in one object are two.
            name = simplified(key)
            while name in cells:
                name += "\0"
            columns.setdefault(name, key)
            cells[name] = cell
        objects.append((number, cells))
        limits.check_cell_count(table.source, len(objects) * len(columns))
    table.columns = list(columns.values())
    table.records = [(number, [cells.get(name) for name in columns]) for number, cells in objects]
    return table
