"""Planning the domains and activations of one point, whether from text or from arrays."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, TypeVar

from probegeom.activations.model_record import IMPORTED, UNKNOWN, ModelRecord
from probegeom.activations.settings import Layers, ModelSettings, Pooling, resolve_layers
from probegeom.data.domain import grouping_of
from probegeom.data.sources import DataSettings
from probegeom.errors import naming_model
from probegeom.hashing import digest
from probegeom.notes import with_severity
from probegeom.pipeline.manifest import ProbingFacts
from probegeom.pipeline.plan import Cost, Plan, Point
from probegeom.pipeline.store import KEY_LENGTH, Stored
from probegeom.settings import Settings
from probegeom.stages.domains import PlannedDomain, StoredDomain, plan_domains
from probegeom.stages.extract import plan_layers
from probegeom.stages.imports import plan_imports
from probegeom.stages.models import pinned_model


class UpstreamSettings(Settings):
    model: ModelSettings
    data: DataSettings
    layers: Layers
    pooling: Pooling


Chosen = TypeVar("Chosen", bound=UpstreamSettings)
# New files are read as the study's were, wherever those lie now.
LOCATIONS: Any = {"path": True, "mirror": True, "files": {"__all__": {"path"}}}


@dataclass(frozen=True)
class Upstream:
    """`origin` says what the activations are of, and `unused` which settings played no part. A
    `width` of 0 is not known before extraction. `base` is where an adapter's base was found."""

    domains: list[PlannedDomain]
    layers: list[int]
    width: int
    stored: dict[str, StoredDomain]
    origin: ModelRecord
    unused: tuple[str, ...] = ()
    base: str | None = None
    model_tags: dict[str, str] = field(default_factory=lambda: {"model_commit": UNKNOWN})

    @property
    def families(self) -> list[str]:
        return [planned.domain.family for planned in self.domains]

    def point(
        self, settings: Chosen, results: dict[str, Stored], report_cost: Cost | None = None
    ) -> Point[Chosen, ProbingFacts]:
        note = grouping_of([one.domain for one in self.domains])
        facts = ProbingFacts(
            **dict(self.origin),
            domains=[one.facts for one in self.domains],
            notes=[note] if note else [],
            warnings=self._reading_warnings(),
            base=self.base,
        )
        content = digest({planned.domain.name: planned.rows.key for planned in self.domains})
        tags = self.model_tags | {"data_hash": content[:KEY_LENGTH]}
        reading = {"data": settings.data.model_dump(exclude=LOCATIONS, exclude_none=True)}
        return Point(settings, results, facts, tags, report_cost or Cost(), self.unused, reading)

    def _reading_warnings(self) -> list[str]:
        names = defaultdict(list)
        for domain in (planned.domain for planned in self.domains):
            for warning in with_severity(domain.notes, "warning"):
                names[warning].append(domain.name)
        return [f"In {', '.join(own)}: {warning}" for warning, own in names.items()]


def plan_upstream(plan: Plan, settings: UpstreamSettings) -> Upstream:
    # Most points of a sweep share this part, and it has the most tasks.
    key = settings.model_dump_json(include=set(UpstreamSettings.model_fields))
    return plan.once(key, lambda: _plan_upstream(plan, settings))


def _plan_upstream(plan: Plan, settings: UpstreamSettings) -> Upstream:
    domains = plan_domains(plan, settings.data)
    if settings.data.array_files():
        imported = plan_imports(plan, settings.data, domains, settings.layers)
        return Upstream(domains, *imported, IMPORTED, unused=("model", "pooling"))
    identity, pinned = pinned_model(plan, settings.model)
    with naming_model(settings.model.name):
        layers = resolve_layers(settings.layers, identity.n_layers)
        stored = {
            one.domain.name: plan_layers(plan, settings.model, layers, settings.pooling, one, index)
            for index, one in enumerate(domains)
        }
    origin = ModelRecord(model=identity.name, commit=identity.commit, pooling=settings.pooling)
    return Upstream(domains, layers, identity.width, stored, origin, (), pinned.base, identity.tags)
