"""The finished study whose probes are put to use, and what it left in the store."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from probegeom.activations.settings import ModelSettings
from probegeom.data.domain import Domain, Row
from probegeom.data.groups import grouped
from probegeom.data.reading.arrow import HUB_ADDRESS
from probegeom.data.sources import DataSettings
from probegeom.detection.conventions import Conventions, form_of
from probegeom.detection.training_groups import TrainingGroups
from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats, Integers
from probegeom.pipeline.adapter.command import Slurm, make
from probegeom.pipeline.config import with_suite_files
from probegeom.pipeline.locations import RESULTS
from probegeom.pipeline.manifest import MANIFEST, read_manifest
from probegeom.pipeline.plan import Plan
from probegeom.pipeline.store import Stored
from probegeom.probing.fitting import chosen_by_split, stack_field
from probegeom.probing.pooled import PooledDomains
from probegeom.probing.protocol import Protocol, family_numbers
from probegeom.probing.settings import ProbeChoice
from probegeom.stages.domains import StoredDomain
from probegeom.stages.imports import UNKNOWN
from probegeom.stages.models import pinned_model
from probegeom.stages.probe import ProbedDomains, plan_probes
from probegeom.stages.probe_files import FURTHER_PROBES, PROBES_FILE, read_vectors
from probegeom.stages.upstream import UpstreamSettings, plan_upstream

# An adapter's commit has two parts. These are the settings and the flag of each.
MODEL_PARTS = [("name", "revision", "--model"), ("base", "base_revision", "--base")]


@dataclass(frozen=True)
class SourceStudy:
    """One point of a study, at its headline `layer`. `root` is that of its store, and absolute.
    `further` are the files of its probe on all domains and of the user's own probes. Of an erasure
    study, only the file of one `direction` is used."""

    root: Path
    config: dict[str, Any]
    facts: dict[str, Any]
    layer: int
    probes: dict[str, Stored]
    further: list[Path]
    direction: Path | None = None

    @property
    def families(self) -> list[str]:
        return [domain["family"] for domain in self.facts["domains"]]

    @cached_property
    def probed(self) -> ProbedDomains:
        """A probe's record names the rows and activations that trained it."""
        sources = {name: probe.sources() for name, probe in self.probes.items()}
        domains = {
            name: StoredDomain(one["rows"], {self.layer: one[f"layer{self.layer}"]})
            for name, one in sources.items()
        }
        protocol = Protocol.of("held_out", self.config["splits"], self.config["seed"])
        return ProbedDomains(domains, self.probes, [self.layer], protocol)

    @cached_property
    def conventions(self) -> Conventions:
        return Conventions.of(self.config["data"], self.facts["domains"])

    def forms(self, names: Iterable[str]) -> list[str]:
        """Whether these domains are chats or plain texts; neither, if they came as activations."""
        domains = [self.probed.domains[name] for name in names if self.has_text]
        return sorted({form_of(row) for domain in domains for row in domain.rows})

    def training_groups(self, used: Mapping[int, Integers]) -> TrainingGroups:
        """Of these rows of the domains with these numbers."""
        domains = [list(self.probed.domains.values())[member] for member in used]
        return TrainingGroups.of(
            [self.rows[member] for member in used],
            lambda index: domains[index].activations(self.layer),
            list(used.values()),
            [self.has_text] * len(domains),
        )

    def pooled(self, members: Sequence[int], layer: int) -> PooledDomains:
        """For probes of the study's kind on these domains, at any of its layers."""
        sources = (probe.sources() for probe in self.probes.values())
        stored = [StoredDomain(one["rows"], {layer: one[f"layer{layer}"]}) for one in sources]
        if not all(one.layers[layer].is_whole(thorough=True) for one in stored):
            raise InputError(
                f"The study's activations at layer {layer} are missing or damaged. Run it again."
            )

        def activations(domain: int) -> Floats:
            return stored[domain].activations(layer)

        protocol, config = self.probed.protocol, self.config
        labels = [
            protocol.apply(rows).without_huge(activations(k)) for k, rows in enumerate(self.rows)
        ]
        settings, limit = ProbeChoice(probe=config["probe"]).probe, config["study"]["pooled_rows"]
        families = family_numbers(self.families)
        return PooledDomains(labels, activations, families, members, settings, limit, protocol.seed)

    @cached_property
    def rows(self) -> list[Sequence[Row]]:
        """By domain. A study from before groups were found has them found now."""
        stored = list(self.probed.domains.values())
        if "find_groups" in self.config["data"]:
            return [domain.rows for domain in stored]
        domains = [Domain("", "", tuple(domain.rows), "") for domain in stored]
        arrays = None if self.has_text else lambda index: stored[index].activations(self.layer)
        return [domain.rows for domain in grouped(domains, True, arrays)]

    @property
    def has_text(self) -> bool:
        return bool(self.facts["commit"] != UNKNOWN)

    def layers_by_split(self) -> list[int]:
        """Those that each split's fit rows choose alone."""
        labels = next(iter(self.probes.values())).sources().keys() - {"rows"}
        layers = sorted(int(label.removeprefix("layer")) for label in labels)
        cv_auroc = stack_field(replace(self.probed, layers=layers).read_probes(), "cv_auroc")
        return [layers[index] for index in chosen_by_split(cv_auroc)]

    def saved_weights(self) -> Floats:
        """By domain, of the probes that were trained on all of its rows."""
        files = (probe.file(PROBES_FILE) for probe in self.probes.values())
        return np.array([read_vectors(one, [self.layer])[self.layer].weights for one in files])

    def located_model(self) -> ModelSettings:
        """The settings for the study's model on this machine, which may not be the study's."""
        model = dict(self.config["model"])
        for (name, revision, _), own in zip(
            MODEL_PARTS, self.facts["commit"].split("+"), strict=False
        ):
            if own.startswith("sha256:"):
                model[name] = str(self._located(model.get(name) or self.facts["base"]))
            else:
                model[revision] = own
        return ModelSettings(**model)

    def model_settings(self, plan: Plan) -> ModelSettings:
        """Those of `located_model`, once the model is found to be there and unchanged."""
        settings, commit = self.located_model(), self.facts["commit"]
        check_folders(settings, commit, "study")
        if "sha256:" in commit and pinned_model(plan, settings)[0].commit != commit:
            raise InputError(
                f"The files of {settings.name} have changed since the study was run, so its probes "
                "may not fit them. Restore the model, or run the study again."
            )
        return settings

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

    def _plan_again(self, plan: Plan) -> ProbedDomains:
        config, data = self.config, self._with_paths_located(with_suite_files(self.config["data"]))
        data["files"] = data.get("files") and list(map(self._with_paths_located, data["files"]))
        settings = UpstreamSettings(
            model=self.model_settings(plan) if self.has_text else ModelSettings(name=UNKNOWN),
            data=DataSettings.checked(data),
            layers=config["layers"],
            pooling=config.get("pooling", "last"),
        )
        protocol = Protocol.of("held_out", config["splits"], config["seed"])
        probe = ProbeChoice(probe=config["probe"]).probe
        return plan_probes(plan, plan_upstream(plan, settings), probe, protocol)[0]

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


def check_folders(settings: ModelSettings, commit: str, owner: str) -> None:
    for (name, _, flag), own in zip(MODEL_PARTS, commit.split("+"), strict=False):
        if own.startswith("sha256:") and not Path(place := getattr(settings, name)).is_dir():
            raise InputError(f"The {owner}'s model is not at {place}. Name its folder with {flag}.")


def open_for_use(
    path: str | PathLike[str],
    model: str | PathLike[str] | None,
    base: str | PathLike[str] | None,
    *,
    slurm: Slurm,
    takes_direction: bool = False,
) -> SourceStudy:
    """The study with any damage repaired. `model` and `base` are folders that have moved."""
    study = open_study(Path(path).expanduser(), takes_direction=takes_direction)
    for key, folder in {"name": model, "base": base}.items():
        if folder and not Path(folder).expanduser().is_dir():
            raise InputError(f"{folder} is no folder. Name the one that the model has moved to.")
        if folder:
            study.config.get("model", {})[key] = str(Path(folder).expanduser().absolute())
    # The study may come from another machine. Only a cluster is told that the CPU will do.
    if (settings := study.config.get("model")) and not (slurm and settings["device"] == "cpu"):
        settings["device"] = "auto"
    study.repair(slurm=slurm)
    return study


def open_study(path: Path, *, takes_direction: bool = False) -> SourceStudy:
    folder, index = _find_point(path.parent if path.is_file() else path)
    if path.is_file() and (index is None or read_manifest(folder).kind != "erasure"):
        other = ", or a probe file where an erasure study wrote it" * takes_direction
        raise InputError(f"{path} is a file. Name a transfer study's folder{other}.")
    manifest = read_manifest(folder)
    if manifest.kind == "erasure" and not takes_direction:
        raise InputError(
            f"{path} is of an erasure study, whose directions `fit` takes only as they are. For "
            "new rows, or to choose domains, name a transfer study's folder."
        )
    if manifest.kind not in ("transfer", "erasure"):
        raise InputError(f"{path} is a {manifest.kind} study. Name a transfer study's folder.")
    if index is None and len(manifest.points) > 1:
        example = min(path.glob("probes/*/"), default=path / "probes")
        raise InputError(f"{path} is a sweep. Name one point's folder, such as {example}.")
    index = index or 0
    point = manifest.points[index].model_dump()
    if point["config"]["protocol"] != "held_out":
        raise InputError(
            f"{path} is in sample, and intervals calibrated on it would be too narrow. Run the "
            "study with protocol=held_out."
        )
    layer = next(
        int(run.params["layer"]) for run in manifest.runs if run.main and run.point == index
    )
    names = [domain["domain"] for domain in point["facts"]["domains"]]
    further = sorted(folder.glob(f"{FURTHER_PROBES}/{index:03d}-*/[0-9]*.safetensors"))
    direction = _direction(path, folder, index) if manifest.kind == "erasure" else None
    recorded = _recorded_inputs(folder, [direction] if direction else further)
    # The study's folder is ROOT/studies/NAME, or a copy of it at ROOT/latest or elsewhere.
    # Where ROOT is a link to another disk, the study's paths start beside the link.
    as_named = (one for one in path.absolute().parents if one.resolve() in folder.parents[:2])
    for root in (*as_named, *folder.parents[:2], RESULTS.absolute()):
        probes = {
            name: Stored(root, *recorded.get(f"{index}/{name}/probe", "probe/unknown").split("/"))
            for name in names
        }
        labels = ("rows", f"layer{layer}")
        read = [probe.sources().get(label, probe) for probe in probes.values() for label in labels]
        if all(one.folder.is_dir() for one in read):
            return SourceStudy(
                root, point["config"], point["facts"], layer, probes, further, direction
            )
    raise InputError(
        f"The probes, rows or activations behind {path} are missing. Intervals are calibrated on "
        "them, so keep results/probe, results/domains and results/activations (or "
        "results/imported) beside results/studies, or run the study again with `-- -R probe`."
    )


def _recorded_inputs(folder: Path, used: list[Path]) -> dict[str, str]:
    """The record also vouches for the `used` probe files, of which older ones have no checksum."""
    study = Stored(folder.parent.parent, folder.parent.name, folder.name)
    if (record := study.record()) is None:
        raise _damaged(study.record_path)
    for file in used:
        if study.has_changed(file.relative_to(folder).as_posix()):
            raise _damaged(file)
    return dict(record.get("inputs", {}))


def _damaged(file: Path) -> InputError:
    return InputError(
        f"{file} is missing, damaged or edited. Restore it from a copy, or run the study again "
        "with `-- -R report`."
    )


def _direction(path: Path, folder: Path, index: int) -> Path:
    """A folder stands for its first general direction."""
    if path.is_file():
        return path.parent.resolve() / path.name
    files = folder.glob(f"probes/{index:03d}-*/general-*")
    if (first := min(files, default=None)) is None:
        raise InputError(f"{path} has no general direction. Name a file under its probes folder.")
    return first


def _find_point(path: Path) -> tuple[Path, int | None]:
    folder = path.resolve()
    number = folder.name.partition("-")[0]
    is_point = folder.parent.name == "probes" and folder.is_dir() and number.isdigit()
    if is_point and (folder.parents[1] / MANIFEST).exists():
        return folder.parents[1], int(number)
    return folder, None
