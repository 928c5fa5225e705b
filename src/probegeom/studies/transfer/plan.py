"""The transfer study's tasks."""

from functools import partial

from probegeom.data.sources import DataSettings
from probegeom.errors import InputError
from probegeom.geometry.covariance.estimators import Estimator
from probegeom.geometry.covariance.nonlinear import NONLINEAR_MIN_DEGREES
from probegeom.pipeline.points import Point
from probegeom.pipeline.storage import Stored
from probegeom.pipeline.tasks import Plan
from probegeom.studies.transfer.costs import Size
from probegeom.studies.transfer.protocol import Protocol, check_enough_domains
from probegeom.studies.transfer.settings import Lda, ProbeSettings, TransferSettings
from probegeom.studies.upstream.domains import PlannedDomain, plan_domains
from probegeom.studies.upstream.imports import plan_given_probes
from probegeom.studies.upstream.plan import Upstream, plan_upstream
from probegeom.studies.upstream.stored import of_domain

SETTINGS = TransferSettings
PROBE_VERSION = 2
COVARIANCE_VERSION = 1
COMPARE_VERSION = 1
POOLED_VERSION = 1
REGRESS_VERSION = 1
CONTROLS_VERSION = 1
REPORT_VERSION = 2


def plan_point(plan: Plan, settings: TransferSettings) -> Point:
    protocol = Protocol.of(settings.protocol, settings.splits, settings.seed)
    check_domains(plan, settings.data, protocol, [settings.covariance.methods[0]], settings.probe)
    upstream = plan_upstream(plan, settings)
    names = list(upstream.inputs)
    split = {"layers": upstream.layers, "protocol": protocol.model_dump()}
    probing = split | {"probe": settings.probe.model_dump()}
    slug = point_slug(upstream, settings.probe)

    given = _given_probes(plan, settings.study.probes, upstream)
    size = Size.of(upstream, protocol.n_splits, len(settings.covariance.predictors()))
    probed = plan_probes(plan, upstream, settings.probe, protocol)
    probes = {f"{name}/probe": probed[f"{name}/probe"] for name in names}
    covariances = {
        f"{name}/covariance": plan.add(
            "covariance",
            name,
            version=COVARIANCE_VERSION,
            settings=split,
            inputs=inputs,
            cost=size.covariance(n_rows),
        )
        for (name, inputs), n_rows in zip(upstream.inputs.items(), size.rows, strict=True)
    }

    compare = plan.add(
        "compare",
        slug,
        version=COMPARE_VERSION,
        settings=split
        | {"domains": names, "given": list(given), "covariance": settings.covariance.model_dump()},
        inputs=probed | covariances | {f"{name}/given": source for name, source in given.items()},
        cost=size.compare(),
    )
    pooled = plan.add(
        "pooled_probe",
        slug,
        version=POOLED_VERSION,
        settings=probing | {"domains": names, "max_rows": settings.study.pooled_rows},
        inputs=probed,
        cost=size.pooled(settings.study.pooled_rows),
    )
    controls = plan.add(
        "controls",
        slug,
        version=CONTROLS_VERSION,
        settings=probing | {"domains": names, "has_text": not settings.data.array_files()},
        inputs=probed,
        cost=size.controls(),
    )
    regress = plan.add(
        "regress",
        slug,
        version=REGRESS_VERSION,
        settings={
            "families": [planned.domain.family for planned in upstream.domains],
            "weak_auroc": settings.study.weak_auroc,
            "seed": settings.seed,
        },
        inputs={"compare": compare},
        cost=size.regress(),
    )
    return Point(
        results={"compare": compare, "pooled": pooled, "controls": controls, "regress": regress}
        | probes,
        facts=upstream.origin | {"domains": [planned.facts for planned in upstream.domains]},
        tags=upstream.tags(),
        unused=upstream.unused,
        report_cost=size.report(),
    )


def plan_probes(
    plan: Plan, upstream: Upstream, probe: ProbeSettings, protocol: Protocol
) -> dict[str, Stored]:
    """Every domain's rows, activations and probes, labelled for a task that reads them all."""
    size = Size.of(upstream, protocol.n_splits)
    settings = {
        "layers": upstream.layers,
        "protocol": protocol.model_dump(),
        "probe": probe.model_dump(),
    }
    probed: dict[str, Stored] = {}
    for (name, inputs), n_rows in zip(upstream.inputs.items(), size.rows, strict=True):
        stored = plan.add(
            "probe",
            f"{name[:24]} {point_slug(upstream, probe)}",
            version=PROBE_VERSION,
            settings=settings | upstream.origin | {"domain": name},
            inputs=inputs,
            cost=size.probe(n_rows),
        )
        probed |= of_domain(name, inputs | {"probe": stored})
    return probed


def point_slug(upstream: Upstream, probe: ProbeSettings) -> str:
    return f"{upstream.origin['model'].rpartition('/')[2]} {probe.kind}"


def _given_probes(plan: Plan, pattern: str | None, upstream: Upstream) -> dict[str, Stored]:
    if pattern is None:
        return {}
    given = plan_given_probes(plan, pattern, upstream.layers, upstream.width, upstream.origin)
    return {f"given: {name}" if name in upstream.inputs else name: given[name] for name in given}


def check_domains(
    plan: Plan,
    data: DataSettings,
    protocol: Protocol,
    leading: list[Estimator],
    probe: ProbeSettings,
) -> None:
    """Refuse domains too few or too small for the protocol, the probe or a `leading` estimator."""
    domains = plan_domains(plan, data)
    check_enough_domains([planned.domain.name for planned in domains])
    needs_nonlinear = "nonlinear" in leading or (
        isinstance(probe, Lda) and probe.estimator == "nonlinear"
    )
    for planned in domains:
        n_fit = plan.once((planned.rows, protocol), partial(_fewest_fit_rows, planned, protocol))
        if needs_nonlinear and n_fit < NONLINEAR_MIN_DEGREES + 2:
            raise InputError(
                f"The nonlinear estimator needs {NONLINEAR_MIN_DEGREES + 2} fit rows, and "
                f"'{planned.domain.name}' has {n_fit}. Add rows, or use ledoit_wolf."
            )


def _fewest_fit_rows(planned: PlannedDomain, protocol: Protocol) -> int:
    labels = protocol.apply(planned.domain.rows)
    protocol.check(planned.domain.name, labels)
    return min(int(split.fit.sum()) for split in labels.splits)
