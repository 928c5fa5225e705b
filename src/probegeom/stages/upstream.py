"""Planning the domains and activations of one point, whether from text or from arrays."""

from dataclasses import dataclass, field

from probegeom.activations.settings import Layers, ModelSettings, Pooling, resolve_layers
from probegeom.data.domain import grouping_of
from probegeom.data.sources import DataSettings
from probegeom.errors import naming_model
from probegeom.hashing import digest
from probegeom.pipeline.plan import Cost, Plan, Point
from probegeom.pipeline.store import KEY_LENGTH, Stored
from probegeom.settings import Settings
from probegeom.stages.domains import PlannedDomain, StoredDomain, plan_domains
from probegeom.stages.extract import plan_layers
from probegeom.stages.imports import UNKNOWN, plan_imports
from probegeom.stages.models import pinned_model


class UpstreamSettings(Settings):
    model: ModelSettings
    data: DataSettings
    layers: Layers
    pooling: Pooling


@dataclass(frozen=True)
class Upstream:
    """`origin` says what the activations are of, and `unused` which settings played no part. A
    `width` of 0 is not known before extraction. `base` is where an adapter's base was found."""

    domains: list[PlannedDomain]
    layers: list[int]
    width: int
    stored: dict[str, StoredDomain]
    origin: dict[str, str]
    positive_label: object
    unused: tuple[str, ...] = ()
    base: str | None = None
    model_tags: dict[str, str] = field(default_factory=lambda: {"model_commit": UNKNOWN})

    @property
    def families(self) -> list[str]:
        return [planned.domain.family for planned in self.domains]

    def point(self, results: dict[str, Stored], report_cost: Cost | None = None) -> Point:
        # `predict` reads new files with the study's positive label, so it is part of the key.
        facts = {
            "domains": [one.facts for one in self.domains],
            "positive_label": self.positive_label,
        }
        if note := grouping_of([one.domain for one in self.domains]):
            facts["notes"] = [note]
        facts |= {"base": self.base} if self.base else {}
        content = digest({planned.domain.name: planned.rows.key for planned in self.domains})
        tags = self.model_tags | {"data_hash": content[:KEY_LENGTH]}
        return Point(results, self.origin | facts, tags, report_cost or Cost(), self.unused)


def plan_upstream(plan: Plan, settings: UpstreamSettings) -> Upstream:
    # Most points of a sweep share this part, and it has the most tasks.
    key = settings.model_dump_json(include=set(UpstreamSettings.model_fields))
    return plan.once(key, lambda: _plan_upstream(plan, settings))


def _plan_upstream(plan: Plan, settings: UpstreamSettings) -> Upstream:
    domains, label = plan_domains(plan, settings.data), settings.data.positive_label
    if settings.data.array_files():
        imported = plan_imports(plan, settings.data, domains, settings.layers)
        origin = {"model": "imported", "commit": UNKNOWN, "pooling": UNKNOWN}
        return Upstream(domains, *imported, origin, label, unused=("model", "pooling"))
    identity, pinned = pinned_model(plan, settings.model)
    with naming_model(settings.model.name):
        layers = resolve_layers(settings.layers, identity.n_layers)
        stored = {
            one.domain.name: plan_layers(plan, settings.model, layers, settings.pooling, one, index)
            for index, one in enumerate(domains)
        }
    origin = {"model": identity.name, "commit": identity.commit, "pooling": settings.pooling}
    return Upstream(
        domains,
        layers,
        identity.width,
        stored,
        origin,
        label,
        (),
        pinned.base,
        identity.tags,
    )
