"""Facts about users' large files, remembered so that planning does not read them every time."""

from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from probegeom.files import read_json, write_json
from probegeom.hashing import digest
from probegeom.pipeline.locations import MEMOS

MIN_BYTES = 10_000_000


def remembered(root: Path, read: Callable[[Path], Any], path: Path) -> Any:
    """`read(path)`, whose result JSON must be able to hold. The memo lies beside the store."""
    status = path.stat()
    if status.st_size < MIN_BYTES:
        return read(path)
    # Unlike the modification time, the change time cannot be carried over by a copy.
    state = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    memo = root.parent / MEMOS / digest([state, read.__qualname__, version("probegeom")])
    with suppress(OSError, ValueError):
        return read_json(memo)
    write_json(memo, found := read(path))
    return found
