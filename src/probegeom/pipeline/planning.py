"""From the command line's overrides to the tasks of one invocation."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from probegeom.errors import InputError
from probegeom.pipeline.config import Composed, compose_sweep
from probegeom.pipeline.locations import STUDIES
from probegeom.pipeline.points import Point
from probegeom.pipeline.storage import Stored
from probegeom.pipeline.tasks import Cost, Plan, Task
from probegeom.settings import Settings


class Study(Protocol):
    """What a study's `plan` module offers. SETTINGS names the top-level keys that it reads."""

    SETTINGS: type[Settings]
    REPORT_VERSION: int

    def plan_point(self, plan: Plan, settings: Any) -> Point: ...


class TrackingSettings(Settings):
    enabled: bool
    uri: str | None
    experiment: str | None


class InvocationSettings(Settings):
    """The settings that hold for a whole sweep."""

    name: str | None
    tracking: TrackingSettings


@dataclass(frozen=True)
class Invocation:
    tasks: dict[Stored, Task]
    study: Stored
    n_points: int
    tracking: TrackingSettings


def plan_invocation(overrides: Sequence[str], find_study: Callable[[str], Study]) -> Invocation:
    composed = compose_sweep(overrides)
    for key in ("study.kind", *InvocationSettings.model_fields):
        if len({repr(_lookup(point.config, key)) for point in composed}) > 1:
            name = key.removesuffix(".kind")
            raise InputError(f"'{name}' cannot be swept. Run one command for each value.")
    first = composed[0].config
    common = InvocationSettings.checked(
        {key: first[key] for key in InvocationSettings.model_fields}
    )
    kind = str(_lookup(first, "study.kind"))
    study = find_study(kind)

    # Every point is validated before any is planned, since planning may read data.
    read = study.SETTINGS.model_fields
    for one in composed:
        _refuse_unused(one, set(one.config) - {*read, *InvocationSettings.model_fields})
    checked = [study.SETTINGS.checked({key: one.config[key] for key in read}) for one in composed]

    plan = Plan()
    points = []
    for settings, one in zip(checked, composed, strict=True):
        point = study.plan_point(plan, settings)
        _refuse_unused(one, point.unused)
        config = settings.model_dump(exclude=set(point.unused))
        points.append(replace(point, swept=one.swept, config=config))
    name = common.name or kind
    # A report is passed around, and a tracking URI may hold a password.
    shown = [text for text in overrides if not text.lstrip("+").startswith("tracking")]
    report = plan.add(
        STUDIES.name,
        name,
        version=study.REPORT_VERSION,
        settings={
            "kind": kind,
            "name": name,
            "points": [
                {"swept": one.swept, "facts": one.facts, "tags": one.tags} for one in points
            ],
        },
        inputs={
            f"{index}/{label}": result
            for index, point in enumerate(points)
            for label, result in point.results.items()
        },
        context={"configs": [point.config for point in points], "overrides": shown},
        cost=Cost(
            memory_mb=sum(point.report_cost.memory_mb for point in points),
            seconds=sum(point.report_cost.seconds for point in points),
        ),
    )
    return Invocation(plan.tasks, report, len(points), common.tracking)


def _refuse_unused(point: Composed, unused: Collection[str]) -> None:
    for key in point.overridden:
        if key.partition(".")[0] in unused:
            raise InputError(f"'{key}' has no effect on this study and data. Leave it out.")


def _lookup(config: Any, key: str) -> Any:
    for part in key.split("."):
        config = config.get(part)
    return config
