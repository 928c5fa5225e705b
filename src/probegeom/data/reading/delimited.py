"""CSV, TSV and their like."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from probegeom.data.reading import limits
from probegeom.data.reading.options import ReadOptions, count_known
from probegeom.data.reading.table import (
    HEADER_WITHIN,
    Record,
    Table,
    fill_table,
    filled_width,
    find_header,
)
from probegeom.errors import InputError

_SEPARATORS = ("\t", ",", ";", "|")
# Decoded text holds no NUL, so this separator leaves each line whole.
_ONE_COLUMN = "\0"


def read_delimited(text: str, table: Table, options: ReadOptions) -> Table:
    declared = re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE)
    if declared:
        text = text[declared.end() - 1 :]
    separator = _chosen(options) or (declared[1] if declared else _detect(text, table, options))
    shown = "one column" if separator == _ONE_COLUMN else f"separator {separator!r}"
    table.format = f"delimited text, {table.format}, {shown}"
    return fill_table(table, _parse(text, separator, table), options)


def _chosen(options: ReadOptions) -> str | None:
    if options.separator is None:
        return None
    words = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
    separator = words.get(options.separator.lower(), options.separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(
            f"Bad value data.separator={options.separator}: give one character, "
            "or tab, comma, semicolon, pipe or space."
        )
    return separator


def _detect(text: str, table: Table, options: ReadOptions) -> str:
    """The header decides, since the statements below it may be full of any separator."""

    def merit(separator: str) -> tuple[int, int]:
        rows: list[Record] = []
        with suppress(InputError):
            rows.extend(islice(_rows(text, separator, table, strict=False), HEADER_WITHIN))
        if not rows:
            return 0, 0
        header = rows[find_header(rows, options)][1]
        return count_known(header, options), len(header)

    return max((_ONE_COLUMN, *_SEPARATORS), key=merit)


def _parse(text: str, separator: str, table: Table) -> list[Record]:
    try:
        rows = list(_rows(text, separator, table))
    except InputError:
        if plain := _unquoted(text, separator, table):
            return plain
        # Columns aligned by hand have spaces after their closing quotes.
        closed = re.sub(rf'(?m)(?<!")("(?:"")*) +(?={re.escape(separator)}|$)', r"\1", text)
        rows = list(_rows(closed, separator, table))
        table.notes.append("Spaces between a quote and a separator were removed.")
    broken = [number for number, cells in rows if any("\n" in str(cell) for cell in cells)]
    # Two stray quotes would otherwise swallow the rows between them.
    if broken and separator == "\t" and (plain := _unquoted(text, separator, table)):
        return plain
    table.note("Rows whose quoted text runs over several lines", broken)
    return rows


def _unquoted(text: str, separator: str, table: Table) -> list[Record]:
    """Tab-separated files are often written without quoting, and then all lines are as wide."""
    if separator not in ("\t", _ONE_COLUMN):
        return []
    rows = list(_rows(text, separator, table, quotes=False))
    if len({len(cells) for _, cells in rows}) > 1:
        return []
    table.notes.append("Quotes do not enclose whole cells, so they were read as part of the text.")
    return rows


def _rows(
    text: str, separator: str, table: Table, *, strict: bool = True, quotes: bool = True
) -> Iterator[Record]:
    """The rows that are not empty, each with the line on which it starts."""
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_BYTES))
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line, count = 1, 0
    try:
        for cells in reader:
            limits.check_row_length(table.place(line), sum(map(len, cells)) + len(cells))
            if filled_width(cells):
                limits.check_row_count(table.source, count)
                count += 1
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{table.place(line)}: a quote opens a cell but does not close it. Put quotes around "
            'the whole text and double those inside (""), or set data.separator=...'
        ) from None
