"""The transfer study's settings and tasks."""

from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import Field, model_validator

from probegeom.activations.settings import AnyPooling
from probegeom.pipeline.manifest import ProbingFacts
from probegeom.pipeline.plan import Plan, Point
from probegeom.pipeline.study import Study
from probegeom.probing.comparison import N_RANK_STEPS
from probegeom.settings import OneOrMore, Settings, Share
from probegeom.stages.covariance import plan_covariances
from probegeom.stages.imports import plan_given_probes
from probegeom.stages.probe import ProbingSettings, check_domains, plan_probes, point_slug
from probegeom.stages.served import with_requests_as_text
from probegeom.stages.upstream import plan_upstream
from probegeom.studies.transfer.stages import (
    Compare,
    Evaluate,
    PooledProbe,
    Regress,
    RunControls,
    count_values,
)


class StudySettings(Settings):
    kind: Literal["transfer"]
    weak_auroc: Share
    pooled_rows: Annotated[int, Field(ge=20)]
    probes: str | None
    trained_on: dict[str, OneOrMore[str]] | None = None

    @model_validator(mode="after")
    def _has_probes(self) -> Self:
        if self.trained_on and not self.probes:
            raise ValueError("study.trained_on is about your own probes; add study.probes")
        return self


class TransferSettings(ProbingSettings):
    POOLINGS: ClassVar = get_args(AnyPooling)

    study: StudySettings


TransferPoint = Point[TransferSettings, ProbingFacts]


def plan_point(plan: Plan, settings: TransferSettings) -> TransferPoint:
    settings = with_requests_as_text(plan, settings)
    own, probe, covariance = settings.study, settings.probe, settings.covariance
    check_domains(plan, settings, covariance.methods[:1])
    upstream = plan_upstream(plan, settings)
    given, homes = (
        plan_given_probes(plan, own.probes, own.trained_on or {}, upstream)
        if own.probes
        else ({}, {})
    )
    probed, size = plan_probes(plan, upstream, probe, settings.splitting)
    spectra = plan_covariances(plan, probed, size)
    n_values, has_text = count_values(covariance), not settings.data.array_files()

    add = partial(plan.add, point_slug(upstream, probe))
    shared: dict[str, Any] = {"probed": probed, "size": size}
    evaluated = add(Evaluate(**shared, spectra=spectra, given=given, trained_on=homes))
    compared = add(
        Compare(**shared, spectra=spectra, given=given, covariance=covariance, evaluation=evaluated)
    )
    regress = Regress(
        families=upstream.families,
        weak_auroc=own.weak_auroc,
        seed=settings.seed,
        compare=compared,
        estimate=size.pairs(n_values),
    )
    pooled = PooledProbe(
        **shared,
        probe=probe,
        max_rows=own.pooled_rows,
        families=upstream.families,
        origin=upstream.origin,
    )
    results = {
        "evaluate": evaluated,
        "compare": compared,
        "pooled": add(pooled),
        "controls": add(RunControls(**shared, probe=probe, has_text=has_text)),
        "regress": add(regress),
    }
    results |= {f"{name}/probe": one for name, one in probed.probes.items()}
    results |= {f"{name}/given": one for name, one in given.items()}
    return upstream.point(settings, results, size.pairs(n_values + N_RANK_STEPS))


STUDY = Study(
    TransferSettings, plan_point, f"{__package__}.report:TransferFindings", report_version=8
)
