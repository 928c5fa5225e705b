"""Running every experiment on a stored output space."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats
from probegeom.geometry.causal.duality import mismatch, mismatch_baselines
from probegeom.geometry.covariance.estimators import estimate_from_spectrum
from probegeom.geometry.covariance.factored import Covariance
from probegeom.studies.concepts.intervention import intervene, steerable
from probegeom.studies.concepts.measurement import measure
from probegeom.studies.concepts.orthogonality import compare_metrics, shuffle_pairs
from probegeom.studies.concepts.selection import select_pairs
from probegeom.studies.concepts.steering import comparable, compare_steering
from probegeom.studies.concepts.stored import OutputSpace, Results
from probegeom.studies.concepts.subspace import project_pairs, subspace_aurocs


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

    projections = project_pairs(matrix, cov, concepts, for_subspace)
    shuffled = project_pairs(matrix, cov, shuffle_pairs(concepts, for_subspace), for_subspace)
    for column, table in ("subspace_auroc", projections), ("shuffled_auroc", shuffled):
        described[column] = described["concept"].map(subspace_aurocs(table))

    mixing = for_metric.standard_normal((cov.n_features, cov.n_features))
    forms: dict[str, Covariance | Floats] = {
        "euclidean": np.eye(cov.n_features),
        "causal": cov.power(-1),
        "input": space.statistics.covariance,
        "random": mixing.T @ mixing,
    }
    forms |= {name: estimates[method].power(-1) for name, method in method_of.items()}
    cosines, metrics = compare_metrics(matrix, cov, concepts, forms, for_controls)

    contexts = {name: twins for name, twins in settings["contexts"].items() if name in concepts}
    measurement, scores = measure(space, cov, concepts, contexts, seed)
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
