"""Planning the domains and activations of one point, whether from text or from arrays."""

import logging
import shutil
import sys
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pydantic import PositiveInt

from probegeom.activations.model_record import IMPORTED, UNKNOWN, ModelRecord
from probegeom.activations.settings import (
    TOKEN_POOLINGS,
    AnyPooling,
    Layers,
    ModelSettings,
    resolve_layers,
)
from probegeom.data.domain import Domain, grouping_of
from probegeom.data.harmless import load_harmless
from probegeom.data.padding import padded_for_training
from probegeom.data.sources import DataSettings
from probegeom.errors import InputError, naming_model
from probegeom.geometry.probes.windows import WINDOW_TOKENS
from probegeom.hashing import digest
from probegeom.notes import with_severity
from probegeom.pipeline.manifest import ProbingFacts
from probegeom.pipeline.plan import Cost, Plan, Point
from probegeom.pipeline.store import KEY_LENGTH, Stored
from probegeom.settings import Settings
from probegeom.stages.domains import (
    PlannedDomain,
    StoredDomain,
    TokenReading,
    add_domain,
    plan_domains,
)
from probegeom.stages.extract import plan_layers
from probegeom.stages.imports import plan_imports
from probegeom.stages.models import pinned_model
from probegeom.stages.token_files import BYTES_PER_NUMBER


class UpstreamSettings(Settings):
    model: ModelSettings
    data: DataSettings
    layers: Layers
    pooling: AnyPooling
    window: PositiveInt = WINDOW_TOKENS


Chosen = TypeVar("Chosen", bound=UpstreamSettings)
# New files are read as the study's were, wherever those lie now.
LOCATIONS: Any = {"path": True, "mirror": True, "harmless": True, "files": {"__all__": {"path"}}}
# The usual figure for English, where a job's resources take a cautious one.
USUAL_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Upstream:
    """`origin` says what the activations are of, and `unused` which settings played no part. A
    `width` of 0 is not known before extraction. `model` has the settings that load it exactly.
    Probes that read tokens have a `window`, and may train on `harmless` rows too."""

    domains: list[PlannedDomain]
    layers: list[int]
    width: int
    stored: dict[str, StoredDomain]
    origin: ModelRecord
    unused: tuple[str, ...] = ()
    model: ModelSettings | None = None
    model_tags: dict[str, str] = field(default_factory=lambda: {"model_commit": UNKNOWN})
    window: int | None = None
    harmless: Domain | None = None

    @property
    def families(self) -> list[str]:
        return [planned.domain.family for planned in self.domains]

    def point(
        self, settings: Chosen, results: dict[str, Stored], report_cost: Cost | None = None
    ) -> Point[Chosen, ProbingFacts]:
        note = grouping_of([one.domain for one in self.domains])
        notes = [note] if note else []
        of_harmless = self.harmless.notes if self.harmless else ()
        if not self.window and (settings.data.harmless or settings.window != WINDOW_TOKENS):
            notes.append("Only pooling=window and attention use data.harmless and window.")
        facts = ProbingFacts(
            **dict(self.origin),
            domains=[one.facts for one in self.domains],
            notes=[*notes, *with_severity(of_harmless, "note")],
            warnings=[*self._reading_warnings(), *with_severity(of_harmless, "warning")],
            base=self.model.base if self.model else None,
            resolved=self.model.how_shown if self.model else {},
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
        return Upstream(domains, *imported, IMPORTED, unused=("model", "pooling", "window"))
    identity, pinned = pinned_model(plan, settings.model)
    with naming_model(settings.model.name):
        wanted = settings.layers
        if settings.model.states and isinstance(wanted, str):
            if not settings.model.state_layers:
                raise InputError(
                    "vLLM's files do not say which layers they hold. List them as its "
                    "eagle_aux_hidden_state_layer_ids did, in 'layers=[A,B]'."
                )
            wanted = list(settings.model.state_layers)
        layers = resolve_layers(wanted, identity.n_layers)
        stored = {
            one.domain.name: plan_layers(plan, settings.model, layers, settings.pooling, one, index)
            for index, one in enumerate(domains)
        }
    origin = ModelRecord(model=identity.name, commit=identity.commit, pooling=settings.pooling)
    found = Upstream(domains, layers, identity.width, stored, origin, (), pinned, identity.tags)
    return _with_tokens(plan, settings, found) if settings.pooling in TOKEN_POOLINGS else found


def _with_tokens(plan: Plan, settings: UpstreamSettings, upstream: Upstream) -> Upstream:
    needed = list(zip(upstream.domains, upstream.stored.values(), strict=True))

    def also(domain: Domain, model: ModelSettings, index: int) -> StoredDomain:
        planned = add_domain(plan, domain)
        stored = plan_layers(plan, model, upstream.layers, settings.pooling, planned, index)
        needed.append((planned, stored))
        return stored

    domains, stored = [one.domain for one in upstream.domains], {}
    harmless = load_harmless(settings.data, domains) if settings.data.harmless else None
    of_harmless = also(harmless, settings.model, 0) if harmless else None
    shared = TokenReading(settings.window, settings.pooling == "attention", of_harmless)
    for index, domain in enumerate(domains):
        reading = shared
        if harmless and (padded := padded_for_training(domain, harmless)).rows:
            reading = replace(shared, padded=also(padded, for_padded_rows(settings.model), index))
        stored[domain.name] = replace(upstream.stored[domain.name], tokens=reading)
    announce_tokens(plan, needed, upstream.width)
    return replace(upstream, stored=stored, window=settings.window, harmless=harmless)


def for_padded_rows(model: ModelSettings) -> ModelSettings:
    """`max_tokens` has been applied to the user's rows. Only the context limits our padding."""
    return model.model_copy(update={"max_tokens": sys.maxsize})


def announce_tokens(
    plan: Plan,
    needed: list[tuple[PlannedDomain, StoredDomain]],
    width: int,
    what: str = "Token states",
) -> None:
    """Say how much room the token states will take that are not stored or announced yet."""
    known: set[Stored] = plan.once("announced tokens", set)
    n_characters = 0
    for planned, stored in needed:
        new = [one for one in stored.layers.values() if one not in known and not one.is_whole()]
        n_characters += len(new) * sum(len(row.text) for row in planned.domain.rows)
        known.update(new)
    if n_characters:
        size = n_characters / USUAL_CHARACTERS_PER_TOKEN * width * BYTES_PER_NUMBER
        free = shutil.disk_usage(plan.root if plan.root.exists() else ".").free
        logging.getLogger(__name__).warning(
            "%s will take about %s MB in %s, which has %s MB free.",
            *(what, f"{size / 1e6:,.1f}", plan.root, f"{free / 1e6:,.0f}"),
        )
