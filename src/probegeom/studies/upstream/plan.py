"""Planning the domains and activations of one point."""

from dataclasses import dataclass
from typing import Any, Literal

from probegeom.activations.settings import ModelSettings, Pooling, resolve_layers
from probegeom.data.domain import Domain
from probegeom.data.groups import count_shared_texts
from probegeom.data.sources import DataSettings, load_domains
from probegeom.hashing import digest
from probegeom.pipeline.storage import Stored
from probegeom.pipeline.tasks import KEY_LENGTH, Plan
from probegeom.settings import OneOrMore, Settings
from probegeom.studies.upstream.models import pinned_model

DOMAINS_VERSION = 1
ACTIVATIONS_VERSION = 1


class UpstreamSettings(Settings):
    model: ModelSettings
    data: DataSettings
    layers: OneOrMore[int] | Literal["auto", "all"]
    pooling: Pooling


@dataclass(frozen=True)
class PlannedDomain:
    """`facts` describe the domain for a report."""

    domain: Domain
    rows: Stored
    texts_digest: str
    facts: dict[str, Any]


@dataclass(frozen=True)
class Upstream:
    """`inputs[domain]` labels that domain's outputs as `DomainInputs` expects them. `origin`
    says what the activations are of."""

    domains: list[PlannedDomain]
    layers: list[int]
    inputs: dict[str, dict[str, Stored]]
    origin: dict[str, str]

    def tags(self) -> dict[str, str]:
        content = digest({planned.domain.name: planned.rows.key for planned in self.domains})
        return {"model_commit": self.origin["commit"], "data_hash": content[:KEY_LENGTH]}


def plan_domains(plan: Plan, settings: DataSettings) -> list[PlannedDomain]:
    def add_all() -> list[PlannedDomain]:
        domains = load_domains(settings)
        shared = count_shared_texts(domains)
        return [_add_domain(plan, settings, domain, shared[domain.name]) for domain in domains]

    return plan.once(settings.model_dump_json(), add_all)


def plan_upstream(plan: Plan, settings: UpstreamSettings) -> Upstream:
    domains = plan_domains(plan, settings.data)
    identity, model = pinned_model(plan, settings.model)
    layers = resolve_layers(settings.layers, identity.n_layers)
    short_name = identity.name.rpartition("/")[2]
    context = {"model": model.model_dump()}
    inputs = {}
    for planned in domains:
        name = planned.domain.name
        inputs[name] = {"rows": planned.rows}
        for layer in layers:
            inputs[name][f"layer{layer}"] = plan.add(
                "activations",
                f"{name[:24]} {short_name[:24]} L{layer} {settings.pooling}",
                version=ACTIVATIONS_VERSION,
                settings={
                    "texts": planned.texts_digest,
                    "commit": identity.commit,
                    "dtype": model.dtype,
                    "max_tokens": model.max_tokens,
                    "layer": layer,
                    "pooling": settings.pooling,
                },
                # Only the texts are read, so corrected labels need no new extraction.
                unkeyed_inputs={"rows": planned.rows},
                context=context | {"domain": name},
                batch=f"{short_name[:40]}-{digest(context)[:KEY_LENGTH]}",
            )
    origin = {"model": identity.name, "commit": identity.commit, "pooling": settings.pooling}
    return Upstream(domains, layers, inputs, origin)


def rows_digest(domain: Domain) -> str:
    return digest([vars(row) for row in domain.rows])


def _add_domain(plan: Plan, settings: DataSettings, domain: Domain, shared: int) -> PlannedDomain:
    rows = plan.add(
        "domains",
        domain.name,
        version=DOMAINS_VERSION,
        settings={"rows": rows_digest(domain)},
        context={"data": settings.model_dump(), "domain": domain.name},
        batch="all",
    )
    facts = {
        "domain": domain.name,
        "family": domain.family,
        "rows": len(domain.rows),
        "positive": sum(row.label == 1 for row in domain.rows),
        "groups": len({row.group for row in domain.rows}),
        "shared_texts": shared,
        "provenance": domain.provenance,
    }
    return PlannedDomain(domain, rows, digest([row.text for row in domain.rows]), facts)
