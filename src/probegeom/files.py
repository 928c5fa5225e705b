"""JSON and array files that appear whole or not at all."""

import hashlib
import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save

from probegeom.errors import InputError

Arrays = dict[str, NDArray[Any]]
CHECKSUM = "sha256"


def write_whole(path: Path, content: bytes) -> None:
    """For our own folders. A file that the user names goes through `outputs`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_whole(path, json.dumps(value, indent=1).encode())


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_arrays(path: Path, arrays: Mapping[str, Any], about: Mapping[str, Any]) -> None:
    write_whole(path, as_safetensors(arrays, about))


def as_safetensors(arrays: Mapping[str, Any], about: Mapping[str, Any]) -> bytes:
    """With `about` as JSON in the metadata entry `probegeom`."""
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return save(tensors, metadata={"probegeom": json.dumps(about)})


def with_checksum(arrays: Mapping[str, Any], about: Mapping[str, Any]) -> dict[str, Any]:
    """The metadata for a file that leaves the store, and so the record that vouches for it."""
    return {**about, CHECKSUM: _checksum(arrays, about)}


def _checksum(arrays: Mapping[str, Any], about: Mapping[str, Any]) -> str:
    found = hashlib.sha256(json.dumps(about).encode())
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        found.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return found.hexdigest()


def read_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """They are verified if the file has a checksum."""
    with safe_open(path, framework="numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    about = read_about(path)
    if CHECKSUM in about and about.pop(CHECKSUM) != _checksum(arrays, about):
        raise InputError(
            f"{path} is damaged or was edited: it fails its checksum. Restore it from a copy, or "
            "delete it and make it again."
        )
    return arrays, about


def read_about(path: Path) -> dict[str, Any]:
    with safe_open(path, framework="numpy") as file:
        return dict(json.loads((file.metadata() or {}).get("probegeom", "{}")))


def check_format(path: Path, found: int, supported: int) -> None:
    if found > supported:
        raise InputError(
            f"{path} has format {found}, and this probegeom reads up to {supported}. Upgrade it."
        )


def write_fields(path: Path, values: Mapping[str, Any]) -> None:
    """An object's fields: arrays as tensors, and the others as metadata."""
    arrays = {name: value for name, value in values.items() if getattr(value, "ndim", 0)}
    write_arrays(path, arrays, {name: values[name] for name in values if name not in arrays})


def read_fields(path: Path) -> dict[str, Any]:
    arrays, others = read_arrays(path)
    return arrays | others
