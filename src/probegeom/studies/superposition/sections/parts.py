"""What a section is made of, and the summary rows that all sections share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.figure import Figure

from probegeom.geometry.toy_models.dimensionality import dimensions_per_feature, is_represented
from probegeom.studies.superposition.stored import Trained


@dataclass(frozen=True)
class Claim:
    """An expected effect and what this run found. `appears` is None if the run cannot tell, or
    if nothing is published to compare with."""

    effect: str
    found: str
    appears: bool | None
    published: bool = True


@dataclass(frozen=True)
class Exhibit:
    """A figure, drawn only if it is shown, with how to read it and what it shows."""

    name: str
    draw: Callable[[], Figure]
    caption: str
    claims: list[Claim]


@dataclass(frozen=True)
class Section:
    """`rows` go into `summary.csv`, and each of `tables` into a file of its name."""

    title: str
    setup: str
    rows: pd.DataFrame
    exhibits: list[Exhibit]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def claims(self) -> list[Claim]:
        return [claim for exhibit in self.exhibits for claim in exhibit.claims]


def model_rows(group: Sequence[Trained]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "model": one.model.kind,
            "n_features": one.features.n_features,
            "n_hidden": len(one.model.weights),
            "density": one.density,
            "loss": one.model.loss,
            "loss_se": one.model.loss_se,
            "features_represented": int(is_represented(one.model.weights).sum()),
            "dimensions_per_feature": dimensions_per_feature(one.model.weights),
        }
        for one in group
    )


def size_of(trained: Trained) -> str:
    n_hidden = len(trained.model.weights)
    unit = "neuron" if trained.model.kind == "absolute_value" else "dimension"
    return f"{trained.features.n_features} features in {counted(n_hidden, unit)}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(numbers: Iterable[float]) -> str:
    return ", ".join(f"{number:g}" for number in numbers)
