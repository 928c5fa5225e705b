"""The simulation study's one task."""

from typing import Annotated, Literal

from pydantic import Field

from probegeom.pipeline.points import Point
from probegeom.pipeline.tasks import Cost, Plan
from probegeom.settings import Settings
from probegeom.studies.transfer.settings import Seed

SIMULATE_VERSION = 1
REPORT_VERSION = 1


class StudySettings(Settings):
    kind: Literal["simulation"]
    rows: Annotated[int, Field(ge=500, le=1_000_000)]


class SimulationSettings(Settings):
    study: StudySettings
    seed: Seed


SETTINGS = SimulationSettings


def plan_point(plan: Plan, settings: SimulationSettings) -> Point:
    n_rows = settings.study.rows
    simulated = plan.add(
        "simulate",
        f"{n_rows} rows",
        version=SIMULATE_VERSION,
        settings={"n_rows": n_rows, "seed": settings.seed},
        cost=Cost(memory_mb=300 + n_rows * 0.015, seconds=5 + n_rows * 1e-3),
    )
    return Point(results={"simulate": simulated})
