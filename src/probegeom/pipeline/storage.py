"""A stage's output: a folder whose record, written last, lists its files and their checksums."""

import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probegeom.errors import InputError
from probegeom.files import check_format, read_json, write_json
from probegeom.hashing import file_digest
from probegeom.pipeline.locations import RESULTS

RECORD = "stage.json"
FORMAT = 1
PARTIAL_PREFIX = ".partial-"


@dataclass(frozen=True)
class Stored:
    """The folder `results/<stage>/<name>`, where the name ends in the key."""

    stage: str
    name: str

    def __str__(self) -> str:
        return f"{self.stage}/{self.name}"

    @property
    def key(self) -> str:
        return self.name.rpartition("-")[2]

    @property
    def folder(self) -> Path:
        return RESULTS / self.stage / self.name

    @property
    def record_path(self) -> Path:
        return self.folder / RECORD

    def record(self) -> dict[str, Any] | None:
        """The record, or None if the stage has not finished or the record is damaged."""
        try:
            record: dict[str, Any] = read_json(self.record_path)
            found, _ = record["format"], record["files"]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        check_format(self.record_path, found, FORMAT)
        return record

    def is_whole(self) -> bool:
        """Whether every recorded file has its size. Checksums are verified on reading."""
        record = self.record()
        return record is not None and all(
            _matches(self.folder / name, entry, thorough=False)
            for name, entry in record["files"].items()
        )

    def set_aside_changes(self) -> None:
        """Rename files that are not as written, so that making them again loses nothing."""
        for name, entry in (self.record() or {"files": {}})["files"].items():
            path = self.folder / name
            if path.is_file() and not _matches(path, entry, thorough=True):
                path.rename(path.with_stem(f"{path.stem}.changed-{time.strftime('%Y%m%d-%H%M%S')}"))

    def file(self, name: str) -> Path:
        """The path of one file, verified. A damaged output is left to be computed again."""
        entry = (self.record() or {"files": {}})["files"].get(name)
        if entry is None or not _matches(self.folder / name, entry, thorough=True):
            self.record_path.unlink(missing_ok=True)
            raise InputError(
                f"{self.folder / name} is missing or damaged. "
                "Run the same command again, and it will be recomputed."
            )
        return self.folder / name

    @contextmanager
    def writing(self, record: dict[str, Any]) -> Iterator[Path]:
        """A folder to fill, which becomes the output only if the block finishes."""
        partial = self.folder.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}")
        partial.mkdir(parents=True)
        try:
            yield partial
            files = {
                path.relative_to(partial).as_posix(): {
                    "bytes": path.stat().st_size,
                    "sha256": file_digest(path),
                }
                for path in sorted(partial.rglob("*"))
                if path.is_file()
            }
            stamp = {"format": FORMAT, "stage": self.stage, "finished": time.time()}
            write_json(partial / RECORD, stamp | record | {"files": files})
            self._take_over(partial, [*files, RECORD])
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _take_over(self, partial: Path, names: list[str]) -> None:
        try:
            partial.rename(self.folder)
        except OSError:
            if self.is_whole():
                return  # Another run got there first.
            # File by file, so that anything the user put in the folder stays.
            for name in names:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).replace(self.folder / name)


def _matches(path: Path, entry: dict[str, Any], *, thorough: bool) -> bool:
    if not path.is_file() or path.stat().st_size != entry["bytes"]:
        return False
    return not thorough or file_digest(path) == entry["sha256"]
