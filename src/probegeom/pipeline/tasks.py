"""Tasks, each addressed by a hash of all that decides its result."""

import re
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from probegeom.hashing import digest
from probegeom.pipeline.locations import RESULTS
from probegeom.pipeline.storage import Stored

KEY_LENGTH = 12
Value = TypeVar("Value")


@dataclass(frozen=True)
class Cost:
    """What a task may take on a cluster, beyond Python's start-up. A batch sets up once."""

    memory_mb: float = 0
    seconds: float = 0
    setup_seconds: float = 0
    gpus: int = 0


@dataclass(frozen=True)
class Task:
    """One output to compute. `context` holds what the job needs but its result does not depend
    on, such as paths and devices. Tasks that share a `batch` run in one job."""

    output: Stored
    settings: dict[str, Any]
    inputs: dict[str, Stored]
    context: dict[str, Any]
    batch: str | None
    cost: Cost

    @contextmanager
    def writing(self, *, seconds: float = 0.0) -> Iterator[Path]:
        """The output's folder. It records the block's duration, plus `seconds` spent before."""
        started = time.monotonic()
        inputs = {label: str(source) for label, source in self.inputs.items()}
        record: dict[str, Any] = {"settings": self.settings, "inputs": inputs}
        with self.output.writing(record) as folder:
            yield folder
            record["seconds"] = round(seconds + time.monotonic() - started, 3)


class Plan:
    """The tasks of one invocation. Points that ask for the same task share it."""

    def __init__(self) -> None:
        self.tasks: dict[Stored, Task] = {}
        self._remembered: dict[Hashable, object] = {}

    def add(
        self,
        stage: str,
        slug: str,
        *,
        version: int,
        settings: Mapping[str, Any],
        inputs: Mapping[str, Stored] | None = None,
        unkeyed_inputs: Mapping[str, Stored] | None = None,
        context: Mapping[str, Any] | None = None,
        batch: str | None = None,
        cost: Cost | None = None,
    ) -> Stored:
        """Raise `version` when the stage's numerics change. An unkeyed input is one of which
        only a part is read, and `settings` holds that part's digest."""
        upstream = {label: source.key for label, source in (inputs or {}).items()}
        key = digest([stage, version, settings, upstream])[:KEY_LENGTH]
        # The slug is only for people: a renamed domain or model keeps its results.
        names = self.once(("names", stage), lambda: _names_by_key(stage))
        output = Stored(stage, names.setdefault(key, f"{slugify(slug)}-{key}"))
        if output not in self.tasks:
            every_input = {**(inputs or {}), **(unkeyed_inputs or {})}
            self.tasks[output] = Task(
                output, {**settings}, every_input, {**(context or {})}, batch, cost or Cost()
            )
        return output

    def once(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Share work, such as reading the data, between the points of a sweep."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return cast(Value, self._remembered[key])


def slugify(text: str) -> str:
    """A short piece of a file name that is safe in any shell and on any file system."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:60].strip("-.") or "unnamed"


def _names_by_key(stage: str) -> dict[str, str]:
    found = (Stored(stage, path.name) for path in sorted((RESULTS / stage).glob("[!.]*")))
    return {stored.key: stored.name for stored in found}
