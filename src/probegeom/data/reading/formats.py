"""Finding data files and their tables. Content decides the format, since extensions mislead."""

import glob
import re
from pathlib import Path

from probegeom.data.decoding import decode
from probegeom.data.reading import limits
from probegeom.data.reading.delimited import read_delimited
from probegeom.data.reading.json_records import read_json
from probegeom.data.reading.options import ReadOptions
from probegeom.data.reading.table import Table, listed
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


def read_parquet(data: bytes, source: str) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        layout = file.metadata
        limits.check_row_count(source, layout.num_rows)
        limits.check_cell_count(source, layout.num_rows * layout.num_columns)
        size = sum(layout.row_group(i).total_byte_size for i in range(layout.num_row_groups))
        limits.check_size(source, size, unpacked=True)
        content = file.read(use_threads=False)
        columns = [column.to_pylist() for column in content.columns]
    except (pyarrow.ArrowException, OSError, UnicodeError):
        raise InputError(f"{source} is not a readable Parquet file. Write it again.") from None
    table = Table(source, "row", "Parquet", list(content.column_names))
    table.records.extend(enumerate(zip(*columns, strict=True), 1))
    return table


def find_files(path: str | Path) -> tuple[list[Path], list[str]]:
    """The files of a file, folder or glob in sorted order, and a note on those left out."""
    given = Path(path).expanduser()
    if given.is_file():
        return [given], []
    if given.is_dir():
        try:
            found = list(given.iterdir())
        except OSError as error:
            raise InputError(f"Cannot list {path}: {error.strerror}.") from None
    else:
        # The folders that exist are meant literally, even with brackets in their names.
        root = next((parent for parent in given.parents if parent.is_dir()), Path())
        matches = glob.glob(str(given.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        found = [root / match for match in matches]
        if not found:
            raise InputError(f"No file or folder matches {path}. Check data.path.")
    found = sorted(entry for entry in found if not _is_clutter(entry.name))
    files = [entry for entry in found if entry.suffix.lower() in SUFFIXES and not entry.is_dir()]
    if not files:
        raise InputError(f"No data files in {path}. They end in {', '.join(SUFFIXES)}.")
    skipped = [entry.name for entry in found if entry not in files]
    return files, [f"Skipped as not data files: {listed(skipped)}."] if skipped else []


def _is_clutter(name: str) -> bool:
    lower = name.lower()
    is_readme = lower.partition(".")[0] == "readme"
    return is_readme or lower.startswith((".", "~$")) or lower in ("thumbs.db", "desktop.ini")
