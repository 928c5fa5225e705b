"""From a comparison to a row of statistics for each layer and predictor."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from probegeom.geometry.probes.regression import Regression, r2_among, regress
from probegeom.studies.transfer.results import Comparison, family_numbers

METRICS = [
    *(field.name for field in fields(Regression)),
    "r2_without_weak",
    "r2_without_twins",
    "in_domain_auroc",
    "cv_auroc",
]


def summarise(
    comparison: Comparison, families: Sequence[str], *, weak_auroc: float, seed: int
) -> list[dict[str, Any]]:
    family = family_numbers(families, len(comparison.given))
    # One domain stands for each family: its namesake, or else its first.
    standing = {name: index for index, name in reversed(list(enumerate(families)))}
    standing |= {name: i for i, name in enumerate(families) if name == comparison.domains[i]}
    kept = np.isin(np.arange(len(family)), [*standing.values(), *range(len(families), len(family))])
    without_twins = kept[:, None] & kept[: len(families)]
    rows = []
    for at, layer in enumerate(comparison.layers):
        aurocs, cv_auroc = comparison.auroc[at], comparison.cv_auroc[at]
        strong_target = cv_auroc[:, None, :] >= weak_auroc
        for predictor, values in zip(comparison.predictors, comparison.values[:, at], strict=True):
            rows.append(
                {"layer": layer}
                | asdict(predictor)
                | asdict(regress(values, aurocs, family, seed=seed))
                | {
                    "r2_without_weak": r2_among(values, aurocs, strong_target),
                    "r2_without_twins": r2_among(values, aurocs, without_twins),
                    "in_domain_auroc": float(aurocs.diagonal(axis1=1, axis2=2).mean()),
                    "cv_auroc": float(cv_auroc.mean()),
                    "headline": at == comparison.headline,
                }
            )
    return rows
