"""The superposition study's settings."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from probegeom.settings import OneOrMore, Seed, Settings

Experiment = Literal[
    "five_features",
    "linear_vs_relu",
    "phase_diagram",
    "uniform",
    "dynamics",
    "adversarial",
    "absolute_value",
    "probes",
]
Fraction = Annotated[float, Field(gt=0, le=1)]
# From dense to sparse, so that another order finds the same results.
Densities = Annotated[
    OneOrMore[Fraction], AfterValidator(lambda given: sorted(set(given), reverse=True))
]
# Below this, the rows that a loss is measured on would hardly ever hold a given feature.
MIN_DENSITY = 1e-4
MIN_PROBED_FEATURES = 8


class Training(Settings):
    steps: PositiveInt
    batch_size: PositiveInt


class Restarts(Settings):
    restarts: PositiveInt


class Decay(Settings):
    importance_decay: Fraction


class Sparsities(Training):
    densities: Densities

    @model_validator(mode="after")
    def _can_be_measured(self) -> Self:
        if self.densities[-1] < MIN_DENSITY:
            raise ValueError(f"densities must be {MIN_DENSITY:g} or more")
        return self


class Sized(Sparsities):
    n_features: Annotated[int, Field(ge=2)]
    n_hidden: PositiveInt


class Bottleneck(Sized):
    @model_validator(mode="after")
    def _is_narrow(self) -> Self:
        if self.n_hidden >= self.n_features:
            raise ValueError("n_hidden must be below n_features, or nothing has to be superposed")
        return self


class FiveFeatures(Sparsities, Restarts, Decay):
    pass


class LinearVsRelu(Bottleneck, Restarts, Decay):
    pass


class PhaseDiagram(Training, Restarts):
    grid: Annotated[int, Field(ge=2, le=200)]


class EquallyImportant(Bottleneck, Restarts):
    pass


class AbsoluteValue(Sized, Restarts, Decay):
    pass


class Probes(Bottleneck, Restarts, Decay):
    n_features: Annotated[int, Field(ge=MIN_PROBED_FEATURES)]
    n_hidden: Annotated[int, Field(ge=2)]


class StudySettings(Settings):
    kind: Literal["superposition"]
    experiments: OneOrMore[Experiment]
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]
    five_features: FiveFeatures
    linear_vs_relu: LinearVsRelu
    phase_diagram: PhaseDiagram
    uniform: EquallyImportant
    # The best restart changes during training, so a history has only one.
    dynamics: Bottleneck
    adversarial: EquallyImportant
    absolute_value: AbsoluteValue
    probes: Probes


class SuperpositionSettings(Settings):
    study: StudySettings
    seed: Seed
