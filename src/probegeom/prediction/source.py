"""The finished study whose probes are put to use, and what it left in the store."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import AliasPath, ConfigDict, Field

from probegeom.activations.borrowed import Borrowed
from probegeom.activations.model_record import UNKNOWN
from probegeom.activations.settings import AnyPooling, Layers, ModelSettings
from probegeom.data.domain import Domain, Row
from probegeom.data.groups import grouped
from probegeom.data.reading.arrow import HUB_ADDRESS
from probegeom.data.sources import DataSettings
from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats, Integers
from probegeom.geometry.probes.linear import Probe, Probes
from probegeom.geometry.probes.windows import WINDOW_TOKENS, States
from probegeom.intake.conventions import Conventions, form_of
from probegeom.intake.training_groups import TrainingGroups
from probegeom.migration.study import with_suite_files
from probegeom.pipeline.adapter.command import Slurm, make
from probegeom.pipeline.manifest import ProbingFacts
from probegeom.pipeline.plan import Plan
from probegeom.pipeline.store import Stored
from probegeom.probing.fitting import chosen_by_split, stack_field
from probegeom.probing.pooled import PooledDomains
from probegeom.probing.protocol import Protocol, family_numbers
from probegeom.probing.rehearsal import ProbedLayer
from probegeom.probing.settings import ProbeChoice, ProtocolName
from probegeom.stages.domains import TRAINING_PARTS, StoredDomain, TokenReading
from probegeom.stages.models import pinned_model
from probegeom.stages.probe import ProbedDomains, plan_probes
from probegeom.stages.probe_files import ALL_DOMAINS, PROBES_FILE, read_origin, read_vectors
from probegeom.stages.upstream import UpstreamSettings, plan_upstream


class SourceSettings(ProbeChoice):
    """Those of a point's settings that bear on its probes. Imported activations have no model."""

    model_config = ConfigDict(extra="ignore")

    model: ModelSettings = ModelSettings(name=UNKNOWN)
    pooling: AnyPooling = "last"
    window: int = WINDOW_TOKENS
    data: dict[str, Any]
    layers: Layers
    protocol: ProtocolName
    splits: int
    seed: int
    pooled_rows: int = Field(validation_alias=AliasPath("study", "pooled_rows"))


@dataclass(frozen=True)
class SourceStudy:
    """One point of a study, at its headline `layer`. `root` is that of its store, and absolute.
    `further` are the files of its probe on all domains and of the user's own probes. Of an erasure
    study, only the file of one `direction` is used. Unless it `is_grouped`, its probes were trained
    before rows' groups were found. A `borrowed` model reads new rows in place of the study's."""

    root: Path
    settings: SourceSettings
    facts: ProbingFacts
    layer: int
    probes: dict[str, Stored]
    further: list[Path]
    direction: Path | None
    is_grouped: bool
    borrowed: Borrowed | None

    @property
    def families(self) -> Integers:
        return family_numbers(self.facts.families)

    @property
    def has_text(self) -> bool:
        return not self.facts.is_imported

    @cached_property
    def protocol(self) -> Protocol:
        return Protocol.of("held_out", self.settings.splits, self.settings.seed)

    @cached_property
    def conventions(self) -> Conventions:
        spellings = (pair for one in self.facts.domains for pair in one.spellings)
        return Conventions.of(self.settings.data, spellings)

    @cached_property
    def probed(self) -> ProbedDomains:
        return ProbedDomains(self._stored_at(self.layer), self.probes, [self.layer], self.protocol)

    @cached_property
    def domains(self) -> list[StoredDomain]:
        return list(self.probed.domains.values())

    @cached_property
    def at_headline(self) -> ProbedLayer:
        return self.probed.at_headline()

    @cached_property
    def rows(self) -> list[Sequence[Row]]:
        """By domain, in their groups."""
        if self.is_grouped:
            return [domain.rows for domain in self.domains]
        domains = [Domain("", "", tuple(domain.rows), "") for domain in self.domains]
        arrays = None if self.has_text else self.activations
        return [domain.rows for domain in grouped(domains, True, arrays)]

    @cached_property
    def saved_probes(self) -> Probes:
        """By domain, those that were trained on all of its rows."""
        return Probes.stack(
            [self.read_probe(one.file(PROBES_FILE)) for one in self.probes.values()]
        )

    @property
    def pooled_file(self) -> Path | None:
        """That of the probe on all domains."""
        return next(
            (one for one in self.further if read_origin(one)["domain"] == ALL_DOMAINS), None
        )

    def read_probe(self, file: Path) -> Probe:
        return read_vectors(file, [self.layer])[self.layer]

    def activations(self, domain: int) -> Floats:
        return self.domains[domain].activations(self.layer)

    def forms(self, members: Iterable[int] | None = None) -> list[str]:
        """Whether these domains are chats or plain texts; neither, if they came as activations."""
        if not self.has_text:
            return []
        domains = self.domains if members is None else [self.domains[one] for one in members]
        return sorted({form_of(row) for domain in domains for row in domain.rows})

    def training_groups(self, used: Mapping[int, Integers]) -> TrainingGroups:
        """Of these rows of the domains with these numbers."""
        stored = [self.domains[member] for member in used]
        rows, fitted = [self.rows[member] for member in used], list(used.values())
        # The harmless rows would set a threshold too low, as any others that trained the probe.
        if (tokens := stored[0].tokens) and (harmless := tokens.harmless):
            stored, rows = [*stored, harmless], [*rows, harmless.rows]
            fitted.append(np.arange(len(harmless.rows)))
        return TrainingGroups.of(
            rows, lambda at: stored[at].activations(self.layer), fitted, [self.has_text] * len(rows)
        )

    def pooled(self, members: Sequence[int], layer: int) -> PooledDomains:
        """For probes of the study's kind on these domains, at any of its layers."""
        stored, own = list(self._stored_at(layer).values()), self.settings
        if not all(one.layers[layer].is_whole(thorough=True) for one in stored):
            raise InputError(
                f"The study's activations at layer {layer} are missing or damaged. Run it again."
            )

        def states(domain: int) -> States:
            return stored[domain].states(layer)

        labels = [
            self.protocol.apply(rows).without_huge(stored[domain].activations(layer))
            for domain, rows in enumerate(self.rows)
        ]
        return PooledDomains(
            labels, states, self.families, members, own.probe, own.pooled_rows, own.seed
        )

    def layers_by_split(self) -> list[int]:
        """Those that each split's training rows choose alone."""
        labels = next(iter(self.probes.values())).sources()
        layers = sorted(int(one.removeprefix("layer")) for one in labels if one.startswith("layer"))
        cv_auroc = stack_field(replace(self.probed, layers=layers).read_probes(), "cv_auroc")
        return [layers[index] for index in chosen_by_split(cv_auroc)]

    @cached_property
    def model(self) -> ModelSettings:
        """The settings for the study's model on this machine, which may not be the study's."""
        own = self.settings.model
        found = self.facts.resolved | {"base": own.base or self.facts.base}
        return self.facts.pin(own.model_copy(update=found), self._located)

    def tokenizer(self) -> Any:
        from probegeom.activations.tokenizer import load_tokenizer

        if not self.has_text:
            raise InputError(
                "The study ran on imported activations, so it has no tokeniser to read tokens with."
            )
        return load_tokenizer(self.model)

    def unchanged_model(self, plan: Plan) -> ModelSettings:
        """`model`, once its folders are found to be there and as they were."""
        self.facts.check_folders(self.model, "study")
        if self.facts.folders and pinned_model(plan, self.model)[0].commit != self.facts.commit:
            raise InputError(
                f"The files of {self.model.name} have changed since the study was run, so its "
                "probes may not fit them. Restore the model, or run the study again."
            )
        return self.model

    def repair(self, *, slurm: Slurm) -> None:
        """Compute again what is damaged, if the study's data and model are still at hand."""
        outputs = list(self.probes.values())
        if all(probe.record() for probe in outputs):
            outputs = list(self.probed.labelled().values())
        if not (damaged := [one for one in outputs if not one.is_whole(thorough=True)]):
            return
        try:
            plan = Plan(self.root)
            probed = self._plan_again(plan)
            if probed.probes != self.probes:
                raise InputError("The data, or probegeom's way of storing it, has changed since.")
            make(plan, list(probed.labelled().values()), slurm=slurm)
        except InputError as error:
            raise InputError(
                f"{damaged[0].folder} is damaged, and could not be computed again: {error} Run the "
                "study again with `-- -R probe`, and predict from the folder that it names."
            ) from None

    def _stored_at(self, layer: int) -> dict[str, StoredDomain]:
        """A probe's record names the rows and activations that trained it."""

        def named(sources: dict[str, Stored], prefix: str = "") -> StoredDomain:
            return StoredDomain(sources[f"{prefix}rows"], {layer: sources[f"{prefix}layer{layer}"]})

        found, attends = {}, self.facts.pooling == "attention"
        for name, probe in self.probes.items():
            own = probe.sources()
            parts = {one: named(own, f"{one}/") for one in TRAINING_PARTS if f"{one}/rows" in own}
            tokens = TokenReading(self.settings.window, attends, **parts)
            found[name] = replace(named(own), tokens=tokens if self.facts.reads_tokens else None)
        return found

    def _plan_again(self, plan: Plan) -> ProbedDomains:
        own, data = self.settings, self._with_paths_located(with_suite_files(self.settings.data))
        for key in ("files", "harmless"):
            data[key] = data.get(key) and list(map(self._with_paths_located, data[key]))
        settings = UpstreamSettings(
            model=self.unchanged_model(plan),
            data=DataSettings.checked(data),
            layers=own.layers,
            pooling=own.pooling,
            window=own.window,
        )
        return plan_probes(plan, plan_upstream(plan, settings), own.probe, self.protocol)[0]

    def _with_paths_located(self, settings: dict[str, Any]) -> dict[str, Any]:
        paths = {key: settings.get(key) for key in ("path", "mirror")}
        return settings | {
            key: str(self._located(path))
            for key, path in paths.items()
            if path and not HUB_ADDRESS.fullmatch(path)
        }

    def _located(self, path: str) -> Path:
        """A study's paths start from the folder where it ran, which holds the store or, for a
        module with a prefix, lies above it."""
        places = [home / Path(path).expanduser() for home in self.root.parents]
        return next((one for one in places if one.exists()), places[0])
