"""One point's results, as the report and its figures read them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probegeom.files import read_json
from probegeom.geometry.arrays import Flags, Floats
from probegeom.pipeline.points import Point
from probegeom.studies.transfer.results import Anatomy, Comparison, family_numbers
from probegeom.studies.transfer.settings import COSINE, DIRECT_AUROC, Predictor
from probegeom.studies.transfer.stored import (
    POOLED_FILE,
    STATISTICS_FILE,
    read_anatomy,
    read_comparison,
)

PREDICTOR_NAMES = {
    "mahalanobis": "Mahalanobis cosine",
    "cosine": "Cosine",
    "closed_form": "Closed form",
    "direct_auroc": "Direct AUROC",
}


@dataclass(frozen=True)
class Outcome:
    """Arrays and rows are those of the headline layer, unless they say otherwise."""

    point: Point
    comparison: Comparison
    anatomy: Anatomy
    statistics: pd.DataFrame
    pooled_auroc: Floats

    @classmethod
    def read(cls, point: Point) -> "Outcome":
        return cls(
            point,
            read_comparison(point.results["compare"]),
            read_anatomy(point.results["compare"]),
            pd.DataFrame(read_json(point.results["regress"].file(STATISTICS_FILE))),
            np.array(read_json(point.results["pooled"].file(POOLED_FILE))),
        )

    @property
    def layer(self) -> int:
        return self.comparison.layers[self.comparison.headline]

    @property
    def in_sample(self) -> bool:
        return bool(self.point.config["protocol"] == "in_sample")

    @property
    def leading(self) -> Predictor:
        return self.comparison.predictors[0]

    @property
    def contenders(self) -> list[Predictor]:
        """The leading predictor and its baselines. In sample, direct AUROC is the outcome."""
        return [self.leading, COSINE] if self.in_sample else [self.leading, COSINE, DIRECT_AUROC]

    @property
    def auroc(self) -> Floats:
        aurocs: Floats = self.comparison.auroc[self.comparison.headline]
        return aurocs

    @property
    def twins(self) -> Flags:
        """Whether a source and a target are of one family."""
        named = [domain["family"] for domain in self.point.facts["domains"]]
        families = family_numbers(named, len(self.comparison.given))
        same: Flags = families[:, None] == families[: len(named)]
        return same

    def values(self, predictor: Predictor) -> Floats:
        index = self.comparison.predictors.index(predictor)
        values: Floats = self.comparison.values[index, self.comparison.headline]
        return values

    def by_layer(self, predictor: Predictor) -> pd.DataFrame:
        """The predictor's statistics at every layer."""
        predictors = self.comparison.predictors
        return self.statistics.iloc[predictors.index(predictor) :: len(predictors)]

    def row(self, predictor: Predictor) -> dict[Any, Any]:
        return self.by_layer(predictor).iloc[self.comparison.headline].to_dict()


def predictor_name(predictor: Predictor) -> str:
    name = PREDICTOR_NAMES[predictor.predictor]
    if predictor.predictor != "mahalanobis":
        return name
    return f"{name} ({predictor.covariance}{', within' * (predictor.scope == 'within')})"
