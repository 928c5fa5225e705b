"""From a file's bytes to its tables. Content decides the format, since extensions mislead."""

import gzip
import io
import re
import zipfile
from pathlib import Path

from probegeom.data.decoding import decode
from probegeom.data.reading import limits
from probegeom.data.reading.arrow import read_arrow, read_parquet
from probegeom.data.reading.delimited import read_delimited
from probegeom.data.reading.json_records import read_json, read_yaml
from probegeom.data.reading.options import ReadOptions
from probegeom.data.reading.table import Table
from probegeom.data.reading.workbook import UNREADABLE, read_workbook
from probegeom.errors import InputError, refusing

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
YAML_SUFFIXES = (".yaml", ".yml")
_PICKLED = (
    "is a PyTorch or pickle file, which could run code and is not opened. Save activations as "
    "safetensors or npz, and text as Parquet or JSON Lines"
)
_ARCHIVE = "is an archive. Unpack it, or name a member of it in data.files"
# What a file of another kind starts with.
_UNREAD = {
    rb"\xd0\xcf\x11\xe0": "is an old or encrypted workbook. Save it as xlsx or CSV",
    rb"\x80[\x02-\x05]": _PICKLED,
    rb".{257}ustar(  )?\0": _ARCHIVE,
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b": "is compressed. Unpack it, or use gzip once",
    rb"\x89HDF": "is an HDF5 file. Save activations as safetensors or npz, and text as Parquet",
    rb"version https://git-lfs": "is a Git LFS pointer. Fetch its content with `git lfs pull`",
}


def unpacked_name(name: str) -> Path:
    return Path(re.sub(r"(?i)(?<=.)\.gz$", "", name))


def read_bytes(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > limits.MAX_BYTES and path.suffix in (".pt", ".pth"):
            raise InputError(f"{path.name} {_PICKLED}.")
        limits.check(path.name, n_bytes=size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_tables(
    data: bytes, name: str, options: ReadOptions, errors: str = "strict"
) -> list[Table]:
    if data.startswith(b"\x1f\x8b"):
        with refusing(f"{name} is a damaged gzip file. Copy or compress it again."):
            data = limits.read_unpacked(name, gzip.GzipFile(fileobj=io.BytesIO(data)))
    if data.startswith(b"PK\x03\x04"):
        _check_is_workbook(data, name)
        return read_workbook(data, name, options)
    if data.startswith(b"PAR1"):
        return [read_parquet(data, name)]
    if data.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return [read_arrow(data, name)]
    for start, problem in _UNREAD.items():
        if re.match(start, data, re.DOTALL):
            raise InputError(f"{name} {problem}.")
    text, encoding, notes = decode(data, name, options.encoding, errors=errors)
    table = Table(name, "line", f"encoding {encoding}", notes=notes, encoding=encoding)
    # A chatbot's answer is often saved with its code fence. Its line stays, for the numbering.
    if fenced := re.fullmatch(r"(\s*)```\w* *(\n.*\n)```\s*", text, re.DOTALL):
        text = fenced[1] + fenced[2]
        table.add_note("A Markdown code fence around the file was skipped.")
    suffix = unpacked_name(name).suffix.lower()
    if suffix in YAML_SUFFIXES:
        return [read_yaml(text, table, options)]
    if suffix in JSON_SUFFIXES or re.match(r'\s*(\[\s*)*\{\s*"', text):
        return [read_json(text, table, options)]
    return [read_delimited(text, table, options, is_txt=suffix == ".txt")]


def _check_is_workbook(data: bytes, name: str) -> None:
    with refusing(f"{name} {UNREADABLE}."), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members, size = archive.namelist(), sum(one.file_size for one in archive.infolist())
    if any(member.endswith("data.pkl") for member in members):
        raise InputError(f"{name} {_PICKLED}.")
    if "content.xml" in members:
        raise InputError(f"{name} is an OpenDocument file. Save it as xlsx or CSV.")
    if "[Content_Types].xml" not in members:
        raise InputError(f"{name} {_ARCHIVE}.")
    limits.check(name, n_bytes=size)
