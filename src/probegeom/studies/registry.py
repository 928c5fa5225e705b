"""The studies that `study=` can name."""

from importlib import import_module
from typing import cast

from probegeom.errors import InputError, suggest
from probegeom.pipeline.planning import Study

KINDS = ("transfer", "budget", "simulation", "concepts", "superposition", "prediction")


def find_study(kind: str) -> Study:
    if kind not in KINDS:
        raise InputError(f"There is no study of kind '{kind}'. {suggest(kind, KINDS)}")
    return cast(Study, import_module(f"probegeom.studies.{kind}.plan"))
