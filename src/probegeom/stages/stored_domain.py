"""A domain's outputs in the store, as later stages read them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter

from probegeom.data.domain import Row
from probegeom.files import read_arrays, read_json
from probegeom.geometry.arrays import Floats
from probegeom.pipeline.store import Stored

ROWS_JSON = TypeAdapter(list[Row])
ROWS_FILE = "rows.json"
ACTIVATIONS_FILE = "activations.safetensors"


def read_rows(stored: Stored) -> list[Row]:
    return ROWS_JSON.validate_python(read_json(stored.file(ROWS_FILE)))


@dataclass(frozen=True)
class StoredDomain:
    """Its rows, and its activations at each layer, whether extracted or imported."""

    stored_rows: Stored
    layers: dict[int, Stored]

    def labelled(self) -> dict[str, Stored]:
        """The outputs under the labels that keys and records know them by."""
        return {"rows": self.stored_rows} | {f"layer{k}": one for k, one in self.layers.items()}

    @cached_property
    def rows(self) -> list[Row]:
        return read_rows(self.stored_rows)

    def activations(self, layer: int) -> Floats:
        return self.read_layer(layer)[0]

    def read_layer(self, layer: int) -> tuple[Floats, dict[str, Any]]:
        """The array (n_rows, n_features), and how it was computed."""
        arrays, about = read_arrays(self.layers[layer].file(ACTIVATIONS_FILE))
        return arrays["activations"], about
