"""Probes on a toy model's hidden vectors, through the code that probes a language model."""

import numpy as np
import pandas as pd

from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.toy_models.dimensionality import is_represented
from probegeom.geometry.toy_models.model import SparseFeatures
from probegeom.probing.in_memory import compare_arrays, fit_probe
from probegeom.probing.settings import WEAK_AUROC, Analysis
from probegeom.probing.tables import pair_tables, summarise
from probegeom.studies.superposition.stored import Trained

N_PROBED = 3
N_DOMAINS = 10
# The AUROCs lie close together, so their sampling noise has to be small.
ROWS_PER_DOMAIN = 2000
# A domain uses this share of the other features, each active in this share of its rows.
DOMAIN_SHARE = 0.25
DOMAIN_DENSITY = 0.2
ORTHOGONALITY_ROWS = 4000


def make_domains(
    n_features: int, feature: int, *, seed: int
) -> tuple[dict[str, Floats], dict[str, Flags]]:
    """Inputs and labels of domains that differ in which other features can be active.

    They do not depend on the model's density, so that only its geometry moves the results.
    """
    rng = np.random.default_rng([seed, feature])
    others = np.delete(np.arange(n_features), feature)
    inputs, labels = {}, {}
    for name in map(str, range(N_DOMAINS)):
        rows = SparseFeatures(n_features, density=DOMAIN_DENSITY).sample(ROWS_PER_DOMAIN, seed=rng)
        used = rng.choice(others, round(DOMAIN_SHARE * len(others)), replace=False)
        rows[:, np.setdiff1d(others, used)] = 0
        inputs[name], labels[name] = _with_label(rows, feature, rng)
    return inputs, labels


def measure_transfer(trained: Trained, *, seed: int) -> pd.DataFrame:
    """The transfer study's summary for each of the most important features."""
    settings = Analysis.checked(
        {"probe": {"kind": "logistic"}, "covariance": {"methods": "empirical"}}
        | {"protocol": "held_out", "splits": 1, "seed": seed}
    )
    tables = []
    for feature in range(N_PROBED):
        inputs, labels = make_domains(trained.features.n_features, feature, seed=seed)
        hidden = {name: {0: trained.model.hidden(rows)} for name, rows in inputs.items()}
        comparison, _ = compare_arrays(hidden, labels, {}, settings)
        summary = pd.DataFrame(summarise(comparison, [*inputs], weak_auroc=WEAK_AUROC, seed=seed))
        pairs = next(pair_tables(comparison))
        aurocs, by_target = pairs["auroc"], pairs.groupby("target")["auroc"].transform("mean")
        found = summary.loc[summary["scope"] != "within", "predictor":"n_pairs"].assign(
            in_domain_auroc=summary["in_domain_auroc"],
            transfer_auroc=aurocs.mean(),
            transfer_auroc_sd=aurocs.std(),
            # One line for all targets assumes that they are about equally hard.
            between_targets=by_target.var() / aurocs.var() if aurocs.var() else np.nan,
        )
        keys = {"density": trained.density, "feature": feature}
        tables.append(pd.DataFrame(keys | dict(found.items())))
    return pd.concat(tables)


def measure_orthogonality(trained: Trained, *, seed: int) -> dict[str, float]:
    """The root mean square similarity of the probes of different represented features.

    The probes and the covariance are of the model's own data. No inner product can take k
    vectors in m dimensions below the Welch bound, √((k − m) / (m(k − 1))).
    """
    model, features = trained.model, trained.features
    represented = np.flatnonzero(is_represented(model.weights))
    k, m = len(represented), len(model.weights)
    if k < 2:
        return dict.fromkeys(["rms_cosine", "rms_mahalanobis", "rms_bound"], np.nan)
    rng = np.random.default_rng(seed)
    background = features.sample(ORTHOGONALITY_ROWS, seed=rng)
    labelled = (_with_label(background, int(feature), rng) for feature in represented)
    probes = Probes.stack([fit_probe(model.hidden(rows), label) for rows, label in labelled])
    covariance = model.weights * features.variance @ model.weights.T

    def root_mean_square(cov: Floats | None) -> float:
        cosines = np.array([probes.cosines_to(row, cov) for row in range(k)])
        return float(np.sqrt(np.mean(cosines[~np.eye(k, dtype=bool)] ** 2)))

    return {
        "rms_cosine": root_mean_square(None),
        "rms_mahalanobis": root_mean_square(covariance),
        "rms_bound": float(np.sqrt(max(k - m, 0) / (m * (k - 1)))),
    }


def _with_label(rows: Floats, feature: int, rng: np.random.Generator) -> tuple[Floats, Flags]:
    """A copy in which `feature` is active in every second row, and which rows those are."""
    active = np.arange(len(rows)) % 2 == 1
    labelled = rows.copy()
    labelled[:, feature] = active * rng.random(len(rows))
    return labelled, active
