"""Expected losses of toy models in closed form."""

import numpy as np
from scipy.optimize import minimize_scalar

from probegeom.geometry.arrays import Floats
from probegeom.geometry.toy_models.model import SparseFeatures

# What a model of two features and one dimension can represent, in the order of `phase_losses`.
PHASES = ("first only", "second only", "both")


def linear_loss(weights: Floats, bias: Floats, features: SparseFeatures) -> float:
    """The expected loss of WᵀWx + b: each output's variance about its target, and its offset."""
    error = weights.T @ weights - np.eye(features.n_features)
    offset = error @ features.mean + bias
    return float(features.importance @ (error**2 @ features.variance + offset**2))


def best_linear_loss(features: SparseFeatures, n_hidden: int) -> float:
    """The least that a linear model can lose: it keeps the features that PCA would."""
    return float(np.sort(features.importance * features.variance)[:-n_hidden].sum())


def antipodal_loss(density: float, bias: float) -> float:
    """Each feature's expected squared error under W = (1, −1) and a shared bias in [0, 1]."""
    p, b = density, bias
    both_active = 1 / 6 - b / 3 + 2 * b**3 / 3 - b**4 / 6
    return (1 - p) * b**2 + p * (1 - p) * b**3 / 3 + p**2 * both_active


def phase_losses(density: float, relative_importance: float) -> Floats:
    """The loss of each of PHASES for importances (1, r): a dropped feature is guessed at its
    mean, and the antipodal pair takes its best shared bias."""
    dropped = SparseFeatures(1, density=density).variance[0]
    pair = minimize_scalar(lambda bias: antipodal_loss(density, bias), bounds=(0, 1)).fun
    return np.array([relative_importance * dropped, dropped, (1 + relative_importance) * pair])
