"""The concepts study's stages: one loads the model, and one runs every experiment."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from probegeom.activations.settings import ModelSettings
from probegeom.errors import InputError, naming_model
from probegeom.geometry.arrays import Floats
from probegeom.geometry.causal.duality import mismatch, mismatch_baselines
from probegeom.geometry.covariance.estimators import estimate_from_spectrum
from probegeom.geometry.covariance.factored import Covariance
from probegeom.pipeline.plan import Stage, Task, Unkeyed
from probegeom.pipeline.store import Stored
from probegeom.probing.settings import EstimatorSettings
from probegeom.studies.concepts import directions
from probegeom.studies.concepts.selection import select_pairs
from probegeom.studies.concepts.steering import comparable, compare_steering, intervene, steerable
from probegeom.studies.concepts.stored import OutputSpace, Results


class ReadPart(Stage, name="output_space", version=1):
    """The parts are keyed apart, each on the few settings that it has. `text` is a digest."""

    part: Literal["words", "matrix", "contexts", "text"]
    commit: str
    words: list[str] | None = None
    texts: list[str] | None = None
    text: str | None = None
    openings: list[str] | None = None
    tokens_per_feature: int | None = None
    seed: int | None = None
    model: Unkeyed[ModelSettings]
    text_file: Unkeyed[str | None]
    fetched: Unkeyed[dict[str, Stored]]

    def settings(self) -> dict[str, Any]:
        model = self.model
        numerics = {
            "dtype": self.part != "words" and model.dtype,
            "trust_remote_code": model.trust_remote_code,
            "unbatched": self.part in ("contexts", "text") and model.batch_tokens == 1,
        }
        return super().settings() | {name: value for name, value in numerics.items() if value}

    def unkeyed_inputs(self) -> dict[str, Stored]:
        return self.fetched

    def batch(self) -> str:
        return repr(self.model)

    @classmethod
    def run(cls, tasks: Sequence[Task[Self]]) -> None:
        from probegeom.studies.concepts.model_parts import PartReader

        with naming_model((model := tasks[0].stage.model).name):
            reader = PartReader(model)
            for task in tasks:
                with task.writing() as folder:
                    getattr(reader, task.stage.part)(task.stage, folder)


class RunExperiments(Stage, name="concepts", version=1):
    concepts: list[dict[str, Any]]
    contexts: dict[str, list[tuple[str, str]]]
    prompts: list[str]
    min_pairs: int
    covariance: EstimatorSettings
    seed: int
    parts: Unkeyed[dict[str, Stored]]

    def inputs(self) -> dict[str, Stored]:
        return self.parts

    def write(self, folder: Path) -> None:
        run_experiments(OutputSpace.read(**self.parts), self.settings()).write(folder)


def run_experiments(space: OutputSpace, settings: Mapping[str, Any]) -> Results:
    matrix, seed = space.layer.matrix, settings["seed"]
    # A stream each, so that no experiment's draws depend on another's.
    streams = np.random.default_rng(seed).spawn(5)
    for_subspace, for_metric, for_controls, for_steering, for_rotations = streams
    concepts, described, dropped = select_pairs(
        settings["concepts"], space.ids, settings["min_pairs"]
    )
    estimates, singular = _estimates(space, **settings["covariance"])
    leading, cov = next(iter(estimates.items()))
    method_of = {"causal" if one == leading else f"causal_{one}": one for one in estimates}

    projections = directions.project_pairs(matrix, cov, concepts, for_subspace)
    shuffled = directions.project_pairs(
        matrix, cov, directions.shuffle_pairs(concepts, for_subspace), for_subspace
    )
    for column, table in ("subspace_auroc", projections), ("shuffled_auroc", shuffled):
        described[column] = described["concept"].map(directions.subspace_aurocs(table))

    mixing = for_metric.standard_normal((cov.n_features, cov.n_features))
    forms: dict[str, Covariance | Floats] = {
        "euclidean": np.eye(cov.n_features),
        "causal": cov.power(-1),
        "input": space.statistics.covariance,
        "random": mixing.T @ mixing,
    }
    forms |= {name: estimates[method].power(-1) for name, method in method_of.items()}
    cosines, metrics = directions.compare_metrics(matrix, cov, concepts, forms, for_controls)

    contexts = {name: twins for name, twins in settings["contexts"].items() if name in concepts}
    measurement, scores = directions.measure(space, cov, concepts, contexts, seed)
    steered, unsteered = steerable(space, concepts)
    intervention, top_tokens = intervene(space, cov, steered, settings["prompts"])
    steering = compare_steering(space, cov, concepts, for_steering)

    medians = comparable(steering).groupby("metric")[["off_target", "kl"]].median()
    rotated, identity = mismatch_baselines(cov, space.statistics, for_rotations)
    spreads = {name: mismatch(estimates[one], space.statistics) for name, one in method_of.items()}
    baselines = {"floor": space.statistics.noise_floor, "rotated": rotated, "identity": identity}
    metrics.insert(1, "covariance", metrics["metric"].map(method_of).fillna("none"))
    metrics = metrics.join(medians.add_prefix("steering_"), on="metric")
    metrics["spread"] = metrics["metric"].map(spreads)
    for name, value in baselines.items():
        metrics[f"spread_{name}"] = np.where(metrics["metric"] == "causal", value, np.nan)
    metrics["n_concepts"], metrics["n_pairs"] = len(concepts), sum(map(len, concepts.values()))

    unmeasured = [name for name in settings["contexts"] if name not in contexts]
    omitted = [
        *(("controls", method, "this estimate is singular") for method in singular),
        *(("measurement", name, "no concept of this name was kept") for name in unmeasured),
        *(("intervention", name, reason) for name, reason in unsteered.items()),
    ]
    return Results(
        concepts=described,
        dropped=dropped,
        projections=projections,
        cosines=cosines,
        metrics=metrics,
        measurement=measurement,
        scores=scores,
        intervention=intervention,
        top_tokens=top_tokens,
        steering=steering,
        omitted=pd.DataFrame(omitted, columns=["experiment", "name", "reason"]),
        facts=space.facts | {"n_tokens": len(matrix), "n_features": cov.n_features},
    )


def _estimates(
    space: OutputSpace, methods: list[Any], shrinkage: float, rank: int
) -> tuple[dict[str, Covariance], list[str]]:
    """The estimates that can be inverted, the first among them, and the names of the others."""
    estimates, singular = {}, []
    for method in dict.fromkeys(methods):
        estimate = estimate_from_spectrum(
            space.spectrum, space.spectrum.vectors, method, shrinkage=shrinkage, rank=rank
        )
        try:
            estimate.power(-1)
            estimates[method] = estimate
        except InputError as error:
            if method == methods[0]:
                raise InputError(f"The output matrix, with covariance={method}: {error}") from None
            singular.append(method)
    return estimates, singular
