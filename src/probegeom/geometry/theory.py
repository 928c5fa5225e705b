"""AUROC from the Mahalanobis cosine with nothing fitted (arXiv 2606.19603)."""

import numpy as np
from scipy.special import ndtr

from probegeom.geometry.arrays import Flags, Floats


def signal_to_noise(scores: Floats, positive: Flags) -> float:
    """The gap between the classes' mean scores, over the pooled within-class deviation."""
    high, low = scores[positive], scores[~positive]
    within = (len(high) * high.var() + len(low) * low.var()) / len(scores)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float((high.mean() - low.mean()) / np.sqrt(within))


def within_class_shape(scores: Floats, positive: Flags) -> tuple[float, float]:
    """The skew and excess kurtosis of scores about their class's mean; 0 and 0 for Gaussians."""
    residuals = scores - np.where(positive, scores[positive].mean(), scores[~positive].mean())
    units = residuals / (residuals.std() or np.nan)
    return float(np.mean(units**3)), float(np.mean(units**4) - 3)


def closed_form_auroc(similarities: Floats, *, separation: float, prior: float) -> Floats:
    """The AUROC that Gaussian scores would have, from their MCS to the optimal probe.

    The MCS is under the total covariance, `separation` is the optimal probe's signal-to-noise
    ratio z, and `prior` the share of positive rows.
    """
    balance = prior * (1 - prior)
    with np.errstate(divide="ignore"):
        # z/√(1 + c·z²), written so that an infinite z has its limit.
        ceiling = np.sign(separation) / np.sqrt(balance + 1 / np.square(separation))
        signal = similarities * ceiling
        ratio = signal / np.sqrt(np.maximum(1 - balance * signal**2, 0))
    predicted: Floats = ndtr(ratio / np.sqrt(2))
    return predicted
