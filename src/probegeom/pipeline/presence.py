"""Whether other runs are alive in this folder, by a lock that dies with its process."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from probegeom.errors import InputError
from probegeom.pipeline.locations import SCRATCH

SNAKEMAKE_LOCKS = Path(".snakemake/locks")


@contextmanager
def live_run(folder: Path, *, unlock: bool = False) -> Iterator[None]:
    """Count as a live run there. `unlock` clears the locks that a killed Snakemake left."""
    with _lock_file(folder) as lock:
        # Where the file system has no locks, Snakemake's own message says to use --unlock.
        if unlock:
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for stale in SNAKEMAKE_LOCKS.glob("*.lock"):
                    stale.unlink()
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_SH)
        yield


@contextmanager
def alone() -> Iterator[None]:
    """Keep runs from starting, provided that none is alive."""
    with _lock_file(Path()) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("A run is using this folder. Wait until it ends.") from None
        yield


def _lock_file(folder: Path) -> TextIO:
    (folder / SCRATCH).mkdir(parents=True, exist_ok=True)
    return (folder / SCRATCH / "runs.lock").open("a+")
