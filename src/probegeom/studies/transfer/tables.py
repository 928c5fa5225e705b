"""A comparison as long tables."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import pandas as pd

from probegeom.studies.transfer.results import SCORES, Comparison


def pair_tables(comparison: Comparison) -> Iterator[pd.DataFrame]:
    """The pairs of different domains, one table for each layer and predictor."""
    names = np.array(comparison.sources, dtype=object)
    different = np.broadcast_to(comparison.different, comparison.auroc.shape[1:])
    split, source, target = np.nonzero(different)
    for at, layer in enumerate(comparison.layers):
        scores = {name: getattr(comparison, name)[at][different] for name in SCORES}
        for predictor, values in zip(comparison.predictors, comparison.values[:, at], strict=True):
            pairs = {"split": split, "source": names[source], "target": names[target]}
            yield pd.DataFrame(
                {"layer": layer, **asdict(predictor), **pairs, "value": values[different]}
                | scores
                | {"headline": at == comparison.headline}
            )


def domain_table(comparison: Comparison) -> pd.DataFrame:
    """Each domain's own probe, by layer and split."""
    at, split, own = np.indices(comparison.cv_auroc.shape).reshape(3, -1)
    return pd.DataFrame(
        {
            "layer": np.array(comparison.layers)[at],
            "split": split,
            "domain": np.array(comparison.domains, dtype=object)[own],
            "penalty": comparison.penalty[at, split, own],
            "cv_auroc": comparison.cv_auroc[at, split, own],
        }
        | {name: getattr(comparison, name)[at, split, own, own] for name in SCORES}
        | {"headline": at == comparison.headline}
    )


def covariance_table(comparison: Comparison) -> pd.DataFrame:
    """Each estimate's shrinkage amount, where it has one, and participation ratio."""
    keys = domain_table(comparison)[["layer", "split", "domain"]]
    return pd.concat(
        keys.assign(
            covariance=predictor.covariance,
            scope=predictor.scope,
            shrinkage=comparison.shrinkage[p].ravel(),
            effective_dimension=comparison.effective_dimension[p].ravel(),
        )
        for p, predictor in enumerate(comparison.predictors)
        if predictor.predictor == "mahalanobis"
    )
