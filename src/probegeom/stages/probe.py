"""The stage that trains a domain's probes, and the base of the stages that read all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import model_validator

from probegeom.activations.model_record import ModelRecord
from probegeom.activations.settings import TOKEN_POOLINGS
from probegeom.errors import InputError
from probegeom.files import Arrays, read_arrays
from probegeom.geometry.covariance.estimators import NONLINEAR_MIN_DEGREES, Estimator
from probegeom.geometry.probes.fits import N_FOLDS
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.windows import States
from probegeom.pipeline.manifest import ProbingFacts
from probegeom.pipeline.plan import Cost, Plan, Point, Stage, Unkeyed
from probegeom.pipeline.store import Stored
from probegeom.probing.fitting import (
    SplitProbes,
    chosen_by_split,
    fit_ordinary,
    fit_splits,
    headline_index,
    stack_field,
)
from probegeom.probing.pooled import PooledDomains
from probegeom.probing.protocol import Protocol, family_numbers
from probegeom.probing.rehearsal import ProbedLayer
from probegeom.probing.settings import Analysis, Lda, ProbeSettings
from probegeom.stages.costs import Size
from probegeom.stages.domains import PlannedDomain, StoredDomain, plan_domains
from probegeom.stages.probe_files import PROBES_FILE, write_probes
from probegeom.stages.upstream import Upstream, UpstreamSettings


class ProbingSettings(Analysis, UpstreamSettings):
    """Those of every study that trains probes. POOLINGS are the ones that it can use."""

    POOLINGS: ClassVar[tuple[str, ...]] = ("last", "mean")

    @model_validator(mode="after")
    def _can_pool(self) -> Self:
        if self.pooling not in self.POOLINGS:
            raise ValueError(f"This study takes pooling={' or '.join(self.POOLINGS)}. Choose one.")
        if self.pooling in TOKEN_POOLINGS and self.protocol == "in_sample":
            raise ValueError("protocol=in_sample is for pooled states. Set pooling=last or mean.")
        return self

    @property
    def splitting(self) -> Protocol:
        return Protocol.of(self.protocol, self.splits, self.seed)


def origin_columns(point: Point[ProbingSettings, ProbingFacts]) -> dict[str, Any]:
    """Where the probes come from, for the rows of a study's tables."""
    facts = point.facts
    return {"model": facts.model, "pooling": facts.pooling, "probe": point.settings.probe.kind}


class OnOneDomain(Stage):
    """The base of a stage that reads one domain."""

    layers: list[int]
    protocol: Protocol
    stored: Unkeyed[StoredDomain]

    def inputs(self) -> dict[str, Stored]:
        return self.stored.labelled()


class TrainProbes(OnOneDomain, name="probe", version=3):
    """A probe for each layer and split, and one on all rows for use elsewhere."""

    probe: ProbeSettings
    model: str
    commit: str
    pooling: str
    window: int | None
    domain: str

    def write(self, folder: Path) -> None:
        labels, seed = self.stored.labels(self.protocol), self.protocol.seed
        on_all_rows = {}
        per_split: Arrays = {}
        for layer in self.layers:
            rows, computed = self.stored.states(layer), self.stored.how_computed(layer)
            probes = fit_splits(rows, labels, self.probe, self.protocol)
            per_split |= {_prefix(layer) + name: one for name, one in probes.as_arrays().items()}
            on_all_rows[layer] = fit_ordinary(
                rows, labels.positive, labels.groups, self.probe, seed
            )
        write_probes(folder / PROBES_FILE, on_all_rows, self.settings() | computed, per_split)


def _prefix(layer: int) -> str:
    return f"layer{layer}.split_"


def _split_probes(arrays: Arrays, layer: int) -> SplitProbes:
    return SplitProbes.from_arrays({k.removeprefix(_prefix(layer)): arrays[k] for k in arrays})


@dataclass(frozen=True)
class ChosenProbes:
    """One split's, by domain, at the `layer` that its own training rows choose."""

    layer: int
    probes: Probes
    cv_auroc: list[float]


@dataclass(frozen=True)
class ProbedDomains:
    """Every domain's rows, activations and probes in the store, by its name."""

    domains: dict[str, StoredDomain]
    probes: dict[str, Stored]
    layers: list[int]
    protocol: Protocol

    def labelled(self) -> dict[str, Stored]:
        return {
            f"{name}/{label}": output
            for name, domain in self.domains.items()
            for label, output in (domain.labelled() | {"probe": self.probes[name]}).items()
        }

    def read_probes(self) -> list[list[SplitProbes]]:
        """By domain and layer."""
        files = (read_arrays(stored.file(PROBES_FILE))[0] for stored in self.probes.values())
        return [[_split_probes(arrays, layer) for layer in self.layers] for arrays in files]

    def by_split(self) -> list[ChosenProbes]:
        every = self.read_probes()
        return [
            ChosenProbes(
                self.layers[at],
                Probes.stack([own[at].probes[k] for own in every]),
                [own[at].cv_auroc[k] for own in every],
            )
            for k, at in enumerate(chosen_by_split(stack_field(every, "cv_auroc")))
        ]

    def states_at(self, layer: int) -> Callable[[int], States]:
        """What probes read of the domain with that number."""
        domains = list(self.domains.values())
        return lambda domain: domains[domain].states(layer)

    def at_headline(self) -> ProbedLayer:
        probes, domains = self.read_probes(), list(self.domains.values())
        index = headline_index(stack_field(probes, "cv_auroc"))
        layer = self.layers[index]
        return ProbedLayer(
            layer,
            [one.labels(self.protocol).without_huge(one.activations(layer)) for one in domains],
            lambda domain: domains[domain].activations(layer),
            Probes.stack([own[index].probes for own in probes], axis=1),
            self.protocol.seed,
        )


class AcrossDomains(Stage):
    """The base of a stage that reads every domain and its probes."""

    probed: Unkeyed[ProbedDomains]
    size: Unkeyed[Size]

    def settings(self) -> dict[str, Any]:
        probed = self.probed
        shared = {"domains": list(probed.domains), "layers": probed.layers}
        return shared | {"protocol": probed.protocol.model_dump()} | super().settings()

    def inputs(self) -> dict[str, Stored]:
        return self.probed.labelled()


class WithGivenProbes(AcrossDomains):
    """The base of a stage that also reads the user's own probes."""

    given: Unkeyed[dict[str, Stored]]

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"given": list(self.given)}

    def inputs(self) -> dict[str, Stored]:
        return super().inputs() | {f"{name}/given": one for name, one in self.given.items()}


class OnPooledDomains(AcrossDomains):
    """The base of a stage that fits on all domains together, and saves probes for use elsewhere."""

    probe: ProbeSettings
    max_rows: int
    families: list[str]
    origin: ModelRecord

    def pooled(self, at: ProbedLayer) -> PooledDomains:
        families, every = family_numbers(self.families), range(len(self.families))
        states = self.probed.states_at(at.layer)
        return PooledDomains(at.labels, states, families, every, self.probe, self.max_rows, at.seed)

    def fitting(self, n_probes: int) -> Cost:
        rows = self.size.rows
        n_rows = min(self.max_rows, sum(rows)) if len(rows) > 1 else rows[0]
        return self.size.fitting(n_rows, n_probes * count_fits(self.probe))

    def about(self, name: str) -> dict[str, Any]:
        """For the file of a probe of that name."""
        trained_on, probe = list(self.probed.domains), self.probe.model_dump()
        return dict(self.origin, domain=name, trained_on=trained_on, probe=probe)


def plan_probes(
    plan: Plan, upstream: Upstream, probe: ProbeSettings, protocol: Protocol
) -> tuple[ProbedDomains, Size]:
    rows = [len(one.domain.rows) for one in upstream.domains]
    n_characters = sum(one.n_characters for one in upstream.domains)
    size = Size(rows, upstream.width, len(upstream.layers) * protocol.n_splits, n_characters)
    if upstream.window:
        size = size.with_tokens(upstream.harmless)
    origin = upstream.origin.model_dump()
    origin["window"] = upstream.window
    train = partial(TrainProbes, layers=upstream.layers, protocol=protocol, probe=probe, **origin)
    probes = {}
    for (name, stored), n_rows in zip(upstream.stored.items(), rows, strict=True):
        # The folds of a split's training rows come to about two fits on all rows.
        cost = size.fitting(n_rows, 2 * size.n_sites * count_fits(probe))
        stage = train(domain=name, stored=stored, estimate=cost)
        probes[name] = plan.add(f"{name[:24]} {point_slug(upstream, probe)}", stage)
    return ProbedDomains(upstream.stored, probes, upstream.layers, protocol), size


def count_fits(probe: ProbeSettings) -> int:
    """For one probe, with those that choose its penalty."""
    n_candidates = len(probe.candidates())
    return 1 + N_FOLDS * n_candidates if n_candidates > 1 else 1


def point_slug(upstream: Upstream, probe: ProbeSettings) -> str:
    return f"{upstream.origin.model.rpartition('/')[2]} {probe.kind}"


def check_domains(plan: Plan, settings: ProbingSettings, leading: list[Estimator]) -> None:
    """Refuse domains too small for the protocol, the probe or a `leading` estimator."""
    domains, protocol, probe = plan_domains(plan, settings.data), settings.splitting, settings.probe
    for domain in (planned.domain for planned in domains):
        if len(labels := set(domain.labels)) == 1 and len(domain.rows) > 1:
            raise InputError(
                f"The domain '{domain.name}' has only label {labels.pop()}, and a probe needs "
                "both. If each file holds one class, join them into a domain: "
                "'data.files=[{path:good.csv,domain:all},{path:bad.csv,domain:all}]'. "
                "Otherwise see how its labels are read with `probegeom inspect`."
            )
    needs_nonlinear = "nonlinear" in leading or (
        isinstance(probe, Lda) and probe.estimator == "nonlinear"
    )
    for planned in domains:
        n_fit = plan.once((planned.rows, protocol), partial(_fewest_fit_rows, planned, protocol))
        if needs_nonlinear and n_fit < NONLINEAR_MIN_DEGREES + 2:
            raise InputError(
                f"The nonlinear estimator needs {NONLINEAR_MIN_DEGREES + 2} training rows, and "
                f"'{planned.domain.name}' has {n_fit}. Add rows, or use ledoit_wolf."
            )


def _fewest_fit_rows(planned: PlannedDomain, protocol: Protocol) -> int:
    labels = protocol.apply(planned.domain.rows)
    protocol.check(planned.domain.name, labels)
    return min(int(split.fit.sum()) for split in labels.splits)
