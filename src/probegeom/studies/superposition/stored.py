"""What an experiment leaves on disk: its models, and the measurements that took time."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from probegeom.files import read_arrays, write_arrays
from probegeom.geometry.toy_models.model import SparseFeatures, ToyModel
from probegeom.pipeline.store import Stored

MODELS_FILE = "models.safetensors"
ARRAYS = ("weights", "readout", "bias")
NUMBERS = ("loss", "loss_se")


@dataclass(frozen=True)
class Trained:
    """A model and its data, in which all features have one density."""

    model: ToyModel
    features: SparseFeatures

    @property
    def density(self) -> float:
        return float(self.features.density[0])


@dataclass(frozen=True)
class Results:
    """The models of a group have one kind and size, and run from dense to sparse."""

    groups: dict[str, list[Trained]]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)


def write_results(folder: Path, results: Results) -> None:
    arrays = {}
    for name, group in results.groups.items():
        for part in (*ARRAYS, *NUMBERS):
            arrays[f"{name}.{part}"] = np.array([getattr(one.model, part) for one in group])
        arrays[f"{name}.density"] = np.array([one.density for one in group])
        arrays[f"{name}.importance"] = np.array([one.features.importance for one in group])
    kinds = {name: group[0].model.kind for name, group in results.groups.items()}
    write_arrays(folder / MODELS_FILE, arrays, {"kinds": kinds, "tables": list(results.tables)})
    for name, table in results.tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)


def read_results(source: Stored) -> Results:
    arrays, about = read_arrays(source.file(MODELS_FILE))
    groups: dict[str, list[Trained]] = {}
    for name, kind in about["kinds"].items():
        for at, importance in enumerate(arrays[f"{name}.importance"]):
            model = ToyModel(kind, *(arrays[f"{name}.{part}"][at] for part in (*ARRAYS, *NUMBERS)))
            density = arrays[f"{name}.density"][at]
            features = SparseFeatures(len(importance), density=density, importance=importance)
            groups.setdefault(name, []).append(Trained(model, features))
    tables = {name: pd.read_csv(source.file(f"{name}.csv")) for name in about["tables"]}
    return Results(groups, tables)
