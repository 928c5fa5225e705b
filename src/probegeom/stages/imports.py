"""Activations and probes made elsewhere, which enter the workflow in place of its own."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from probegeom.activations.model_record import UNKNOWN
from probegeom.activations.settings import Layers
from probegeom.data.arrays import find_array_files, open_arrays
from probegeom.data.given_activations import Contents, read_layers
from probegeom.data.sources import DataSettings
from probegeom.errors import InputError, suggest
from probegeom.files import write_arrays
from probegeom.geometry.probes.linear import Probe
from probegeom.hashing import digest
from probegeom.pipeline.plan import Plan, Stage, Task, Unkeyed
from probegeom.pipeline.store import Stored
from probegeom.stages.domains import (
    ACTIVATIONS_FILE,
    PlannedDomain,
    StoredDomain,
    read_rows,
    remembered_contents,
)
from probegeom.stages.probe_files import (
    ALL_DOMAINS,
    PROBES_FILE,
    read_origin,
    read_training_domains,
    read_vectors,
    write_probes,
)

if TYPE_CHECKING:
    from probegeom.stages.upstream import Upstream


class ImportActivations(Stage, name="import_arrays", version=2, folder="imported"):
    """`texts` is a digest of the rows' numbers over all the file's layers. It does not know what
    they are called, so `widths` lists each layer's number and width, in the same order."""

    texts: str
    layer: int
    widths: list[tuple[int, int]]
    rows: Unkeyed[Stored]
    path: Unkeyed[Path]

    def inputs(self) -> dict[str, Stored]:
        return {}

    def unkeyed_inputs(self) -> dict[str, Stored]:
        return {"rows": self.rows}

    def batch(self) -> str:
        return "all"

    @classmethod
    def run(cls, tasks: Sequence[Task[Self]]) -> None:
        by_file: dict[Path, list[Task[Self]]] = defaultdict(list)
        for task in tasks:
            by_file[task.stage.path].append(task)
        for path, own_tasks in by_file.items():
            contents = remembered_contents(tasks[0].output.root, path)
            position = {name: index for index, name in enumerate(contents.digests)}
            if _widths(contents) != own_tasks[0].stage.widths:
                raise _changed(path)
            with open_arrays(path) as file:
                for layer, array in read_layers(file, len(contents.digests)):
                    for task in (task for task in own_tasks if task.stage.layer == layer):
                        picked = [position.get(row.text, -1) for row in read_rows(task.stage.rows)]
                        if -1 in picked:
                            raise _changed(path)
                        with task.writing() as folder:
                            stored = {"activations": array[picked]}
                            about = {"dtype": str(array.dtype)}
                            write_arrays(folder / ACTIVATIONS_FILE, stored, about)


class ImportProbes(Stage, name="import_arrays", version=2, folder="imported"):
    """`probes` is a digest of their weights and biases at `layers`, and `about` their metadata."""

    probes: str
    layers: list[int]
    about: dict[str, Any]
    path: Unkeyed[Path]

    def write(self, folder: Path) -> None:
        probes = _towards_label_1(self.path, self.layers)
        if _probes_digest(probes) != self.probes:
            raise _changed(self.path)
        write_probes(folder / PROBES_FILE, probes, self.about, {})


def plan_imports(
    plan: Plan,
    settings: DataSettings,
    domains: list[PlannedDomain],
    wanted: Layers,
) -> tuple[list[int], int, dict[str, StoredDomain]]:
    """The layers, their greatest width, and each domain's outputs."""
    paths = {file.stem: file for file in settings.array_files()}
    if not isinstance(wanted, str) and any(isinstance(one, str) for one in wanted):
        raise InputError(
            "Ready activations do not say how deep their model is, so layers= cannot be a share of "
            "its depth. Give the layers' numbers."
        )
    layers = None if isinstance(wanted, str) else sorted(set(map(int, wanted)))
    widths: dict[int, int] = {}
    stored = {}
    for planned in domains:
        name = planned.domain.name
        contents = remembered_contents(plan.root, paths[name])
        own = dict(_widths(contents))
        layers = layers or sorted(own)
        stored[name] = StoredDomain(planned.rows, {})
        for layer in layers:
            if layer not in own:
                raise InputError(
                    f"{paths[name]} lacks layer {layer}. Set layers= among {list(own)}."
                )
            if widths.setdefault(layer, own[layer]) != own[layer] or len(set(widths.values())) > 1:
                raise InputError(
                    f"{paths[name]} has {own[layer]} features at layer {layer}, unlike the "
                    f"{next(iter(widths.values()))} before it. Use one model and one width."
                )
            stage = ImportActivations(
                texts=planned.texts_digest,
                layer=layer,
                widths=_widths(contents),
                rows=planned.rows,
                path=paths[name],
            )
            stored[name].layers[layer] = plan.add(f"{name} L{layer}", stage)
    return layers or [], max(widths.values()), stored


def plan_given_probes(
    plan: Plan, pattern: str, trained_on: dict[str, list[str]], upstream: "Upstream"
) -> tuple[dict[str, Stored], dict[str, list[str]]]:
    """The user's probes by name, and those of the study's domains that trained each. They are
    named in `trained_on`, by the file's stem, or else in the file."""
    files = {file.stem: file for file in find_array_files(pattern)}
    if not files:
        raise InputError(f"study.probes={pattern} names no npz, npy or safetensors file.")
    named = {domain for domains in trained_on.values() for domain in domains}
    for kind, names, known in [
        ("probe", {*trained_on}, {*files}),
        ("domain", named, {*upstream.stored}),
    ]:
        if stray := min(names - known, default=None):
            raise InputError(f"No {kind} '{stray}' for study.trained_on. {suggest(stray, known)}")
    planned, homes = {}, {}
    for stem, file in files.items():
        name = f"given: {stem}" if stem in (*upstream.stored, ALL_DOMAINS) else stem
        probes, stated = _fitting_probes(file, upstream), trained_on.get(stem)
        homes[name] = [d for d in stated or read_training_domains(file) if d in upstream.stored]
        about = dict(upstream.origin, domain=name, probe="given", trained_on=homes[name])
        stage = ImportProbes(
            probes=_probes_digest(probes), layers=upstream.layers, about=about, path=file
        )
        planned[name] = plan.add(stem, stage)
    return planned, homes


def _fitting_probes(file: Path, upstream: "Upstream") -> dict[int, Probe]:
    """Checked against the activations that they will read."""
    stated, origin, width = read_origin(file), dict(upstream.origin), upstream.width
    for key in ("commit", "pooling"):
        if len({stated.get(key, origin[key]), origin[key]} - {UNKNOWN}) > 1:
            raise InputError(
                f"{file} was trained with the {key} {stated[key]}, and this study has "
                f"{origin[key]}. Use the same model and pooling, or leave the file out."
            )
    if "layer" in stated and upstream.layers != [stated["layer"]]:
        raise InputError(f"{file} reads one layer only. Set layers={stated['layer']}.")
    probes = _towards_label_1(file, upstream.layers)
    for probe in probes.values():
        if width not in (0, probe.width):
            raise InputError(
                f"{file} has {probe.width} weights, and the activations have {width} "
                "features. Use probes of the same model."
            )
    return probes


def _towards_label_1(file: Path, layers: list[int]) -> dict[int, Probe]:
    """A detector may have been turned round to flag label 0."""
    probes = read_vectors(file, layers)
    if read_origin(file).get("flag_label", 1):
        return probes
    return {layer: probe.flipped() for layer, probe in probes.items()}


def _widths(contents: Contents) -> list[tuple[int, int]]:
    return list(zip(contents.layers, contents.widths, strict=True))


def _probes_digest(probes: dict[int, Probe]) -> str:
    return digest([[one.tolist() for one in p.as_arrays().values()] for p in probes.values()])


def _changed(path: Path) -> InputError:
    return InputError(f"{path} changed after the run began. Run it again.")
