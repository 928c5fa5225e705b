"""One package a study, whose light module `plan` offers `STUDY`. None imports another."""

import pkgutil
from importlib import import_module
from typing import cast

from probegeom.errors import InputError, suggest
from probegeom.pipeline.study import Study

KINDS = [package.name for package in pkgutil.iter_modules(__path__)]


def find_study(kind: str) -> Study:
    if kind not in KINDS:
        raise InputError(f"There is no study of kind '{kind}'. {suggest(kind, KINDS)}")
    return cast(Study, import_module(f"{__name__}.{kind}.plan").STUDY)
