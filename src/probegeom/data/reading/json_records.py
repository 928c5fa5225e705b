"""JSON, JSON Lines and YAML, in the shapes that scripts and pandas write."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import yaml

from probegeom.data.reading import limits
from probegeom.data.reading.header import fill_table
from probegeom.data.reading.options import CHAT_NAMES, ReadOptions, count_known, simplified
from probegeom.data.reading.table import CellError, Table, listed, quoted
from probegeom.errors import InputError

_GAP = re.compile(r"(?:[\s,]+|(?://|#)[^\n]*)*")
_BYTES_PER_ITEM = 8
_TOO_DEEP = f"the data is nested over the limit of {limits.MAX_NESTING} levels. Flatten it."


def read_json(text: str, table: Table, options: ReadOptions) -> Table:
    limits.check_json(table.source, text)
    return _tabulate(list(_values(text, table)), "JSON", table, options)


class _TextLoader(yaml.SafeLoader):
    """YAML would make booleans, numbers and dates of `no`, `007` and `2024-01-15`."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [one for one in resolvers if one[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        _object([(key.value, value) for key, value in node.value if isinstance(key.value, str)])
        return super().construct_mapping(node, deep)


def read_yaml(text: str, table: Table, options: ReadOptions) -> Table:
    try:
        documents = [one for one in yaml.load_all(text, _TextLoader) if one is not None]
        for document in documents:
            _check_extent(document)
    except RecursionError:
        raise InputError(f"{table.source}: {_TOO_DEEP}") from None
    except CellError as error:
        raise InputError(f"{table.source}: {error}") from None
    # A value with an explicit tag, such as `!!int a`, fails in the constructor of that type.
    except Exception as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        place = table.place(mark.line + 1) if mark else table.source
        raise InputError(f"{place}: not valid YAML ({problem}). Correct it.") from None
    table.unit = "document"
    return _tabulate(list(enumerate(documents, 1)), "YAML", table, options)


def _tabulate(
    values: list[tuple[int, Any]], kind: str, table: Table, options: ReadOptions
) -> Table:
    if len(values) == 1 and (inner := _unwrap(values[0][1], table, options)) is not None:
        table.format, table.unit = f"{kind}, {table.format}", "record"
        limits.check(table.source, n_rows=len(inner))
        values = list(enumerate(inner, 1))
    else:
        table.format = f"{'JSON Lines' if kind == 'JSON' else kind}, {table.format}"
    if values and all(isinstance(value, str) or _is_turns(value) for _, value in values):
        return _from_objects([(number, {"text": value}) for number, value in values], table)
    if values and all(isinstance(value, list) for _, value in values):
        return fill_table(table, values, options)
    return _from_objects(values, table)


def parse_cell(text: str) -> object:
    """JSON inside a cell, or a Python literal as pandas writes one; None for anything else."""
    with suppress(ValueError, RecursionError):
        _check_extent(value := json.loads(text))
        return value
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        # NumPy prints an array's items on lines of their own, with no comma.
        literal = re.sub(r"\}\n +\{", "}, {", text.strip())
        with warnings.catch_warnings(action="ignore"):
            _check_extent(value := ast.literal_eval(literal))
        return value
    return None


def _values(text: str, table: Table) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line, whether it takes one line or many."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, strict=False)
    line, counted, end, count = 1, 0, 0, 0
    while (gap := _GAP.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
            _check_extent(value)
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
        limits.check(table.source, n_rows=count)
        yield line, value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise CellError(f"an object has two values for {quoted(key)}. Remove one.")
        found[key] = value
    return found


def _check_extent(value: Any) -> None:
    """YAML's aliases let a small file stand for a huge one, so the items are counted too."""
    level, size = [value], 0
    for _ in range(limits.MAX_NESTING + 1):
        size += sum(len(item) for item in level if isinstance(item, str))
        level = [item for item in level if isinstance(item, dict | list | tuple)]
        if (size := size + _BYTES_PER_ITEM * sum(map(len, level))) > limits.MAX_BYTES * 2:
            raise CellError(f"the data unpacks to over the limit of {limits.MAX_BYTES:,} bytes.")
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
    chats = {*CHAT_NAMES, simplified(options.text_column), "tools"}
    lists = [key for key in value if _holds_objects(value[key]) and simplified(key) not in chats]
    # In a file of one record, these may be the turns of a prompt or a pair.
    lists = [key for key in lists if not (count_known(value, options) and _has_role(value[key][0]))]
    if len(lists) > 1:
        raise InputError(
            f"{table.source}: {listed(lists)} could each hold the rows. Save each as its own file."
        )
    if not lists:
        is_texts = isinstance(parts[0], list) and not _holds_objects(parts[0])
        return parts[0] if is_texts and len(parts) == 1 else None
    if others := [key for key in value if key != lists[0]]:
        table.add_note(f"The rows are under {listed(lists)}; ignored: {listed(others)}.")
    return list(value[lists[0]])


def _is_turns(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, dict) for x in value)


def _has_role(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value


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
            columns.setdefault(name, str(key))
            cells[name] = cell
        objects.append((number, cells))
        limits.check(table.source, n_cells=len(objects) * len(columns))
    table.columns = list(columns.values())
    table.records = [(number, [cells.get(name) for name in columns]) for number, cells in objects]
    return table
