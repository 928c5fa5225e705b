"""What a job's script calls: run its tasks, and say plainly why if one fails."""

import errno
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from probegeom.errors import InputError
from probegeom.files import write_whole
from probegeom.pipeline.tasks import Task

FAILURES = "failures"
DISK_FULL = "The disk is full. Free some space and run the same command; finished work is kept."


def run_batch(snakemake: Any, action: Callable[[list[Task]], None]) -> None:
    """Give `action` the job's unfinished tasks, all at once."""
    work = snakemake.params.work
    log = Path(snakemake.log[0])
    failure = work.scratch / FAILURES / f"{log.parent.name}-{log.stem}"
    try:
        failure.unlink(missing_ok=True)  # Of an earlier attempt.
        tasks = [task for task in work.tasks if not task.output.is_whole()]
        log.write_text("".join(f"{task.output}\n" for task in tasks))
        if tasks:
            action(tasks)
        for output in map(Path, snakemake.output):
            output.touch()
    except Exception as error:
        cause = _cause(error, log)
        try:
            log.write_text(traceback.format_exc())
            # The submitting process prints it last, which also works for a job on a cluster.
            write_whole(failure, cause.encode())
        except OSError:
            print(f"error: {cause}", file=sys.stderr)
        sys.exit(1)


def run_task(snakemake: Any, action: Callable[[Task], None]) -> None:
    run_batch(snakemake, lambda tasks: action(tasks[0]))


def read_failures(scratch: Path) -> list[str]:
    return sorted({path.read_text() for path in (scratch / FAILURES).glob("[!.]*")})


def progress_bar(description: str, total: int, unit: str) -> "tqdm[Any]":
    """Shown only for steps that take a while, and rarely refreshed in a log file."""
    interval = 0.5 if sys.stderr.isatty() else 20
    return tqdm(desc=description, total=total, unit=unit, delay=3, mininterval=interval)


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _cause(error: Exception, log: Path) -> str:
    if isinstance(error, InputError):
        return str(error)
    if is_disk_full(error):
        return DISK_FULL
    return f"{type(error).__name__}: {error} (the traceback is in {log})"
