"""The one way to write a file that the user names: what it may replace, and how."""

import fcntl
import os
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from probegeom.data.arrays import find_array_files
from probegeom.data.reading.finding import find_files
from probegeom.errors import InputError

# Why an existing file must stay, and the fix, to follow its name. None if it may be replaced.
Objection = Callable[[Path], str | None]
PARTIAL_PREFIX = ".probegeom-partial-"
SECONDS_TO_LOCK = 60


@dataclass(frozen=True)
class Output:
    """`target` is where `path` leads through any links, and `version` what was there when it was
    claimed."""

    path: Path
    target: Path
    version: tuple[int, ...] | None

    def write(self, content: bytes) -> None:
        with self.writing() as file:
            file.write(content)

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """A hidden file to fill, which becomes the output only if the block finishes."""
        self.target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(self.target.parent)
        partial = self.target.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}")
        try:
            with partial.open("xb") as file:
                with suppress(OSError):  # Without locks, nothing counts as abandoned either.
                    fcntl.flock(file, fcntl.LOCK_EX)
                _copy_access(self.target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
                if _version(self.target) not in (self.version, None):
                    raise InputError(
                        f"{self.path} changed while this command ran, and is left as it is. Run "
                        "the command again."
                    )
                partial.replace(self.target)
        finally:
            partial.unlink(missing_ok=True)


def claim(
    path: str | PathLike[str], objection: Objection | None, inputs: Iterable[object] = ()
) -> Output:
    """Call it before reading any input, so that neither the work nor a file is lost. Of `inputs`,
    those count that name a file, a folder or a glob."""
    path = Path(path).expanduser()
    target = Path(os.path.realpath(path))
    if any(_is_same(target, file) for given in inputs for file in _files_of(given)):
        raise InputError(f"Writing {path} would overwrite a file of this command. Name another.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device. Name a file to write.")
    folder = next(one for one in target.parents if one.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is no folder that you may write in.")
    output = Output(path, target, _version(target))
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"{path} is read-only. Name another file to write.")
    if objection and target.exists() and target.stat().st_size and (reason := objection(path)):
        raise InputError(f"{path} {reason}")
    return output


def _files_of(given: object) -> list[Path]:
    if not isinstance(given, str | PathLike):
        return []
    files = [Path(given).expanduser()]
    # Whoever reads the input says what is wrong with it.
    with suppress(InputError):
        files += find_array_files(str(given)) or find_files(given)[0]
    return files


def _is_same(target: Path, file: Path) -> bool:
    if target.exists() and file.exists():
        return target.samefile(file)
    return str(target) == os.path.realpath(file)


def _version(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _copy_access(earlier: Path, partial: Path) -> None:
    """There may be no earlier file, and some file systems have no modes or groups."""
    with suppress(OSError):
        status = earlier.stat()
        partial.chmod(stat.S_IMODE(status.st_mode))
        os.chown(partial, -1, status.st_gid)


def _remove_abandoned(folder: Path) -> None:
    """A writer locks its file before the first byte, and the lock dies with its process."""
    for partial in folder.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError):
            status = partial.stat()
            if status.st_size or time.time() - status.st_mtime > SECONDS_TO_LOCK:
                with partial.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    partial.unlink()
