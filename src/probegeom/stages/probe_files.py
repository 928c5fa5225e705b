"""Files of probes: ours, which are meant for use elsewhere too, and users' own vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from probegeom.data.arrays import ArrayFile, explaining_damage, find_array_files, open_arrays
from probegeom.errors import InputError
from probegeom.files import (
    CHECKSUM,
    Arrays,
    check_format,
    read_about,
    read_arrays,
    with_checksum,
    write_arrays,
)
from probegeom.geometry.probes.linear import Probe

FORMAT, DETECTOR_FORMAT = 1, 2
PROBES_FILE = "probes.safetensors"
# Beside `probes`, a study's folder for the probe on all its domains and for the user's own.
FURTHER_PROBES = "further_probes"
ALL_DOMAINS = "(all domains)"
# An array (split, domain) in that probe's file: what such a probe scores without the family.
NEW_FAMILY_AUROC = "new_family_auroc"
# The same, on held-out rows of the domains that a direction is meant for, and NaN for the others.
HELD_OUT_AUROC = "held_out_auroc"


@dataclass(frozen=True)
class SavedProbes:
    """A domain's probes by layer, in `layers`, and the `model`, `commit` and `pooling` that they
    read. For a model in a folder, `commit` is its digest."""

    layers: dict[int, Probe]
    model: str
    commit: str
    pooling: str


class _ByDomain(dict[str, SavedProbes]):
    """Lists the domains alone, yet answers to every name that `predict` ranks."""

    def __init__(self, domains: dict[str, SavedProbes], further: dict[str, SavedProbes]) -> None:
        super().__init__(domains)
        self._further = further

    def __missing__(self, name: str) -> SavedProbes:
        return self._further[name]


def write_probes(
    path: Path, probes: Mapping[int, Probe], about: Mapping[str, Any], extra: Arrays
) -> None:
    """`probes` by layer, with the domain, model, commit and pooling in `about`. An unknown bias
    is left out."""
    arrays = dict(extra)
    for layer, probe in probes.items():
        known = {name: one for name, one in probe.as_arrays().items() if not np.isnan(one).all()}
        arrays |= {f"layer{layer}.{name}": one for name, one in known.items()}
    write_arrays(path, arrays, with_checksum(arrays, {"format": FORMAT, **about}))


def load_probes(path: str | PathLike[str]) -> dict[str, SavedProbes]:
    """By domain, the probes that a study trained on all of that domain's rows.

    `path` is a study's folder, such as `results/latest`; for a sweep, one point's folder under its
    `probes/`; or one file. The result can also be indexed by "(all domains)" and by the names of
    `study.probes`, which it does not list.
    """
    points = sorted(Path(path).glob("probes/*/"))
    if len(points) > 1:
        raise InputError(
            f"{path} is a sweep. Name one point's folder, such as {points[0]}. The commands in "
            "the sweep's report name the best point's."
        )
    point = points[0] if points else Path(path)
    if not (loaded := _load_all(point)):
        raise InputError(f"{path} holds no probes of a study. Name a study's folder.")
    further = point.resolve().parent.parent / FURTHER_PROBES / point.resolve().name
    return _ByDomain(loaded, _load_all(further))


def _load_all(path: Path) -> dict[str, SavedProbes]:
    loaded = {}
    for file in find_array_files(str(path)):
        if "probe" in (about := read_origin(file)):
            origin = {key: about[key] for key in ("model", "commit", "pooling")}
            loaded[about["domain"]] = SavedProbes(read_vectors(file, []), **origin)
    return loaded


def read_origin(path: Path) -> dict[str, Any]:
    """What we wrote about a file of probes or a detector; nothing for a file from elsewhere."""
    about = _verified_about(path)
    check_format(
        path, about.get("format", 0), DETECTOR_FORMAT if about.get("kind") == "detector" else FORMAT
    )
    return about


def _verified_about(path: Path) -> dict[str, Any]:
    if path.suffix.lower() != ".safetensors":
        return {}
    with explaining_damage(path):
        about = read_about(path)
        return read_arrays(path)[1] if CHECKSUM in about else about


def read_training_domains(path: Path) -> list[str]:
    """Those that a probe's file names, in our metadata or in an array `domain`."""
    if about := read_origin(path):
        return list(about.get("trained_on") or filter(None, [about.get("domain")]))
    with open_arrays(path) as file:
        name = file.one_of("domain", "domains")
        return np.ravel(file.load(name)).astype(str).tolist() if name else []


def read_vectors(path: Path, layers: list[int]) -> dict[int, Probe]:
    """The probes of `layers`, or of all layers if it is empty. A missing bias is NaN."""
    _verified_about(path)
    with open_arrays(path) as file:
        names = file.by_layer(".weights") or file.by_layer()
        biases, queries = file.by_layer(".bias"), file.by_layer(".query")
        if not names and len(layers) == 1 and (name := file.one_of("weights", "weight", "coef")):
            names = {layers[0]: name}
            biases = {layers[0]: bias} if (bias := file.one_of("bias", "intercept")) else {}
            queries = {layers[0]: query} if (query := file.one_of("query")) else {}
        if missing := [layer for layer in layers if layer not in names]:
            raise file.error(
                f"no probe for layer {missing[0]} among {', '.join(file.names)}. Name its weights "
                f"'layer{missing[0]}.weights', or set layers= to the one layer that it reads."
            )
        return {k: _probe(file, names[k], biases.get(k), queries.get(k)) for k in layers or names}


def _probe(file: ArrayFile, name: str, bias_name: str | None, query_name: str | None) -> Probe:
    weights = np.squeeze(file.floats(name)).astype(np.float64)
    bias = np.array(np.nan) if bias_name is None else file.floats(bias_name)
    if weights.ndim != 1 or bias.size != 1:
        raise file.error(f"'{name}' must be one vector, with at most one bias. Use a file a probe.")
    query = None if query_name is None else file.floats(query_name).astype(np.float64)
    if query is not None and query.shape != weights.shape:
        raise file.error(f"'{query_name}' must have the shape of '{name}'. Correct or remove it.")
    return Probe(weights, float(bias.item()), query)
