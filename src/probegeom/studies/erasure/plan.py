"""The erasure study's settings and tasks. It shares activations and probes with transfer."""

from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from probegeom.errors import InputError
from probegeom.pipeline.manifest import ProbingFacts
from probegeom.pipeline.plan import Plan, Point
from probegeom.pipeline.study import Study
from probegeom.probing.protocol import Protocol
from probegeom.probing.settings import Lda, ProbeSettings
from probegeom.settings import Settings
from probegeom.stages.domains import PlannedDomain, plan_domains
from probegeom.stages.probe import ProbingSettings, check_domains, plan_probes, point_slug
from probegeom.stages.served import with_requests_as_text
from probegeom.stages.upstream import plan_upstream
from probegeom.studies.erasure.damage import MIN_ROWS_PER_CLASS, Erase, MeasureLeak, Parts
from probegeom.studies.erasure.directions import FindDirections

Count = Annotated[int, Field(ge=1, le=99)]


class StudySettings(Settings):
    kind: Literal["erasure"]
    general: Count
    specific: Count
    pooled_rows: Annotated[int, Field(ge=20)]


class ErasureSettings(ProbingSettings):
    study: StudySettings
    protocol: Literal["held_out"]

    @field_validator("probe")
    @classmethod
    def _suits_erased_rows(cls, probe: ProbeSettings) -> ProbeSettings:
        if isinstance(probe, Lda) and probe.estimator in ("empirical", "nonlinear"):
            raise ValueError(
                "erased rows have no variance in one direction, which this estimator cannot "
                "invert; use probe.estimator=ledoit_wolf"
            )
        return probe


ErasurePoint = Point[ErasureSettings, ProbingFacts]


def plan_point(plan: Plan, settings: ErasureSettings) -> ErasurePoint:
    settings = with_requests_as_text(plan, settings)
    own, probe, leading = settings.study, settings.probe, settings.covariance.for_inverting()
    protocol = settings.splitting
    check_domains(plan, settings, leading.methods)
    for planned in plan_domains(plan, settings.data):
        plan.once(("parts", planned.rows, protocol), partial(_check_parts, planned, protocol))
    upstream = plan_upstream(plan, settings)
    probed, size = plan_probes(plan, upstream, probe, protocol)
    shared: dict[str, Any] = {"probed": probed, "size": size, "probe": probe}
    stages = [
        Erase(**shared, covariance=leading, families=upstream.families),
        MeasureLeak(**shared, covariance=settings.covariance),
        FindDirections(
            **shared,
            families=upstream.families,
            n_general=own.general,
            n_specific=own.specific,
            max_rows=own.pooled_rows,
            origin=upstream.origin,
        ),
    ]
    results = {stage.rule: plan.add(point_slug(upstream, probe), stage) for stage in stages}
    # `fit` finds the rows behind a saved direction through these.
    results |= {f"{name}/probe": one for name, one in probed.probes.items()}
    return upstream.point(settings, results)


def _check_parts(planned: PlannedDomain, protocol: Protocol) -> None:
    domain = planned.domain
    if (fewest := Parts.of(domain.rows, protocol).fewest_of_a_class()) < MIN_ROWS_PER_CLASS:
        raise InputError(
            f"The domain '{domain.name}' is too small to erase: a probe is refitted on a quarter "
            f"of its {len(domain.rows)} rows, and one quarter has {fewest} of a class where "
            f"{MIN_ROWS_PER_CLASS} are needed. Give it more groups of both classes, or raise "
            "data.max_rows."
        )


STUDY = Study(
    ErasureSettings, plan_point, f"{__package__}.report:ErasureFindings", report_version=3
)
