"""`study.json`: all that is needed to log a finished study, wherever its folder has gone."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from probegeom.errors import InputError
from probegeom.files import check_format, read_json, write_whole

MANIFEST = "study.json"
FORMAT = 1

Best = tuple[str, Literal["highest", "lowest"]]


class Run(BaseModel):
    """A row of `summary.csv`. The `main` run of each point carries the figures."""

    name: str
    point: int
    main: bool
    params: dict[str, str]
    metrics: dict[str, float]


class Manifest(BaseModel):
    """`command` has the overrides, `shown` the metrics of a point's run, and `best` the one that
    ranks points. The first release wrote none of the three."""

    format: int = FORMAT
    key: str
    kind: str
    name: str
    code_version: str
    printed: list[str]
    figures: list[str]
    points: list[dict[str, Any]]
    runs: list[Run]
    command: str = ""
    shown: list[str] = []
    best: Best | None = None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_whole(folder / MANIFEST, manifest.model_dump_json().encode())


def read_manifest(folder: Path) -> Manifest:
    try:
        content = read_json(folder / MANIFEST)
        check_format(folder / MANIFEST, content["format"], FORMAT)
        return Manifest.model_validate(content)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder} is not a finished study: its {MANIFEST} is missing or damaged. "
            "Name a folder under results/studies, or run the study again."
        ) from None
