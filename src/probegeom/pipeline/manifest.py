"""`study.json`: the record of a finished study, with all that is needed to log it or to put its
probes to use, wherever its folder has gone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from probegeom.activations.model_record import ModelRecord
from probegeom.errors import InputError
from probegeom.files import check_format, read_json, write_whole
from probegeom.migration.study import upgrade_manifest

MANIFEST, REPORT = "study.json", "report.html"
FORMAT = 2

# The keys of a summary along which MLflow draws curves.
AXES = ("layer", "step")

Best = tuple[str, Literal["highest", "lowest"]]


class Facts(BaseModel):
    """What a report shows of a point, beside its stages' outputs. A study may add fields."""

    model_config = ConfigDict(extra="allow", frozen=True)

    notes: list[str] = []
    warnings: list[str] = []


class DomainRecord(BaseModel):
    """`spellings` are how its files wrote each label."""

    domain: str
    family: str
    rows: int
    positive: int
    groups: int
    shared_texts: int
    provenance: str
    label_1: str = ""
    spellings: list[tuple[str, int]]
    notes: list[str]


class ProbingFacts(Facts, ModelRecord):
    """Of a point that trains probes. `base` is where an adapter's base model was found, and
    `resolved` has what the settings `tokenizer` and `chat_template` stood for, if they were set."""

    model_config = ConfigDict(extra="allow")

    domains: list[DomainRecord]
    base: str | None = None
    resolved: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        return [one.domain for one in self.domains]

    @property
    def families(self) -> list[str]:
        return [one.family for one in self.domains]

    def label_1(self, members: Sequence[int] | None = None) -> str:
        """What that label means, in all domains or in those with these numbers."""
        domains = self.domains if members is None else [self.domains[one] for one in members]
        meanings = list(dict.fromkeys(one.label_1 for one in domains if one.label_1))
        if len(meanings) > 3:
            meanings[3:] = [f"{len(meanings) - 3} other spellings"]
        return ", or ".join(meanings) or "the positive class of the study's data"


class PointRecord(BaseModel):
    """`config` has the settings as they were run, `rank` is its place in the report, and `tags`
    and `verdict` go to MLflow."""

    config: dict[str, Any]
    tags: dict[str, str]
    facts: Annotated[ProbingFacts | Facts, Field(union_mode="left_to_right")]
    rank: int = 0
    verdict: list[str] = []


class Run(BaseModel):
    """A row of `summary.csv`. Its `name` tells it from the others of its point and layer, and the
    `main` row of a point has its headline."""

    name: str
    point: int
    main: bool
    params: dict[str, str]
    metrics: dict[str, float]


class Manifest(BaseModel):
    """`command` has the overrides, `shown` the metrics of a point's run, `compared` those that it
    has for each row as well, and `best` the one that ranks points."""

    format: int = FORMAT
    key: str
    kind: str
    name: str
    code_version: str
    printed: list[str]
    figures: list[str]
    points: list[PointRecord]
    runs: list[Run]
    command: str
    shown: list[str]
    compared: list[str] = []
    best: Best | None

    def figures_of(self, point: int | None) -> list[str]:
        """A point's own or, for None, those that compare a sweep's points."""
        if len(self.points) == 1:
            return self.figures if point == 0 else []
        starts = ((one, Path(one).name.partition("-")[0]) for one in self.figures)
        return [one for one, start in starts if (int(start) if start.isdigit() else None) == point]


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_whole(folder / MANIFEST, manifest.model_dump_json().encode())


def read_manifest(folder: Path) -> Manifest:
    try:
        content = read_json(folder / MANIFEST)
        check_format(folder / MANIFEST, content["format"], FORMAT)
        return Manifest.model_validate(upgrade_manifest(content))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{folder} is not a finished study: its {MANIFEST} is missing or damaged. "
            "Name a folder under results/studies, or run the study again."
        ) from None
