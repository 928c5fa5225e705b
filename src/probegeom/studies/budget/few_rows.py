"""R² when the target's covariance comes from a few rows, which is where shrinkage shows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probegeom.geometry.arrays import Floats
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.regression import r2_among
from probegeom.geometry.probes.scores import auroc
from probegeom.probing.protocol import Labels
from probegeom.probing.settings import EstimatorSettings

ROW_COUNTS = (4, 8, 16, 32, 64, 128)
DRAWS_PER_SPLIT = 4


def r2_by_rows(
    labels: Sequence[Labels],
    activations: Callable[[int], Floats],
    probes: Probes,
    settings: EstimatorSettings,
    *,
    seed: int,
) -> list[dict[str, Any]]:
    """The `probes`, by split and domain, keep all their fit rows; only the total
    covariance has few. An estimator is left out where it is undefined for any target."""
    fewest = min(int(split.fit.sum()) for own in labels for split in own.splits)
    counts = [count for count in ROW_COUNTS if count <= fewest]
    methods = list(dict.fromkeys(settings.methods))
    n_splits, n_domains = probes.shape
    measured = np.empty((n_splits, DRAWS_PER_SPLIT, n_domains, n_domains))
    values = np.full((len(counts), len(methods), *measured.shape), np.nan)
    for target, own in enumerate(labels):
        rows = activations(target)
        for k, split in enumerate(own.splits):
            scores = probes[k].ranking_scores(rows[split.evaluation])
            measured[k, :, :, target] = auroc(scores, own.positive[split.evaluation])
            for draw in range(DRAWS_PER_SPLIT):
                rng = np.random.default_rng([seed, target, k, draw])
                order = rng.permutation(np.flatnonzero(split.fit))
                for at, count in enumerate(counts):
                    estimates = settings.each_estimate(rows[order[:count]], None)
                    for m, cov in enumerate(estimates.values()):
                        if cov is not None:
                            values[at, m, k, draw, :, target] = probes[k].cosines_to(target, cov)
    shape = (-1, n_domains, n_domains)
    defined = ~np.isnan(values).all(axis=4).any(axis=(2, 3, 4))
    every_pair = np.ones((n_domains, n_domains), dtype=bool)
    return [
        {
            "rows": counts[at],
            "covariance": methods[m],
            "r2": r2_among(values[at, m].reshape(shape), measured.reshape(shape), every_pair),
        }
        for at, m in zip(*np.nonzero(defined), strict=True)
    ]
