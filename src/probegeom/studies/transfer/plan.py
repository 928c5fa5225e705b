"""The transfer study's tasks."""

from functools import partial

from probegeom.errors import InputError
from probegeom.geometry.names import NONLINEAR_MIN_DEGREES
from probegeom.pipeline.points import Point
from probegeom.pipeline.storage import Stored
from probegeom.pipeline.tasks import Plan
from probegeom.studies.transfer.costs import Size
from probegeom.studies.transfer.protocol import Protocol, check_enough_domains
from probegeom.studies.transfer.settings import Lda, TransferSettings
from probegeom.studies.upstream.domains import PlannedDomain, plan_domains
from probegeom.studies.upstream.imports import plan_given_probes
from probegeom.studies.upstream.plan import Upstream, plan_upstream
from probegeom.studies.upstream.stored import of_domain

SETTINGS = TransferSettings
PROBE_VERSION = 1
COVARIANCE_VERSION = 1
COMPARE_VERSION = 1
POOLED_VERSION = 1
REGRESS_VERSION = 1
REPORT_VERSION = 1


def plan_point(plan: Plan, settings: TransferSettings) -> Point:
    protocol = Protocol.of(settings.protocol, settings.splits, settings.seed)
    _check_domains(plan, settings, protocol)
    upstream = plan_upstream(plan, settings)
    names = list(upstream.inputs)
    split = {"layers": upstream.layers, "protocol": protocol.model_dump()}
    probing = split | {"probe": settings.probe.model_dump()}
    slug = f"{upstream.origin['model'].rpartition('/')[2]} {settings.probe.kind}"

    given = _given_probes(plan, settings.study.probes, upstream)
    size = Size(
        [len(one.domain.rows) for one in upstream.domains],
        upstream.width,
        len(upstream.layers) * protocol.n_splits,
        len(settings.covariance.predictors()),
    )

    probes: dict[str, Stored] = {}
    probed: dict[str, Stored] = {}
    covariances: dict[str, Stored] = {}
    for (name, inputs), n_rows in zip(upstream.inputs.items(), size.rows, strict=True):
        probe = plan.add(
            "probe",
            f"{name[:24]} {slug}",
            version=PROBE_VERSION,
            settings=probing | upstream.origin | {"domain": name},
            inputs=inputs,
            cost=size.probe(n_rows),
        )
        covariance = plan.add(
            "covariance",
            name,
            version=COVARIANCE_VERSION,
            settings=split,
            inputs=inputs,
            cost=size.covariance(n_rows),
        )
        probes |= of_domain(name, {"probe": probe})
        probed |= of_domain(name, inputs | {"probe": probe})
        covariances |= of_domain(name, {"covariance": covariance})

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
        results={"compare": compare, "pooled": pooled, "regress": regress} | probes,
        facts=upstream.origin | {"domains": [planned.facts for planned in upstream.domains]},
        tags=upstream.tags(),
        unused=upstream.unused,
        report_cost=size.report(),
    )


def _given_probes(plan: Plan, pattern: str | None, upstream: Upstream) -> dict[str, Stored]:
    if pattern is None:
        return {}
    given = plan_given_probes(plan, pattern, upstream.layers, upstream.width, upstream.origin)
    return {f"given: {name}" if name in upstream.inputs else name: given[name] for name in given}


def _check_domains(plan: Plan, settings: TransferSettings, protocol: Protocol) -> None:
    domains = plan_domains(plan, settings.data)
    check_enough_domains([planned.domain.name for planned in domains])
    needs_nonlinear = settings.covariance.methods[0] == "nonlinear" or (
        isinstance(settings.probe, Lda) and settings.probe.estimator == "nonlinear"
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
