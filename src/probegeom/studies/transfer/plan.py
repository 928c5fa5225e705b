"""The transfer study's settings and tasks."""

from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from probegeom.pipeline.plan import Plan, Point
from probegeom.pipeline.study import Study
from probegeom.probing.comparison import N_RANK_STEPS
from probegeom.probing.protocol import Protocol
from probegeom.probing.settings import Analysis
from probegeom.settings import OneOrMore, Settings, Share
from probegeom.stages.covariance import plan_covariances
from probegeom.stages.imports import plan_given_probes
from probegeom.stages.probe import check_domains, plan_probes, point_slug
from probegeom.stages.upstream import UpstreamSettings, plan_upstream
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


class TransferSettings(Analysis, UpstreamSettings):
    study: StudySettings


def plan_point(plan: Plan, settings: TransferSettings) -> Point:
    own, probe, covariance = settings.study, settings.probe, settings.covariance
    protocol = Protocol.of(settings.protocol, settings.splits, settings.seed)
    check_domains(plan, settings.data, protocol, covariance.methods[:1], probe)
    upstream = plan_upstream(plan, settings)
    given, homes = (
        plan_given_probes(plan, own.probes, own.trained_on or {}, upstream)
        if own.probes
        else ({}, {})
    )
    probed, size = plan_probes(plan, upstream, probe, protocol)
    spectra = plan_covariances(plan, probed, size)
    n_values, has_text = count_values(covariance), not settings.data.array_files()

    add = partial(plan.add, point_slug(upstream, probe))
    of_pairs: dict[str, Any] = {"probed": probed, "size": size, "spectra": spectra, "given": given}
    evaluated = add(Evaluate(**of_pairs, trained_on=homes))
    compared = add(Compare(**of_pairs, covariance=covariance, evaluation=evaluated))
    regress = Regress(
        families=upstream.families,
        weak_auroc=own.weak_auroc,
        seed=settings.seed,
        compare=compared,
        estimate=size.pairs(n_values),
    )
    results = {
        "evaluate": evaluated,
        "compare": compared,
        "pooled": add(
            PooledProbe(
                probed=probed,
                size=size,
                probe=probe,
                max_rows=own.pooled_rows,
                families=upstream.families,
                origin=upstream.origin,
            )
        ),
        "controls": add(RunControls(probed=probed, size=size, probe=probe, has_text=has_text)),
        "regress": add(regress),
    }
    results |= {f"{name}/probe": one for name, one in probed.probes.items()}
    results |= {f"{name}/given": one for name, one in given.items()}
    return upstream.point(results, size.pairs(n_values + N_RANK_STEPS))


STUDY = Study(
    TransferSettings, plan_point, f"{__package__}.report:TransferFindings", report_version=6
)
