"""The tasks that extract a new domain. Only `predict` plans them; there is no such preset."""

from pathlib import Path
from typing import Literal

from probegeom.activations.settings import ModelSettings, Pooling
from probegeom.data.domain import Domain
from probegeom.errors import InputError
from probegeom.pipeline.points import Point
from probegeom.pipeline.tasks import Plan
from probegeom.settings import Settings
from probegeom.studies.upstream.domains import add_domain
from probegeom.studies.upstream.plan import plan_extraction

REPORT_VERSION = 1


class Request(Settings):
    """A domain, and the study's settings with which to extract it."""

    domain: Domain
    model: ModelSettings
    commit: str
    pooling: Pooling
    layer: int


class StudySettings(Settings):
    kind: Literal["prediction"]
    request: Path


class PredictionSettings(Settings):
    study: StudySettings


SETTINGS = PredictionSettings


def plan_point(plan: Plan, settings: PredictionSettings) -> Point:
    return plan_request(plan, Request.model_validate_json(settings.study.request.read_bytes()))


def plan_request(plan: Plan, request: Request) -> Point:
    """Its results are the domain's `rows`, which the caller stores, and its activations."""
    planned = add_domain(plan, request.domain)
    upstream = plan_extraction(plan, request.model, [request.layer], request.pooling, [planned])
    if upstream.origin["commit"] != request.commit:
        raise InputError(
            f"The files in {request.model.name} have changed since the study was run, so its "
            "probes may not fit them. Restore the model, or run the study again."
        )
    return Point(results=upstream.inputs[request.domain.name])
