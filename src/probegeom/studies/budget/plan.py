"""The budget study's tasks. It shares activations and probes with the transfer study."""

from typing import Annotated, Literal

from pydantic import Field

from probegeom.errors import InputError
from probegeom.pipeline.points import Point
from probegeom.pipeline.tasks import Cost, Plan
from probegeom.settings import OneOrMore, Settings
from probegeom.studies.transfer.costs import FLOPS, Size
from probegeom.studies.transfer.plan import check_domains, plan_probes, point_slug
from probegeom.studies.transfer.protocol import Protocol
from probegeom.studies.transfer.settings import Analysis
from probegeom.studies.upstream.plan import UpstreamSettings, plan_upstream

FEW_LABELS_VERSION = 3
FEW_ROWS_VERSION = 1
REPORT_VERSION = 1
MIN_FAMILIES = 3
# As many as a pool holds at most.
MAX_LABELS = 1000


class StudySettings(Settings):
    kind: Literal["budget"]
    labels: OneOrMore[Annotated[int, Field(ge=0, le=MAX_LABELS)]]
    draws: Annotated[int, Field(ge=1, le=200)]


class BudgetSettings(Analysis, UpstreamSettings):
    study: StudySettings
    protocol: Literal["held_out"]


SETTINGS = BudgetSettings


def plan_point(plan: Plan, settings: BudgetSettings) -> Point:
    protocol = Protocol.of(settings.protocol, settings.splits, settings.seed)
    check_domains(plan, settings.data, protocol, [], settings.probe)
    upstream = plan_upstream(plan, settings)
    families = [planned.domain.family for planned in upstream.domains]
    if len(set(families)) < MIN_FAMILIES:
        raise InputError(
            f"A budget study holds out one family of domains and calibrates on the others, so it "
            f"needs {MIN_FAMILIES}, and has {len(set(families))}. Add domains to the data."
        )
    probed = plan_probes(plan, upstream, settings.probe, protocol)
    slug, size = point_slug(upstream, settings.probe), Size.of(upstream, protocol.n_splits)
    common = {
        "domains": list(upstream.inputs),
        "layers": upstream.layers,
        "protocol": protocol.model_dump(),
    }
    budgets = sorted(set(settings.study.labels))
    few_labels = plan.add(
        "few_labels",
        slug,
        version=FEW_LABELS_VERSION,
        settings=common | {"families": families, "labels": budgets, "draws": settings.study.draws},
        inputs=probed,
        cost=_few_labels_cost(size, settings, len(set(families))),
    )
    few_rows = plan.add(
        "few_rows",
        slug,
        version=FEW_ROWS_VERSION,
        settings=common | {"covariance": settings.covariance.model_dump(exclude={"scopes"})},
        inputs=probed,
        cost=size.compare(),
    )
    facts = upstream.origin | {"domains": [planned.facts for planned in upstream.domains]}
    return Point(
        results={"few_labels": few_labels, "few_rows": few_rows},
        facts=facts,
        tags=upstream.tags(),
        unused=upstream.unused,
    )


def _few_labels_cost(size: Size, settings: BudgetSettings, n_families: int) -> Cost:
    """Every pool's kernel stays in memory, and is used again for each family that is held out."""
    entries = settings.splits * sum(min(n_rows // 2, MAX_LABELS) ** 2 for n_rows in size.rows)
    per_entry = (n_families + settings.study.draws) * (10 * len(size.rows) + 500)
    reading = size.compare()
    return Cost(
        reading.memory_mb
        + size.pooled(2 * MAX_LABELS).memory_mb
        + entries * 8 / 1e6
        + settings.study.draws * max(settings.study.labels) / 20,
        reading.seconds + entries * per_entry * len(settings.study.labels) / FLOPS,
    )
