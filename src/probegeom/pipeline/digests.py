"""Digests of users' large files, remembered so that planning does not read them every time."""

from contextlib import suppress
from pathlib import Path

from probegeom.files import read_json, write_json
from probegeom.hashing import digest, file_digest
from probegeom.pipeline.locations import SCRATCH

MIN_BYTES = 50_000_000


def remembered_digest(path: Path) -> str:
    status = path.stat()
    if status.st_size < MIN_BYTES:
        return file_digest(path)
    # Unlike the modification time, the change time cannot be carried over by a copy.
    state = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    memo = SCRATCH / "digests" / digest(state)
    with suppress(OSError, ValueError):
        return str(read_json(memo))
    write_json(memo, content := file_digest(path))
    return content
