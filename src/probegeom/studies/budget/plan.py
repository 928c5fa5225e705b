"""The budget study's tasks. It shares activations and probes with the transfer study."""

from typing import Annotated, Any, Literal

from pydantic import Field

from probegeom.errors import InputError
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS
from probegeom.pipeline.manifest import ProbingFacts
from probegeom.pipeline.plan import Plan, Point
from probegeom.pipeline.study import Study
from probegeom.probing.labelling import Labelling
from probegeom.settings import OneOrMore
from probegeom.stages.probe import ProbingSettings, check_domains, plan_probes, point_slug
from probegeom.stages.served import with_requests_as_text
from probegeom.stages.upstream import plan_upstream
from probegeom.studies.budget.adaptation import Adapt
from probegeom.studies.budget.few_labels import FewLabels
from probegeom.studies.budget.few_rows import FewRows

MIN_FAMILIES = 3


class StudySettings(Labelling):
    kind: Literal["budget"]
    labels: OneOrMore[Annotated[int, Field(ge=0, le=MAX_POOL_ROWS)]]
    draws: Annotated[int, Field(ge=1, le=200)]


class BudgetSettings(ProbingSettings):
    study: StudySettings
    protocol: Literal["held_out"]


BudgetPoint = Point[BudgetSettings, ProbingFacts]


def plan_point(plan: Plan, settings: BudgetSettings) -> BudgetPoint:
    settings = with_requests_as_text(plan, settings)
    check_domains(plan, settings, [])
    upstream = plan_upstream(plan, settings)
    families = upstream.families
    if len(set(families)) < MIN_FAMILIES:
        raise InputError(
            f"A budget study holds out one family of domains and calibrates on the others, so it "
            f"needs {MIN_FAMILIES}, and has {len(set(families))}. Add domains to the data."
        )
    probed, size = plan_probes(plan, upstream, settings.probe, settings.splitting)
    own = settings.study
    shared: dict[str, Any] = {"probed": probed, "size": size, "families": families}
    shared |= {"labels": sorted(set(own.labels)), "draws": own.draws}
    shared["labelling"] = Labelling(**own.model_dump(include=set(Labelling.model_fields)))
    stages = [
        FewLabels(**shared),
        Adapt(**shared, probe=settings.probe),
        FewRows(probed=probed, size=size, covariance=settings.covariance),
    ]
    slug = point_slug(upstream, settings.probe)
    return upstream.point(settings, {stage.rule: plan.add(slug, stage) for stage in stages})


STUDY = Study(BudgetSettings, plan_point, f"{__package__}.report:BudgetFindings", report_version=6)
