"""From a comparison to a row of statistics for each layer and predictor."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

from probegeom.geometry.regression import Regression, r2_among, regress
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
    twins = family[:, None] == family[: len(families)]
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
                    "r2_without_twins": r2_among(values, aurocs, ~twins),
                    "in_domain_auroc": float(aurocs.diagonal(axis1=1, axis2=2).mean()),
                    "cv_auroc": float(cv_auroc.mean()),
                    "headline": at == comparison.headline,
                }
            )
    return rows
