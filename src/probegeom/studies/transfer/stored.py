"""The files in which the transfer study's stages keep their results."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from probegeom.files import Arrays, read_arrays, write_arrays
from probegeom.geometry.covariance.estimators import Scope
from probegeom.geometry.covariance.sample import SampleSpectrum
from probegeom.pipeline.storage import Stored
from probegeom.studies.probe_files import PROBES_FILE
from probegeom.studies.transfer.results import Anatomy, Comparison, Controls, SplitProbes
from probegeom.studies.transfer.settings import Predictor

COMPARISON_FILE = "comparison.safetensors"
ANATOMY_FILE = "anatomy.safetensors"
CONTROLS_FILE = "controls.safetensors"
POOLED_FILE = "pooled.json"
STATISTICS_FILE = "statistics.json"


def split_probe_arrays(layer: int, probes: SplitProbes) -> Arrays:
    return {f"layer{layer}.split_{name}": array for name, array in vars(probes).items()}


def read_split_probes(stored: Stored, layers: list[int]) -> list[SplitProbes]:
    arrays, _ = read_arrays(stored.file(PROBES_FILE))
    names = [field.name for field in fields(SplitProbes)]
    return [SplitProbes(**{n: arrays[f"layer{k}.split_{n}"] for n in names}) for k in layers]


def write_spectrum(folder: Path, site: tuple[int, int, Scope], sample: SampleSpectrum) -> None:
    _write_fields(folder / _spectrum_file(*site), vars(sample))


def read_spectrum(stored: Stored, layer: int, split: int, scope: Scope) -> SampleSpectrum:
    return SampleSpectrum(**_read_fields(stored.file(_spectrum_file(layer, split, scope))))


def write_comparison(folder: Path, comparison: Comparison, anatomy: Anatomy) -> None:
    predictors = [asdict(predictor) for predictor in comparison.predictors]
    _write_fields(folder / COMPARISON_FILE, vars(comparison) | {"predictors": predictors})
    _write_fields(folder / ANATOMY_FILE, vars(anatomy))


def read_comparison(stored: Stored) -> Comparison:
    found = _read_fields(stored.file(COMPARISON_FILE))
    found["predictors"] = [Predictor(**predictor) for predictor in found["predictors"]]
    return Comparison(**found)


def read_anatomy(stored: Stored) -> Anatomy:
    return Anatomy(**_read_fields(stored.file(ANATOMY_FILE)))


def write_controls(folder: Path, controls: Controls) -> None:
    _write_fields(folder / CONTROLS_FILE, vars(controls))


def read_controls(stored: Stored) -> Controls:
    return Controls(**_read_fields(stored.file(CONTROLS_FILE)))


def _spectrum_file(layer: int, split: int, scope: Scope) -> str:
    return f"layer{layer}-split{split}-{scope}.safetensors"


def _write_fields(path: Path, values: Mapping[str, Any]) -> None:
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    write_arrays(path, arrays, {name: values[name] for name in values if name not in arrays})


def _read_fields(path: Path) -> dict[str, Any]:
    arrays, others = read_arrays(path)
    return arrays | others
