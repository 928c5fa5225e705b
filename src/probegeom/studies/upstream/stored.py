"""Reading what the upstream stages stored."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter

from probegeom.data.domain import Row
from probegeom.files import read_arrays, read_json
from probegeom.geometry.arrays import Floats
from probegeom.pipeline.storage import Stored

ROWS_JSON = TypeAdapter(list[Row])
ROWS_FILE = "rows.json"
ACTIVATIONS_FILE = "activations.safetensors"


def read_rows(stored: Stored) -> list[Row]:
    return ROWS_JSON.validate_python(read_json(stored.file(ROWS_FILE)))


def of_domain(name: str, inputs: Mapping[str, Stored]) -> dict[str, Stored]:
    """One domain's inputs, labelled for a task that reads several domains."""
    return {f"{name}/{label}": source for label, source in inputs.items()}


class DomainInputs:
    """One domain's part of a task's inputs. Give `name` if they were labelled by `of_domain`."""

    def __init__(self, inputs: Mapping[str, Stored], name: str | None = None) -> None:
        self._inputs = inputs
        self._prefix = "" if name is None else f"{name}/"

    def __getitem__(self, label: str) -> Stored:
        return self._inputs[self._prefix + label]

    @cached_property
    def rows(self) -> list[Row]:
        return read_rows(self["rows"])

    def activations(self, layer: int) -> tuple[Floats, dict[str, Any]]:
        """The array (n_rows, n_features), and how it was computed."""
        arrays, about = read_arrays(self[f"layer{layer}"].file(ACTIVATIONS_FILE))
        return arrays["activations"], about
