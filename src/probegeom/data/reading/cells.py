"""A cell, and the values within it, which a table of text spells as JSON or Python literals."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from probegeom.data.decoding import encodable
from probegeom.data.reading import limits

TOO_DEEP = f"the data is nested over the limit of {limits.MAX_NESTING} levels. Flatten it."
# As far down as a batch's `response.body.choices`, with a level to spare.
DEPTH = 3
_BYTES_PER_ITEM = 8


@dataclass(frozen=True)
class Unreadable:
    """A cell without a usable value. It stops the reading only if its column is used."""

    reason: str


class CellError(ValueError):
    """A fault in one record, to which the caller adds the file and the line."""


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


def parse_cell(text: str) -> object:
    """JSON inside a cell, or a Python literal as pandas writes one; None for anything else."""
    with suppress(ValueError, RecursionError):
        check_extent(value := json.loads(text))
        return value
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        # NumPy prints an array's items on lines of their own, with no comma.
        literal = re.sub(r"\}\n +\{", "}, {", text.strip())
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(literal, mode="eval")
        check_extent(value := ast.literal_eval(_Arrays().visit(tree) if "array(" in text else tree))
        return value
    return None


class _Arrays(ast.NodeTransformer):
    """A list within an object is printed as `array([...], dtype=object)`."""

    def visit_Call(self, node: ast.Call) -> Any:
        is_array = isinstance(node.func, ast.Name) and node.func.id == "array" and node.args
        return self.visit(node.args[0]) if is_array else node


def parsed(cell: object) -> Any:
    """The objects that a cell spells out, None if they are broken, or else the cell itself."""
    is_code = isinstance(cell, str) and re.match(r"""\s*(\[\s*[{\]]|\{\s*["'])""", cell)
    return parse_cell(str(cell)) if is_code else cell


def unpacked(cell: object) -> Any:
    """Like `parsed`, for a cell that is no prose, and so may spell out a list of anything."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        return value if isinstance(value := parse_cell(cell), list | dict) else cell
    return cell


def sole_value(cell: object) -> Any:
    """A label or a key without its wrappers: a list of one, an object of one field, or a score."""
    if not isinstance(value := unpacked(cell), list | dict):
        return value
    if isinstance(value, dict) and (len(value) == 1 or "value" in value):
        return sole_value(value.get("value", next(iter(value.values()))))
    if len(value) < 2:
        return sole_value(next(iter(value), None))
    return value


def check_extent(value: Any) -> None:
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
    raise CellError(TOO_DEEP)


def fields_of(value: object, path: str, depth: int = DEPTH) -> Iterator[tuple[str, Any]]:
    """A value under its path, and then the fields of the objects within it, down to `depth`."""
    yield path, (value := parsed(value))
    if depth and isinstance(value, Mapping):
        for key, inner in value.items():
            yield from fields_of(inner, f"{path}.{key}".lstrip("."), depth - 1)


def shape_of(cell: object) -> Iterator[tuple[object, ...]]:
    """What tells kinds of value apart: their fields, and of each its type and roughly its size."""
    for path, value in fields_of(cell, ""):
        if isinstance(value, str) and re.match(r"\[\d", value):
            yield path, str, min(value.count(","), 2)
        elif not is_blank(value):
            yield path, type(value), isinstance(value, list | dict) and min(len(value), 3)


def paths_in(cell: object, path: str) -> list[str]:
    """Those of the values that it holds, through the first item of each list. A chat is one too."""
    if isinstance(value := parsed(cell), list) and value and isinstance(value[0], Mapping):
        chat = [path] if path and "role" in value[0] else []
        return [*chat, *paths_in(value[0], f"{path}.0")]
    if isinstance(value, Mapping) and value:
        return [one for key in value for one in paths_in(value[key], f"{path}.{key}")]
    return [path]


def words_in(cell: object) -> str:
    if isinstance(cell, dict | list):
        items = cell.values() if isinstance(cell, dict) else cell
        return " ".join(filter(None, map(words_in, items)))
    return cell if isinstance(cell, str) else ""
