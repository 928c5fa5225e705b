"""How alike two domains' concepts are, and whether that predicts what an intervention does."""

from typing import Any

import numpy as np

from probegeom.geometry.arrays import Floats, Integers
from probegeom.geometry.covariance.factored import Covariance, pseudo_inverse
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.regression import regress_each
from probegeom.geometry.probes.similarity import cosines_to

SIMILARITIES = {
    "mahalanobis": "Mahalanobis cosine of the probes",
    "inverse_mahalanobis": "Σ⁻¹ cosine of the mean differences",
    "cosine": "Plain cosine of the probes",
}
STATISTICS = ("r2", "r2_low", "r2_high", "spearman", "spearman_low", "spearman_high")


def similarities_to(target: int, probes: Probes, differences: Floats, cov: Covariance) -> Floats:
    """(similarity, source), from each domain's probe and mean difference and the target's `cov`.

    Probes read activations, and are compared under Σ. Differences move them, and are compared
    under Σ⁻¹, as concepts are by the causal inner product.
    """
    inverse = cosines_to(differences, target, pseudo_inverse(cov))
    return np.stack([probes.cosines_to(target, cov), inverse, probes.cosines_to(target)])


def explain(
    similarities: Floats, outcomes: Floats, families: Integers, seed: int
) -> list[dict[str, Any]]:
    """For each similarity, the regression of `outcomes` (split, source, target) on it. A domain's
    pair with itself is left out, and the targets are the first sources."""
    defined = np.where(np.isnan(outcomes), np.nan, similarities)
    fits = regress_each(defined, np.nan_to_num(outcomes), families, seed=seed)
    return [
        {"predictor": name} | {key: getattr(fit, key) for key in (*STATISTICS, "slope", "n_pairs")}
        for name, fit in zip(SIMILARITIES, fits, strict=True)
    ]
