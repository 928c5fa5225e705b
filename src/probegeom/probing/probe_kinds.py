"""The kinds of probe. Each has its settings, and offers the fits among which to choose."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.covariance.estimators import Estimator
from probegeom.geometry.probes.fits import (
    Fit,
    fit_lda,
    fit_logistic,
    fit_mean_difference,
    fit_ridge,
)
from probegeom.geometry.probes.linear import Probe
from probegeom.settings import OneOrMore, Settings

# A fit, beside the penalty that it uses, or NaN.
Candidates = list[tuple[float, Fit]]


class Logistic(Settings):
    kind: Literal["logistic"]
    C: OneOrMore[PositiveFloat] = Field([0.1])
    loss: Literal["sum", "mean"] = "sum"

    def candidates(self) -> Candidates:
        return [(C, partial(self._fit, C=C)) for C in self.C]

    def _fit(self, rows: Floats, positive: Flags, *, C: float) -> Probe:
        return fit_logistic(rows, positive, C=C if self.loss == "sum" else C / len(rows))


class Ridge(Settings):
    kind: Literal["ridge"]
    alpha: OneOrMore[PositiveFloat] = Field([100.0])

    def candidates(self) -> Candidates:
        return [(alpha, partial(fit_ridge, alpha=alpha)) for alpha in self.alpha]


class Lda(Settings):
    kind: Literal["lda"]
    estimator: Estimator = "ledoit_wolf"

    def candidates(self) -> Candidates:
        return [(np.nan, partial(fit_lda, estimator=self.estimator))]


class MeanDifference(Settings):
    kind: Literal["mean_difference"]

    def candidates(self) -> Candidates:
        return [(np.nan, fit_mean_difference)]


ProbeSettings = Annotated[Logistic | Ridge | Lda | MeanDifference, Field(discriminator="kind")]
