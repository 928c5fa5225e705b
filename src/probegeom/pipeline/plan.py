"""The tasks of one run, each addressed by a hash of all that decides its result."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TypeVar, cast

from probegeom.hashing import digest
from probegeom.pipeline.locations import RESULTS
from probegeom.pipeline.stage import Stage, Task
from probegeom.pipeline.store import KEY_LENGTH, Stored, slugify

Value = TypeVar("Value")


class Plan:
    """Points of a sweep that ask for the same task share it. `root` is that of the store."""

    def __init__(self, root: Path = RESULTS) -> None:
        self.root = root
        self.tasks: dict[Stored, Task[Stage]] = {}
        self._remembered: dict[Hashable, object] = {}

    def add(self, slug: str, stage: Stage) -> Stored:
        """Where the output will be. The slug is only for people, and no part of the key."""
        upstream = {label: source.key for label, source in stage.inputs().items()}
        key = digest([stage.folder, stage.version, stage.settings(), upstream])[:KEY_LENGTH]
        names = self.once(("names", stage.folder), lambda: self._names_by_key(stage.folder))
        output = Stored(self.root, stage.folder, names.setdefault(key, f"{slugify(slug)}-{key}"))
        self.tasks.setdefault(output, Task(stage, output))
        return output

    def once(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Share work, such as reading the data, between the points of a sweep."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return cast(Value, self._remembered[key])

    def _names_by_key(self, folder: str) -> dict[str, str]:
        paths = sorted((self.root / folder).glob("[!.]*"))
        return {Stored(self.root, folder, path.name).key: path.name for path in paths}
