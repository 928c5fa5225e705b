"""The superposition study's tasks: one for each experiment."""

from functools import partial
from pathlib import Path
from typing import Any, get_args

from probegeom.pipeline.plan import Plan
from probegeom.pipeline.points import Point
from probegeom.pipeline.stage import Cost, Stage, Unkeyed
from probegeom.pipeline.study import Study
from probegeom.studies.superposition.settings import Experiment, SuperpositionSettings
from probegeom.studies.superposition.stored import write_results

# About twice what one CPU core took.
SECONDS_PER_STEP = 1e-3
SECONDS_PER_PRODUCT = 6e-10
SECONDS_AFTER_TRAINING = 60
# Each unit costs as much in elementwise passes as this many products.
PRODUCTS_PER_UNIT = 12
# Inputs, outputs and their gradients in float32, with room to spare.
BYTES_PER_UNIT = 40


class TrainToyModels(Stage, name="toy_models", version=1):
    """`own` has the experiment's own settings."""

    experiment: Experiment
    seed: int
    own: Unkeyed[dict[str, Any]]
    device: Unkeyed[str]

    def settings(self) -> dict[str, Any]:
        return super().settings() | self.own

    def cost(self) -> Cost:
        name, own, device = self.experiment, self.own, self.device
        n_settings = own["grid"] ** 2 if name == "phase_diagram" else len(own["densities"])
        # The two experiments without a size are no larger than five features in two dimensions.
        n_features, n_hidden = own.get("n_features", 5), own.get("n_hidden", 2)
        units = n_settings * own.get("restarts", 1) * own["batch_size"] * n_features
        step = SECONDS_PER_STEP + SECONDS_PER_PRODUCT * units * (n_hidden + PRODUCTS_PER_UNIT)
        n_kinds = 2 if name == "linear_vs_relu" else 1
        return Cost(
            memory_mb=units * (1 + n_hidden / n_features) * BYTES_PER_UNIT / 1e6,
            seconds=n_kinds * own["steps"] * step + SECONDS_AFTER_TRAINING,
            gpus=int(device not in ("cpu", "mps")),
        )

    def write(self, folder: Path) -> None:
        from probegeom.studies.superposition.experiments import EXPERIMENTS, Recipe

        recipe = Recipe(**self.settings(), device=self.device)
        write_results(folder, EXPERIMENTS[self.experiment](recipe))


def plan_point(plan: Plan, settings: SuperpositionSettings) -> Point:
    study = settings.study
    stage = partial(TrainToyModels, seed=settings.seed, device=study.device)
    return Point(
        {
            name: plan.add(name, stage(experiment=name, own=getattr(study, name).model_dump()))
            for name in get_args(Experiment)
            if name in study.experiments
        }
    )


STUDY = Study(
    SuperpositionSettings, plan_point, f"{__package__}.report:ToyFindings", report_version=2
)
