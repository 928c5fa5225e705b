"""Activations and probes made elsewhere, which enter the workflow in place of its own."""

from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

from probegeom.data.arrays import find_array_files, open_arrays
from probegeom.data.given_activations import read_layers
from probegeom.data.sources import DataSettings
from probegeom.errors import InputError
from probegeom.files import write_arrays
from probegeom.geometry.probes.linear import Probe
from probegeom.hashing import digest
from probegeom.pipeline.storage import Stored
from probegeom.pipeline.tasks import Plan, Task
from probegeom.studies.probe_files import PROBES_FILE, read_origin, read_vectors, write_probes
from probegeom.studies.upstream.domains import PlannedDomain, remembered_contents
from probegeom.studies.upstream.stored import ACTIVATIONS_FILE, read_rows

IMPORT_VERSION = 1


def plan_imports(
    plan: Plan,
    settings: DataSettings,
    domains: list[PlannedDomain],
    wanted: list[int] | Literal["auto", "all"],
) -> tuple[list[int], int, dict[str, dict[str, Stored]]]:
    """The layers, their greatest width, and each domain's inputs."""
    paths = {file.stem: file for file in settings.array_files()}
    layers = None if isinstance(wanted, str) else sorted(set(wanted))
    widths: dict[int, int] = {}
    inputs = {}
    for planned in domains:
        name = planned.domain.name
        contents = remembered_contents(paths[name])
        own = dict(zip(contents.layers, contents.widths, strict=True))
        layers = layers or sorted(own)
        inputs[name] = {"rows": planned.rows}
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
            inputs[name][f"layer{layer}"] = plan.add(
                "imported",
                f"{name} L{layer}",
                version=IMPORT_VERSION,
                # A row's text is a digest of its activations.
                settings={"texts": planned.texts_digest, "layer": layer},
                unkeyed_inputs={"rows": planned.rows},
                context={"activations": str(paths[name])},
                batch="all",
            )
    return layers or [], max(widths.values()), inputs


def plan_given_probes(
    plan: Plan, pattern: str, layers: list[int], width: int, origin: dict[str, str]
) -> dict[str, Stored]:
    """The user's probes by name, checked against the activations that they will read."""
    files = find_array_files(pattern)
    if not files:
        raise InputError(f"study.probes={pattern} names no npz, npy or safetensors file.")
    planned = {}
    for file in files:
        stated = read_origin(file)
        for key in ("commit", "pooling"):
            if len({stated.get(key, origin[key]), origin[key]} - {"unknown"}) > 1:
                raise InputError(
                    f"{file} was trained with the {key} {stated[key]}, and this study has "
                    f"{origin[key]}. Use the same model and pooling, or leave the file out."
                )
        probes = read_vectors(file, layers)
        for probe in probes.values():
            if width not in (0, len(probe.weights)):
                raise InputError(
                    f"{file} has {len(probe.weights)} weights, and the activations have {width} "
                    "features. Use probes of the same model."
                )
        planned[file.stem] = plan.add(
            "imported",
            file.stem,
            version=IMPORT_VERSION,
            settings={"probes": _digest_of(probes), "layers": layers},
            context={"probes": str(file)},
            batch="all",
        )
    return planned


def import_arrays(tasks: list[Task]) -> None:
    by_file: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        if "probes" in task.context:
            _import_probes(Path(task.context["probes"]), task)
        else:
            by_file[task.context["activations"]].append(task)
    for path, of_file in by_file.items():
        _import_activations(Path(path), of_file)


def _import_activations(path: Path, tasks: list[Task]) -> None:
    digests = remembered_contents(path).digests
    position = {name: index for index, name in enumerate(digests)}
    with open_arrays(path) as file:
        for layer, array in read_layers(file, len(digests)):
            for task in (task for task in tasks if task.settings["layer"] == layer):
                picked = [position.get(row.text, -1) for row in read_rows(task.inputs["rows"])]
                if -1 in picked:
                    raise _changed(path)
                with task.writing() as folder:
                    about = {"dtype": str(array.dtype)}
                    write_arrays(folder / ACTIVATIONS_FILE, {"activations": array[picked]}, about)


def _import_probes(path: Path, task: Task) -> None:
    probes = read_vectors(path, task.settings["layers"])
    if _digest_of(probes) != task.settings["probes"]:
        raise _changed(path)
    with task.writing() as folder:
        write_probes(folder / PROBES_FILE, probes, {}, {})


def _digest_of(probes: dict[int, Probe]) -> str:
    numbers: list[Any] = [[probe.weights.tolist(), probe.bias] for probe in probes.values()]
    return digest(numbers)


def _changed(path: Path) -> InputError:
    return InputError(f"{path} changed after the run began. Run it again.")
