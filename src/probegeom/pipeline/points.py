"""A point of a sweep: what a study plans for it, and what its report receives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from probegeom.pipeline.stage import Cost, Stage
from probegeom.pipeline.store import Stored


@dataclass(frozen=True)
class Point:
    """`results` are the outputs that the report reads. `facts` is anything else that it shows,
    and is part of its key. `tags` go to MLflow. `unused` names settings that played no part."""

    results: dict[str, Stored]
    facts: dict[str, Any] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    report_cost: Cost = field(default_factory=Cost)
    unused: tuple[str, ...] = ()
    swept: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)

    def output_of(self, stage: type[Stage]) -> Stored:
        """The result of a stage of which the point has one."""
        (output,) = (one for one in self.results.values() if one.stage == stage.folder)
        return output

    @property
    def label(self) -> str:
        return " ".join(f"{key}={spelled(value)}" for key, value in self.swept.items()) or "base"


def spelled(value: object) -> str:
    """A setting's value as the command line writes it."""
    if isinstance(value, list):
        return f"[{','.join(map(spelled, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested config under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
