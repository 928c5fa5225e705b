"""The superposition study's tasks: one for each experiment."""

from typing import Any, get_args

from probegeom.pipeline.points import Point
from probegeom.pipeline.tasks import Cost, Plan
from probegeom.studies.superposition.settings import Experiment, SuperpositionSettings

SETTINGS = SuperpositionSettings
TRAINING_VERSION = 1
REPORT_VERSION = 1

# About twice what one CPU core took.
SECONDS_PER_STEP = 1e-3
SECONDS_PER_PRODUCT = 6e-10
SECONDS_AFTER_TRAINING = 60
# Each unit costs as much in elementwise passes as this many products.
PRODUCTS_PER_UNIT = 12
# Inputs, outputs and their gradients in float32, with room to spare.
BYTES_PER_UNIT = 40


def plan_point(plan: Plan, settings: SuperpositionSettings) -> Point:
    results = {}
    for name in get_args(Experiment):
        if name in settings.study.experiments:
            own = getattr(settings.study, name).model_dump()
            results[name] = plan.add(
                "toy_models",
                name,
                version=TRAINING_VERSION,
                settings={"experiment": name, "seed": settings.seed} | own,
                context={"device": settings.study.device},
                cost=_cost(name, own, settings.study.device),
            )
    return Point(results=results)


def _cost(name: Experiment, own: dict[str, Any], device: str) -> Cost:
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
