"""Whether other runs are alive in this folder, by a lock that dies with its process."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from probegeom.errors import InputError
from probegeom.pipeline.locations import SCRATCH

SNAKEMAKE_LOCKS = Path(".snakemake/locks")


def announce_run(folder: Path, *, unlock: bool) -> None:
    """Count as a live run there until the process ends. `unlock` clears what a killed one left."""
    descriptor = _open_lock(folder)
    # Where the file system has no locks, Snakemake's own message says to use --unlock.
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for stale in SNAKEMAKE_LOCKS.glob("*.lock") if unlock else []:
            stale.unlink()
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_SH)


@contextmanager
def live_run(folder: Path) -> Iterator[None]:
    """Count as a live run there until the block ends."""
    descriptor = _open_lock(folder)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def alone() -> Iterator[None]:
    """Keep runs from starting, provided that none is alive."""
    descriptor = _open_lock(Path())
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("A run is using this folder. Wait until it ends.") from None
        yield
    finally:
        os.close(descriptor)


def _open_lock(folder: Path) -> int:
    (folder / SCRATCH).mkdir(parents=True, exist_ok=True)
    return os.open(folder / SCRATCH / "runs.lock", os.O_RDWR | os.O_CREAT, 0o666)
