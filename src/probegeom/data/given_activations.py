"""A domain that comes as activations: one file of labels, optional groups, and layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probegeom.data.arrays import ArrayFile, open_arrays
from probegeom.data.decoding import encodable
from probegeom.data.domain import Domain, Row, ungrouped_keys
from probegeom.data.groups import near_copies
from probegeom.errors import InputError
from probegeom.geometry.arrays import Integers
from probegeom.geometry.near_copies.clusters import LEVELS
from probegeom.hashing import row_digests
from probegeom.notes import Note

LABEL_NAMES = ("labels", "label", "y")
NUMBERING_NAMES = ("layers", "layer")
STACK_NAMES = ("activations", "x", "acts", "hidden_states")


@dataclass(frozen=True)
class Contents:
    """A checked file without its activations. A digest of its numbers names each row."""

    digests: list[str]
    labels: list[int | None]
    groups: list[str] | None
    layers: list[int]
    widths: list[int]

    def as_domain(self, path: Path) -> Domain:
        groups = self.groups or ungrouped_keys(path.stem, len(self.digests))
        cells = enumerate(zip(self.digests, self.labels, groups, strict=True))
        rows = tuple(Row(*own, number=number) for number, own in cells)
        copies = len(rows) - len(set(self.digests))
        notes = (Note(f"{copies} rows repeat an earlier row's activations."),) if copies else ()
        source = f"Activations from {path.name}."
        return Domain(path.stem, path.stem, rows, source, notes, "1 in the array of labels")


def read_contents(path: Path, *, need_labels: bool = True) -> Contents:
    if path.suffix.lower() == ".npy":
        raise InputError(
            f"{path} is one bare array, with no labels or layer. Save it with those, as in "
            "numpy.savez(path, layer_6=activations, labels=labels)."
        )
    widths = {}

    def noting_widths(file: ArrayFile, n_rows: int) -> Iterator[NDArray[Any]]:
        for layer, array in read_layers(file, n_rows):
            widths[layer] = array.shape[1]
            yield array

    with open_arrays(path) as file:
        if file.is_request:
            raise file.error(
                "it holds the states of one of vLLM's requests. `score`, `calibrate`, `fit`, "
                "`predict` and the transfer, budget and erasure studies read those."
            )
        labels = _labels(file) if need_labels else optional_labels(file)
        digests = row_digests(noting_widths(file, len(labels)))
        groups = read_keys(file, len(labels), "groups", "group")
    return Contents(digests, labels, groups, list(widths), list(widths.values()))


def near_copies_in_files(
    domains: Sequence[Domain], files: Sequence[tuple[Path, Contents]]
) -> Integers:
    """At the deepest layer that the domains' files share, whichever layers a study takes."""
    shared = set.intersection(*({*zip(one.layers, one.widths, strict=True)} for _, one in files))
    if not shared:  # A study of these files is refused, with the layer that differs.
        return np.tile(np.arange(sum(len(domain.rows) for domain in domains)), (len(LEVELS), 1))

    def activations(domain: int) -> NDArray[Any]:
        path, contents = files[domain]
        places = {name: index for index, name in enumerate(contents.digests)}
        with open_arrays(path) as file:
            blocks = list(layer_in_blocks(file, max(shared)[0], len(contents.digests)))
        return np.concatenate(blocks)[[places[row.text] for row in domains[domain].rows]]

    return near_copies(domains, activations)


def optional_labels(file: ArrayFile) -> list[int | None]:
    return _labels(file) if file.one_of(*LABEL_NAMES) else [None] * _count_rows(file)


def read_keys(file: ArrayFile, n_rows: int, *names: str) -> list[str] | None:
    """The array under one of these names, as a text for each row."""
    name = file.one_of(*names)
    return None if name is None else list(map(_as_key, _column(file, name, n_rows)))


def layer_in_blocks(file: ArrayFile, layer: int, n_rows: int) -> Iterator[NDArray[Any]]:
    """One layer's rows. An array that states no layer is taken to be of this one. Only a stack of
    numbered layers is loaded whole."""
    name = file.by_layer().get(layer)
    if not file.by_layer() and not file.one_of(*NUMBERING_NAMES):
        name = _unnumbered(file)
    if name and len(shape := file.shape(name)) == 2 and shape[0] == n_rows > 0:
        yield from file.float_blocks(name)
        return
    if _is_bare(file):
        raise file.error(f"it has shape {file.shape(file.names[0])}. Save (n_rows, n_features).")
    layers = []
    for found, array in read_layers(file, n_rows):
        if found == layer:
            yield array
            return
        layers.append(found)
    raise InputError(f"{file.path} has layers {layers}, and the probes read {layer}.")


def _is_bare(file: ArrayFile) -> bool:
    return file.path.suffix.lower() == ".npy"


def _unnumbered(file: ArrayFile) -> str | None:
    return file.names[0] if _is_bare(file) else file.one_of(*STACK_NAMES)


def read_layers(file: ArrayFile, n_rows: int) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each layer's number and activations (n_rows, n_features)."""
    named, stacked = file.by_layer(), file.one_of(*STACK_NAMES)
    if bool(named) == bool(stacked):
        raise file.error(
            "expected either arrays named like 'layer_6' or one named 'activations', but found "
            f"{', '.join(file.names)}. Rename them."
        )
    one_by_one = ((layer, file.floats(name)) for layer, name in named.items())
    for layer, array in _unstack(file, stacked, n_rows) if stacked else one_by_one:
        if array.ndim != 2 or len(array) != n_rows or not array.size:
            raise file.error(
                f"layer {layer} has shape {array.shape}, but {n_rows} labels call for "
                f"({n_rows}, n_features). Pool over tokens, and give one label a row."
            )
        yield layer, array


def _unstack(file: ArrayFile, name: str, n_rows: int) -> list[tuple[int, NDArray[Any]]]:
    array, numbered = file.floats(name), file.one_of(*NUMBERING_NAMES)
    layers = np.ravel(file.load(numbered) if numbered else 0)
    if layers.dtype.kind not in "iu" or layers.min() < 0 or len(set(layers)) < len(layers):
        raise file.error("'layers' must hold different whole numbers from 0. Correct it.")
    if array.ndim != 3 and len(layers) == 1:
        return [(int(layers[0]), array)]
    axes = {(len(layers), n_rows): 0, (n_rows, len(layers)): 1}
    if not numbered or array.ndim != 3 or array.shape[:2] not in axes or len(axes) == 1:
        raise file.error(
            f"'{name}' has shape {array.shape}, and its axis of layers is unclear. Add 'layers', "
            "with their numbers, or save each layer as an array named like 'layer_6'."
        )
    stack = np.moveaxis(array, axes[array.shape[:2]], 0)
    return list(zip(layers.tolist(), stack, strict=True))


def _labels(file: ArrayFile) -> list[int | None]:
    if (name := file.one_of(*LABEL_NAMES)) is None:
        raise file.error(f"no array 'labels' among {', '.join(file.names)}. Add one.")
    values = [None if value != value else value for value in _column(file, name)]  # NaN
    found = set(values) - {None}
    if not (found <= {0, 1} or found <= {-1, 1}):
        shown = ", ".join(sorted(map(repr, found))[:5])
        raise file.error(f"'{name}' holds {shown}. Use 0 and 1, with NaN for no label.")
    return [None if value is None else int(value == 1) for value in values]


def _count_rows(file: ArrayFile) -> int:
    """In a stack of layers, the rows are along the axis that layers are not."""
    name = next(iter(file.by_layer().values()), _unnumbered(file))
    if not name or not (shape := file.shape(name)):
        return 0
    numbered = file.one_of(*NUMBERING_NAMES)
    layers_first = len(shape) == 3 and numbered and shape[0] == file.load(numbered).size
    return shape[1] if layers_first else shape[0]


def _column(file: ArrayFile, name: str, n_rows: int | None = None) -> list[Any]:
    array = file.load(name)
    if array.ndim == 0 or array.size != len(array) or n_rows not in (None, len(array)):
        raise file.error(f"'{name}' has shape {array.shape}. Give one value a row.")
    return list(array.ravel().tolist())


def _as_key(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return encodable(str(int(value) if isinstance(value, float) and value.is_integer() else value))
