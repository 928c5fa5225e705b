"""How probes are trained and compared."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from probegeom.geometry.covariance.estimators import Estimator, Scope
from probegeom.probing.probe_kinds import ProbeSettings
from probegeom.settings import OneOrMore, Seed, Settings, Share

ProtocolName = Literal["held_out", "in_sample"]

WEAK_AUROC = 0.8


class EstimatorSettings(Settings):
    methods: OneOrMore[Estimator]
    shrinkage: Share = 0.1
    rank: PositiveInt = 10


class CovarianceSettings(EstimatorSettings):
    """A stage whose field is of the parent class has no `scopes` in its key."""

    scopes: OneOrMore[Scope] = Field(["total", "within"])


class ProbeChoice(Settings):
    probe: ProbeSettings


class Analysis(ProbeChoice):
    """What happens to activations, wherever they come from."""

    covariance: CovarianceSettings
    protocol: ProtocolName
    splits: Annotated[int, Field(ge=1, le=100)]
    seed: Seed
