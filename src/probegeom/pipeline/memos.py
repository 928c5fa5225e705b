"""Facts about users' large files, remembered so that planning does not read them every time."""

import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from probegeom.files import read_json, write_json
from probegeom.hashing import digest
from probegeom.pipeline.locations import MEMOS

MIN_BYTES, MIN_SECONDS = 10_000_000, 0.5
# Raise this when a memo of the same name would hold something else.
FORMAT = 2


def remembered(root: Path, read: Callable[[Path], Any], path: Path) -> Any:
    """`read(path)`, whose result JSON must be able to hold. The memo lies beside the store."""
    status = path.stat()
    if status.st_size < MIN_BYTES:
        return read(path)
    # Unlike the modification time, the change time cannot be carried over by a copy.
    state = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return remembered_as(root, [state, read.__qualname__], lambda: read(path), min_seconds=0)


def remembered_as(
    root: Path, key: object, compute: Callable[[], Any], min_seconds: float = MIN_SECONDS
) -> Any:
    """`compute()`, which is kept under `key` if it was slow."""
    memo = root.parent / MEMOS / digest([key, version("probegeom"), FORMAT])
    with suppress(OSError, ValueError):
        return read_json(memo)
    started, found = time.monotonic(), compute()
    if time.monotonic() - started >= min_seconds:
        write_json(memo, found)
    return found
