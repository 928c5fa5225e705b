"""One point's results, as the report and its figures read them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probegeom.files import read_fields, read_json
from probegeom.geometry.arrays import Flags, Floats
from probegeom.pipeline.points import Point
from probegeom.probing.anatomy import Anatomy
from probegeom.probing.comparison import Comparison
from probegeom.probing.predictors import COSINE, DIRECT_AUROC, Predictor
from probegeom.probing.protocol import family_numbers
from probegeom.studies.transfer.controls import Controls
from probegeom.studies.transfer.stages import (
    ANATOMY_FILE,
    CONTROLS_FILE,
    POOLED_FILE,
    STATISTICS_FILE,
    Compare,
    PooledProbe,
    Regress,
    RunControls,
    read_comparison,
)


@dataclass(frozen=True)
class Outcome:
    """Arrays and rows are those of the headline layer, unless they say otherwise."""

    point: Point
    comparison: Comparison
    anatomy: Anatomy
    statistics: pd.DataFrame
    pooled_auroc: Floats
    controls: Controls

    @classmethod
    def read(cls, point: Point) -> "Outcome":
        return cls(
            point,
            read_comparison(point.output_of(Compare)),
            Anatomy(**read_fields(point.output_of(Compare).file(ANATOMY_FILE))),
            pd.DataFrame(read_json(point.output_of(Regress).file(STATISTICS_FILE))),
            np.array(read_json(point.output_of(PooledProbe).file(POOLED_FILE))),
            Controls(**read_fields(point.output_of(RunControls).file(CONTROLS_FILE))),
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
