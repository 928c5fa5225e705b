"""What AUROC is regressed on. To add a predictor, write its function and enter it in PREDICTORS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.covariance.estimators import Estimator, Scope
from probegeom.geometry.covariance.factored import Covariance
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.scores import auroc
from probegeom.geometry.probes.theory import closed_form_auroc, signal_to_noise
from probegeom.probing.settings import CovarianceSettings


@dataclass(frozen=True)
class Evidence:
    """All that a predictor may see of one target, in one split: its training rows, and nothing
    else.

    Among the sources' `probes`, number `own` is the target's. `scores` (source, row) and
    `positive` are of the training rows, and so is the `covariance`, if it has one.
    """

    probes: Probes
    own: int
    scores: Floats
    positive: Flags
    covariance: Covariance | None


def cosine(seen: Evidence) -> Floats:
    return seen.probes.cosines_to(seen.own, seen.covariance)


def closed_form(seen: Evidence) -> Floats:
    separation = signal_to_noise(seen.scores[seen.own], seen.positive)
    return closed_form_auroc(cosine(seen), separation=separation, prior=float(seen.positive.mean()))


def direct_auroc(seen: Evidence) -> Floats:
    return np.asarray(auroc(seen.scores, seen.positive))


@dataclass(frozen=True)
class Entry:
    """`function` gives a value for each source. `covariance` is the estimator and scope that it
    needs, or "each" of those in the settings. Raise `version` when its numbers change."""

    title: str
    function: Callable[[Evidence], Floats]
    covariance: tuple[Estimator, Scope] | Literal["each"] | None = None
    version: int = 1


# The first leads the report.
PREDICTORS = {
    "mahalanobis": Entry("Mahalanobis cosine", cosine, covariance="each"),
    "cosine": Entry("Cosine", cosine),
    "closed_form": Entry("Closed form", closed_form, covariance=("empirical", "total")),
    "direct_auroc": Entry("Direct AUROC", direct_auroc),
}


@dataclass(frozen=True)
class Predictor:
    """An entry under one covariance. The fields are columns of the summary."""

    predictor: str
    covariance: Estimator | Literal["none"] = "none"
    scope: Scope | Literal["none"] = "none"

    @property
    def entry(self) -> Entry:
        return PREDICTORS[self.predictor]

    @property
    def title(self) -> str:
        if self.entry.covariance != "each":
            return self.entry.title
        under = f"{self.covariance}, within" if self.scope == "within" else self.covariance
        return f"{self.entry.title} ({under})"


COSINE = Predictor("cosine")
CLOSED_FORM = Predictor("closed_form", "empirical", "total")
DIRECT_AUROC = Predictor("direct_auroc")


def list_predictors(settings: CovarianceSettings) -> list[Predictor]:
    each = [(method, scope) for scope in settings.scopes for method in settings.methods]
    predictors = []
    for name, entry in PREDICTORS.items():
        needs = each if entry.covariance == "each" else [entry.covariance]
        predictors += [Predictor(name, *need) if need else Predictor(name) for need in needs]
    return list(dict.fromkeys(predictors))
