"""What each experiment trains and measures."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from probegeom.geometry.toy_models.dimensionality import feature_dimensionality
from probegeom.geometry.toy_models.losses import attack
from probegeom.geometry.toy_models.model import SparseFeatures, ToyKind, ToyModel
from probegeom.geometry.toy_models.training import Observer, train_toy_models
from probegeom.pipeline.progress import progress_bar
from probegeom.studies.superposition.plan import Experiment
from probegeom.studies.superposition.probing import measure_orthogonality, measure_transfer
from probegeom.studies.superposition.stored import Results, Trained

N_CHECKPOINTS = 100
DYNAMICS_LEARNING_RATE = 3e-3
ATTACKED_ROWS = 1024
# Six neurons are just enough for three features, so a start that wastes one is stuck.
SMALL_ABSOLUTE_VALUE_RESTARTS = 32


@dataclass(frozen=True)
class Recipe:
    """A task's settings, with the values that hold where its experiment has no such key."""

    experiment: Experiment
    seed: int
    device: str
    steps: int
    batch_size: int
    restarts: int = 1
    n_features: int = 5
    n_hidden: int = 2
    importance_decay: float = 1.0
    densities: tuple[float, ...] = ()
    grid: int = 0

    def train(
        self,
        kind: ToyKind = "relu",
        features: list[SparseFeatures] | None = None,
        observe: Observer = lambda step, snapshot: None,
        **options: Any,
    ) -> list[Trained]:
        """A model for each of `features`, or else for each density."""
        importance = self.importance_decay ** np.arange(self.n_features)
        features = features or [
            SparseFeatures(self.n_features, density=density, importance=importance)
            for density in self.densities
        ]
        title = f"{self.experiment}: {len(features) * self.restarts} {kind} models"
        with progress_bar(title, self.steps, "step") as progress:
            models = train_toy_models(
                features,
                n_hidden=self.n_hidden,
                kind=kind,
                steps=self.steps,
                batch_size=self.batch_size,
                restarts=self.restarts,
                seed=self.seed,
                device=self.device,
                on_step=lambda step, snapshot: (progress.update(), observe(step, snapshot)),
                **options,
            )
        return list(map(Trained, models, features))


def _one_for_each_density(recipe: Recipe) -> Results:
    return Results({"relu": recipe.train()})


def _linear_vs_relu(recipe: Recipe) -> Results:
    small = replace(recipe, n_features=20, n_hidden=5, importance_decay=0.7)
    groups = {"small_linear": small.train("linear"), "small_relu": small.train("relu")}
    return Results(groups | {"linear": recipe.train("linear"), "relu": recipe.train("relu")})


def _phase_diagram(recipe: Recipe) -> Results:
    features = [
        SparseFeatures(2, density=float(f"{density:.4g}"), importance=[1, relative])
        for density in np.geomspace(1, 0.01, recipe.grid)
        for relative in np.geomspace(0.1, 10, recipe.grid)
    ]
    return Results({"relu": replace(recipe, n_hidden=1).train(features=features)})


def _dynamics(recipe: Recipe) -> Results:
    checkpoints = set(np.linspace(1, recipe.steps, N_CHECKPOINTS + 1).round().astype(int))
    history = []

    def record(step: int, snapshot: Callable[[], list[ToyModel]]) -> None:
        if step not in checkpoints:
            return
        for density, model in zip(recipe.densities, snapshot(), strict=True):
            state = {"density": density, "step": step, "loss": model.loss}
            shares = feature_dimensionality(model.weights)
            history.append(
                pd.DataFrame(state | {"feature": range(len(shares)), "dimensionality": shares})
            )

    # A falling rate would freeze the geometry before it jumps.
    trained = recipe.train(learning_rate=DYNAMICS_LEARNING_RATE, decay=False, observe=record)
    return Results({"relu": trained}, {"dynamics": pd.concat(history)})


def _adversarial(recipe: Recipe) -> Results:
    trained, rows = recipe.train(), []
    for one in trained:
        inputs = one.features.sample(ATTACKED_ROWS, seed=recipe.seed)
        rows.append(asdict(attack(one.model, one.features.importance, inputs)))
    return Results({"relu": trained}, {"attacks": pd.DataFrame(rows)})


def _absolute_value(recipe: Recipe) -> Results:
    small = replace(recipe, n_features=3, n_hidden=6, restarts=SMALL_ABSOLUTE_VALUE_RESTARTS)
    small = replace(small, importance_decay=1.0, densities=(1.0,))
    return Results(
        {"small": small.train("absolute_value"), "absolute_value": recipe.train("absolute_value")}
    )


def _probes(recipe: Recipe) -> Results:
    trained, transfer, orthogonality = recipe.train(), [], []
    with progress_bar("probes: probing", len(trained), "model") as progress:
        for one in trained:
            transfer.append(measure_transfer(one, seed=recipe.seed))
            orthogonality.append(measure_orthogonality(one, seed=recipe.seed))
            progress.update()
    tables = {"probe_transfer": pd.concat(transfer), "orthogonality": pd.DataFrame(orthogonality)}
    return Results({"relu": trained}, tables)


EXPERIMENTS: dict[Experiment, Callable[[Recipe], Results]] = {
    "five_features": _one_for_each_density,
    "linear_vs_relu": _linear_vs_relu,
    "phase_diagram": _phase_diagram,
    "uniform": _one_for_each_density,
    "dynamics": _dynamics,
    "adversarial": _adversarial,
    "absolute_value": _absolute_value,
    "probes": _probes,
}
