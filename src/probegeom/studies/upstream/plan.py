"""Planning the domains and activations of one point."""

from dataclasses import dataclass
from typing import Literal

from probegeom.activations.settings import ModelSettings, Pooling, resolve_layers
from probegeom.data.sources import DataSettings
from probegeom.hashing import digest
from probegeom.pipeline.storage import Stored
from probegeom.pipeline.tasks import KEY_LENGTH, Plan
from probegeom.settings import OneOrMore, Settings
from probegeom.studies.upstream.costs import extraction_cost
from probegeom.studies.upstream.domains import PlannedDomain, plan_domains
from probegeom.studies.upstream.imports import plan_imports
from probegeom.studies.upstream.models import pinned_model, plan_fetch

ACTIVATIONS_VERSION = 1
UNKNOWN = "unknown"


class UpstreamSettings(Settings):
    model: ModelSettings
    data: DataSettings
    layers: OneOrMore[int] | Literal["auto", "all"]
    pooling: Pooling


@dataclass(frozen=True)
class Upstream:
    """`inputs[domain]` labels that domain's outputs as `DomainInputs` expects them. `origin` says
    what the activations are of, and `unused` which settings played no part. A `width` of 0 is not
    known before extraction."""

    domains: list[PlannedDomain]
    layers: list[int]
    width: int
    inputs: dict[str, dict[str, Stored]]
    origin: dict[str, str]
    unused: tuple[str, ...] = ()

    def tags(self) -> dict[str, str]:
        content = digest({planned.domain.name: planned.rows.key for planned in self.domains})
        return {"model_commit": self.origin["commit"], "data_hash": content[:KEY_LENGTH]}


def plan_upstream(plan: Plan, settings: UpstreamSettings) -> Upstream:
    # Most points of a sweep share this part, and it has the most tasks.
    key = settings.model_dump_json(include=set(UpstreamSettings.model_fields))
    return plan.once(key, lambda: _plan_upstream(plan, settings))


def _plan_upstream(plan: Plan, settings: UpstreamSettings) -> Upstream:
    domains = plan_domains(plan, settings.data)
    if not settings.data.array_files():
        return plan_extraction(plan, settings.model, settings.layers, settings.pooling, domains)
    layers, width, inputs = plan_imports(plan, settings.data, domains, settings.layers)
    origin = {"model": "imported", "commit": UNKNOWN, "pooling": UNKNOWN}
    return Upstream(domains, layers, width, inputs, origin, unused=("model", "pooling"))


def plan_extraction(
    plan: Plan,
    settings: ModelSettings,
    wanted: list[int] | Literal["auto", "all"],
    pooling: Pooling,
    domains: list[PlannedDomain],
) -> Upstream:
    identity, model = pinned_model(plan, settings)
    layers = resolve_layers(wanted, identity.n_layers)
    fetched = plan_fetch(plan, identity, model)
    short_name = identity.name.rpartition("/")[2]
    context = {"model": model.model_dump()}
    numerics = model.model_dump(include={"dtype", "max_tokens", "prefix_tree", "trust_remote_code"})
    # Batch sizes differ only by rounding, but single rows are the remedy for inexact batching.
    numerics |= {"unbatched": True} if model.batch_tokens == 1 else {}
    numerics |= {"commit": identity.commit, "pooling": pooling}
    inputs = {}
    for index, planned in enumerate(domains):
        name = planned.domain.name
        inputs[name] = {"rows": planned.rows}
        for layer in layers:
            inputs[name][f"layer{layer}"] = plan.add(
                "activations",
                f"{name[:24]} {short_name[:24]} L{layer} {pooling}",
                version=ACTIVATIONS_VERSION,
                settings=numerics | {"texts": planned.texts_digest, "layer": layer},
                # Only the texts are read, so corrected labels need no new extraction.
                unkeyed_inputs={"rows": planned.rows} | fetched,
                context=context | {"domain": name},
                batch=f"{short_name[:36]}-{digest(context)[:KEY_LENGTH]}-{index % model.shards}",
                cost=extraction_cost(identity, model, planned, layers),
            )
    origin = {"model": identity.name, "commit": identity.commit, "pooling": pooling}
    return Upstream(domains, layers, identity.width, inputs, origin)
