"""How probes are trained and compared. Each kind of probe offers the fits to choose among."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.covariance.estimators import (
    Estimates,
    Estimator,
    Scope,
    estimate_covariance,
)
from probegeom.geometry.covariance.factored import Covariance
from probegeom.geometry.covariance.sample import decompose
from probegeom.geometry.probes import fits
from probegeom.geometry.probes.design import Design
from probegeom.geometry.probes.fits import Fit
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.logistic import fit_logistic
from probegeom.settings import OneOrMore, Seed, Settings, Share

# A fit, beside the penalty that it uses, or NaN.
Candidates = list[tuple[float, Fit]]
ProtocolName = Literal["held_out", "in_sample"]

WEAK_AUROC = 0.8


class Logistic(Settings):
    kind: Literal["logistic"]
    C: OneOrMore[PositiveFloat] = Field([0.1])
    loss: Literal["sum", "mean"] = "sum"

    def candidates(self) -> Candidates:
        return [(C, partial(self._fit, C=C)) for C in self.C]

    def _fit(self, design: Design, positive: Flags, *, C: float) -> Probe:
        return fit_logistic(design, positive, C=C if self.loss == "sum" else C / len(positive))


class Ridge(Settings):
    kind: Literal["ridge"]
    alpha: OneOrMore[PositiveFloat] = Field([100.0])

    def candidates(self) -> Candidates:
        return [(alpha, partial(fits.fit_ridge, alpha=alpha)) for alpha in self.alpha]


class Lda(Settings):
    kind: Literal["lda"]
    estimator: Estimator = "ledoit_wolf"

    def candidates(self) -> Candidates:
        return [(np.nan, partial(fits.fit_lda, estimator=self.estimator))]


class MeanDifference(Settings):
    kind: Literal["mean_difference"]

    def candidates(self) -> Candidates:
        return [(np.nan, fits.fit_mean_difference)]


ProbeSettings = Annotated[Logistic | Ridge | Lda | MeanDifference, Field(discriminator="kind")]


class EstimatorSettings(Settings):
    methods: OneOrMore[Estimator]
    shrinkage: Share = 0.1
    rank: PositiveInt = 10

    def each_estimate(self, rows: Floats, classes: Flags | None) -> dict[str, Covariance | None]:
        """By method, from one decomposition; None where the rows are too few for it."""
        estimate = Estimates(rows, classes, decompose(rows, classes))
        by = partial(estimate.by, shrinkage=self.shrinkage, rank=self.rank)
        return {method: by(method) for method in self.methods}


class CovarianceSettings(EstimatorSettings):
    """A stage whose field is of the parent class has no `scopes` in its key."""

    scopes: OneOrMore[Scope] = Field(["total", "within"])

    def for_inverting(self) -> "CovarianceSettings":
        """The first scope and the first estimator, but `empirical` only if there is no other: with
        fewer rows than features its inverse is mostly noise."""
        methods = sorted(self.methods, key=lambda method: method == "empirical")
        return self.model_copy(update={"methods": methods[:1], "scopes": self.scopes[:1]})

    def classes(self, positive: Flags) -> Flags | None:
        """The labels, if the first scope is within them."""
        return positive if self.scopes[0] == "within" else None

    def leading_estimate(self, rows: Floats, positive: Flags) -> Covariance:
        return estimate_covariance(
            rows,
            self.methods[0],
            labels=self.classes(positive),
            shrinkage=self.shrinkage,
            rank=self.rank,
            keep_huge=True,
        )


class ProbeChoice(Settings):
    probe: ProbeSettings


class Analysis(ProbeChoice):
    """What happens to activations, wherever they come from."""

    covariance: CovarianceSettings
    protocol: ProtocolName
    splits: Annotated[int, Field(ge=1, le=100)]
    seed: Seed
