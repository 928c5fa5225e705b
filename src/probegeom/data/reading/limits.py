"""Bounds well above real use, so that a wrong file is refused before it fills the memory."""

from io import BufferedIOBase
from typing import IO

from probegeom.errors import InputError

MAX_BYTES = 256_000_000
MAX_ROWS = 1_000_000
MAX_ROW_CHARACTERS = 1_000_000
MAX_CELLS = 20_000_000
# A cell may hold a list, whose numbers take less memory than cells do.
ITEMS_PER_CELL = 3
MAX_NESTING = 50


def check_size(source: str, size: int, *, unpacked: bool = False) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{source}: {size:,} bytes{' unpacked' if unpacked else ''} is over the limit of "
            f"{MAX_BYTES:,}. Save a sample of its rows."
        )


def read_unpacked(source: str, stream: IO[bytes] | BufferedIOBase) -> bytes:
    if len(content := stream.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise InputError(
            f"{source} unpacks to over the limit of {MAX_BYTES:,} bytes. Save a sample of its rows."
        )
    return content


def check_row_count(source: str, count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"{source}: over the limit of {MAX_ROWS:,} rows. Save a sample of them.")


def check_row_length(place: str, characters: int) -> None:
    if characters > MAX_ROW_CHARACTERS:
        raise InputError(
            f"{place}: the row is over the limit of {MAX_ROW_CHARACTERS:,} characters. Shorten it."
        )


def check_cell_count(source: str, count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(
            f"{source}: over the limit of {MAX_CELLS:,} cells. Remove unused rows and columns."
        )
