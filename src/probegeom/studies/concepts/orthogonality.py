"""Cosines between concepts under each metric, beside those of directions that mean nothing."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from probegeom.data.concepts.concept import are_related
from probegeom.geometry.arrays import Floats
from probegeom.geometry.causal.inner_product import concept_direction
from probegeom.geometry.covariance.factored import Covariance
from probegeom.geometry.probes.scores import auroc
from probegeom.studies.concepts.selection import TokenPairs

N_CONTROL_DRAWS = 20


def directions_of(matrix: Floats, concepts: TokenPairs) -> Floats:
    return np.stack([concept_direction(matrix, pairs) for pairs in concepts.values()])


def shuffle_pairs(concepts: TokenPairs, rng: np.random.Generator) -> TokenPairs:
    """The words of all concepts, dealt out again. A shuffle within one concept would be no
    control: it leaves the mean difference as it is."""
    words = np.concatenate(list(concepts.values())).ravel()
    ends = np.cumsum([len(pairs) for pairs in concepts.values()])
    return dict(
        zip(concepts, np.split(rng.permutation(words).reshape(-1, 2), ends[:-1]), strict=True)
    )


def compare_metrics(
    matrix: Floats,
    cov: Covariance,
    concepts: TokenPairs,
    metrics: Mapping[str, Covariance | Floats],
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each metric and two concepts, and a row for each metric. A metric is the matrix
    M of uᵀMv, and the random directions are isotropic once whitened by `cov`."""
    directions, draws = directions_of(matrix, concepts), range(N_CONTROL_DRAWS)
    shuffled = [directions_of(matrix, shuffle_pairs(concepts, rng)) for _ in draws]
    random = [(cov.power(0.5) @ rng.standard_normal(directions.T.shape)).T for _ in draws]
    couples = pd.DataFrame(list(combinations(concepts, 2)), columns=["first", "second"])
    related = np.array([are_related(*names) for names in combinations(concepts, 2)], dtype=bool)
    tables, rows = [], []
    for name, metric in metrics.items():
        cosines = _cosines(directions, metric)
        tables.append(couples.assign(metric=name, related=related, cosine=cosines))
        sizes = pd.Series(np.abs(cosines))
        has_both = related.any() and not related.all()
        rows.append(
            {
                "metric": name,
                "mean_abs_cosine": sizes.mean(),
                "median_abs_cosine": sizes.median(),
                "related_abs_cosine": sizes[related].mean(),
                "separable_abs_cosine": sizes[~related].mean(),
                "shuffled_abs_cosine": _mean_size(shuffled, metric),
                "random_abs_cosine": _mean_size(random, metric),
                "related_auroc": auroc(np.abs(cosines), related) if has_both else np.nan,
            }
        )
    return pd.concat(tables, ignore_index=True), pd.DataFrame(rows)


def _cosines(directions: Floats, metric: Covariance | Floats) -> Floats:
    """Above the diagonal, in the order of `combinations`; NaN for a direction of no length."""
    products = directions @ (metric @ directions.T)
    lengths = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), np.nan))
    cosines: Floats = (products / np.outer(lengths, lengths))[np.triu_indices(len(directions), 1)]
    return cosines


def _mean_size(draws: list[Floats], metric: Covariance | Floats) -> float:
    return float(pd.Series(np.concatenate([_cosines(one, metric) for one in draws])).abs().mean())
