"""The transfer study's settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from probegeom.geometry.covariance.estimators import Estimator, Scope
from probegeom.settings import OneOrMore, Settings
from probegeom.studies.upstream.plan import UpstreamSettings

ProbeKind = Literal["logistic", "lda", "mean_difference", "ridge"]
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
ProtocolName = Literal["held_out", "in_sample"]

WEAK_AUROC = 0.8


class Logistic(Settings):
    """Several values of `C` are chosen among by grouped cross-validation on the fit rows."""

    kind: Literal["logistic"]
    C: OneOrMore[PositiveFloat] = Field([0.1])
    loss: Literal["sum", "mean"] = "sum"


class Ridge(Settings):
    kind: Literal["ridge"]
    alpha: OneOrMore[PositiveFloat] = Field([100.0])


class Lda(Settings):
    kind: Literal["lda"]
    estimator: Estimator = "ledoit_wolf"


class MeanDifference(Settings):
    kind: Literal["mean_difference"]


ProbeSettings = Annotated[Logistic | Ridge | Lda | MeanDifference, Field(discriminator="kind")]


@dataclass(frozen=True)
class Predictor:
    """What AUROC is regressed on. The fields are columns of the summary."""

    predictor: Literal["cosine", "mahalanobis", "closed_form", "direct_auroc"]
    covariance: Estimator | Literal["none"] = "none"
    scope: Scope | Literal["none"] = "none"


COSINE = Predictor("cosine")
CLOSED_FORM = Predictor("closed_form", "empirical", "total")
DIRECT_AUROC = Predictor("direct_auroc")


class CovarianceSettings(Settings):
    methods: OneOrMore[Estimator]
    scopes: OneOrMore[Scope] = Field(["total", "within"])
    shrinkage: Share = 0.1
    rank: PositiveInt = 10

    def predictors(self) -> list[Predictor]:
        """The first, from the first method and scope, leads the report."""
        mahalanobis = [
            Predictor("mahalanobis", method, scope)
            for scope in dict.fromkeys(self.scopes)
            for method in dict.fromkeys(self.methods)
        ]
        return [*mahalanobis, COSINE, CLOSED_FORM, DIRECT_AUROC]


class StudySettings(Settings):
    kind: Literal["transfer"]
    weak_auroc: Share
    pooled_rows: Annotated[int, Field(ge=20)]
    probes: str | None


class ProbeChoice(Settings):
    probe: ProbeSettings


class Analysis(ProbeChoice):
    """What happens to activations, wherever they come from."""

    covariance: CovarianceSettings
    protocol: ProtocolName
    splits: Annotated[int, Field(ge=1, le=100)]
    seed: Seed


class TransferSettings(Analysis, UpstreamSettings):
    study: StudySettings
