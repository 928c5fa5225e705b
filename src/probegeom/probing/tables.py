"""A comparison as long tables, and as statistics for each layer and predictor."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd

from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.probes.regression import Regression, r2_among, regress_each
from probegeom.probing.comparison import Comparison
from probegeom.probing.evaluation import SCORES, THRESHOLD_RATES
from probegeom.probing.fitting import chosen_by_split
from probegeom.probing.protocol import MIN_DOMAINS


def summarise(
    comparison: Comparison,
    families: Sequence[str],
    *,
    weak_auroc: float,
    seed: int,
    known: dict[bytes, Regression] | None = None,
) -> list[dict[str, Any]]:
    """A row for each layer and predictor. Calls with the same families and seed may share
    `known`, so that what they have in common is regressed once."""
    known = {} if known is None else known
    family = comparison.source_families(families)
    different = comparison.different
    is_regressed = different & (len(families) >= MIN_DOMAINS)
    # One domain stands for each family: its namesake, or else its first.
    standing = {name: index for index, name in reversed(list(enumerate(families)))}
    standing |= {name: i for i, name in enumerate(families) if name == comparison.domains[i]}
    kept = np.isin(np.arange(len(family)), [*standing.values(), *range(len(families), len(family))])
    without_twins = kept[:, None] & kept[: len(families)]
    rows = []
    for at, layer in enumerate(comparison.layers):
        aurocs, cv_auroc = comparison.auroc[at], comparison.cv_auroc[at]
        strong_target = cv_auroc[:, None, :] >= weak_auroc
        # A line across targets needs as many of them here as it does in the headline.
        strong_target &= strong_target.sum(axis=2, keepdims=True) >= MIN_DOMAINS
        subsets = {"without_weak": strong_target, "without_twins": without_twins}
        regressed = np.where(is_regressed, comparison.values[:, at], np.nan)
        for_layer = {
            "in_domain_auroc": float(aurocs.diagonal(axis1=1, axis2=2).mean()),
            "cv_auroc": float(cv_auroc.mean()),
            "headline": at == comparison.headline,
            "transfer_auroc": float(pd.Series(aurocs[:, different].ravel()).mean()),
            "worst_transfer_auroc": float(pd.Series(transfer_by_target(aurocs, different)).min()),
        }
        keys = [sha256(np.array([values, aurocs]).tobytes()).digest() for values in regressed]
        if new := [index for index, key in enumerate(keys) if key not in known]:
            fits = regress_each(regressed[new], aurocs, family, seed=seed)
            known.update(zip((keys[index] for index in new), fits, strict=True))
        for predictor, values, key in zip(comparison.predictors, regressed, keys, strict=True):
            among = {f"r2_{name}": r2_among(values, aurocs, kept) for name, kept in subsets.items()}
            among |= {
                f"n_pairs_{name}": int((kept & ~np.isnan(values)).sum(axis=(1, 2)).min())
                for name, kept in subsets.items()
            }
            rows.append(
                {"layer": layer} | asdict(predictor) | asdict(known[key]) | among | for_layer
            )
    return rows


def transfer_by_target(aurocs: Floats, different: Flags) -> Floats:
    """Each target's mean AUROC under other domains' probes, or NaN if there are none."""
    return np.asarray(pd.DataFrame(aurocs.mean(axis=0)).where(different).mean())


def pair_tables(comparison: Comparison) -> Iterator[pd.DataFrame]:
    """The pairs of different domains, one table for each layer and predictor."""
    names = np.array(comparison.sources, dtype=object)
    different = np.broadcast_to(comparison.different, comparison.auroc.shape[1:])
    split, source, target = np.nonzero(different)
    for at, layer in enumerate(comparison.layers):
        scores, rates = (
            {name: getattr(comparison, name)[at][different] for name in names}
            for names in (SCORES, THRESHOLD_RATES)
        )
        for predictor, values in zip(comparison.predictors, comparison.values[:, at], strict=True):
            pairs = {"split": split, "source": names[source], "target": names[target]}
            yield pd.DataFrame(
                {"layer": layer, **asdict(predictor), **pairs, "value": values[different]}
                | scores
                | {"headline": at == comparison.headline}
                | rates
            )


def domain_table(comparison: Comparison) -> pd.DataFrame:
    """Each domain's own probe, by layer and split."""
    at, split, own = np.indices(comparison.cv_auroc.shape).reshape(3, -1)
    layers, chosen = np.array(comparison.layers), np.array(chosen_by_split(comparison.cv_auroc))
    return pd.DataFrame(
        {
            "layer": layers[at],
            "split": split,
            "domain": np.array(comparison.domains, dtype=object)[own],
            "penalty": comparison.penalty[at, split, own],
            "cv_auroc": comparison.cv_auroc[at, split, own],
        }
        | {name: getattr(comparison, name)[at, split, own, own] for name in SCORES}
        | {"headline": at == comparison.headline}
        | {"scored_layer": layers[np.where(at == comparison.headline, chosen[split], at)]}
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
        if predictor.entry.covariance == "each"
    )
