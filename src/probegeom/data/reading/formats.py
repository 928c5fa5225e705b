"""From a file to its tables. The content decides the format, since extensions often mislead."""

import re
from pathlib import Path

from probegeom.data.decoding import decode
from probegeom.data.reading import limits
from probegeom.data.reading.delimited import read_delimited
from probegeom.data.reading.json_records import read_json
from probegeom.data.reading.options import ReadOptions
from probegeom.data.reading.parquet import read_parquet
from probegeom.data.reading.table import Table
from probegeom.data.reading.workbook import read_workbook
from probegeom.errors import InputError

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".xlsx", ".xlsm", *_JSON_SUFFIXES)


def read_tables(path: Path, options: ReadOptions) -> list[Table]:
    try:
        limits.check_size(path.name, path.stat().st_size)
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, path.name, options)
    if data.startswith(b"PAR1"):
        return [read_parquet(data, path.name)]
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path.name} is an old or encrypted workbook. Save it as xlsx or CSV.")
    if data.startswith(b"\x1f\x8b"):
        raise InputError(f"{path.name} is compressed. Unpack it first.")
    text, encoding, notes = decode(data, path.name, options.encoding)
    # A chatbot's answer is often saved with its code fence. Its line stays, for the numbering.
    if fenced := re.fullmatch(r"(\s*)```\w* *(\n.*\n)```\s*", text, re.DOTALL):
        text = fenced[1] + fenced[2]
        notes.append("A Markdown code fence around the file was skipped.")
    table = Table(path.name, "line", f"encoding {encoding}", notes=notes)
    if path.suffix.lower() in _JSON_SUFFIXES or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return [read_json(text, table, options)]
    return [read_delimited(text, table, options)]
