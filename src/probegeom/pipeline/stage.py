"""A stage says what one cached output depends on, what it costs, and how it is computed."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import Field, GetPydanticSchema

from probegeom.pipeline.store import Stored
from probegeom.settings import Settings

Value = TypeVar("Value")
Kind = TypeVar("Kind", bound="Stage", covariant=True)

# A field that is not among the settings of the key: a path, a device, a size, or inputs.
Unkeyed = Annotated[Value, GetPydanticSchema(lambda _, schema: schema(Any)), Field(exclude=True)]


@dataclass(frozen=True)
class Cost:
    """What a task may take on a cluster, beyond Python's start-up. A batch sets up once."""

    memory_mb: float = 0
    seconds: float = 0
    setup_seconds: float = 0
    gpus: int = 0


class Stage(Settings):
    """A subclass is a stage, and an instance has the settings and inputs of one output.

    `name` is that of its rule, and of its folder in the store unless `folder` is given. Raise
    `version` whenever the same settings and inputs would give other numbers.
    """

    rule: ClassVar[str]
    folder: ClassVar[str]
    version: ClassVar[int]

    def __init_subclass__(cls, *, name: str = "", version: int = 0, folder: str = "") -> None:
        super().__init_subclass__()
        cls.rule, cls.version, cls.folder = name, version, folder or name

    def settings(self) -> dict[str, Any]:
        """Fields that are None are left out, so that a new one can leave old keys as they are."""
        inputs = {name for name, value in self if isinstance(value, Stored)}
        return self.model_dump(exclude=inputs, exclude_none=True)

    def inputs(self) -> dict[str, Stored]:
        """The outputs whose keys are part of this one's."""
        return {name: value for name, value in self if isinstance(value, Stored)}

    def unkeyed_inputs(self) -> dict[str, Stored]:
        """Outputs of which only a part matters, whose digest is among the settings."""
        return {}

    def cost(self) -> Cost:
        return Cost()

    def batch(self) -> str | None:
        """Tasks that name the same batch share one job. Other small ones are packed by cost."""
        return None

    def write(self, folder: Path) -> None:
        raise NotImplementedError

    @classmethod
    def run(cls, tasks: "Sequence[Task[Self]]") -> None:
        """A job's tasks. A stage overrides this instead of `write` to share work between them."""
        for task in tasks:
            with task.writing() as folder:
                task.stage.write(folder)


@dataclass(frozen=True)
class Task(Generic[Kind]):
    """A stage's settings, and where its output goes."""

    stage: Kind
    output: Stored

    @cached_property
    def sources(self) -> dict[str, Stored]:
        return self.stage.inputs() | self.stage.unkeyed_inputs()

    @contextmanager
    def writing(self, *, seconds: float = 0.0) -> Iterator[Path]:
        """The output's folder. It records the block's duration, plus `seconds` spent before."""
        started = time.monotonic()
        inputs = {label: str(source) for label, source in self.sources.items()}
        record: dict[str, Any] = {"settings": self.stage.settings(), "inputs": inputs}
        with self.output.writing(record) as folder:
            yield folder
            record["seconds"] = round(seconds + time.monotonic() - started, 3)
