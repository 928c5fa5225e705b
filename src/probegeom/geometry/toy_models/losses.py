"""A toy model's loss: in closed form, and under the paper's adversarial attack."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from probegeom.geometry.arrays import Floats
from probegeom.geometry.toy_models.dimensionality import unit_columns
from probegeom.geometry.toy_models.model import SparseFeatures, ToyModel

# What a model of two features and one dimension can represent, in the order of `phase_losses`.
PHASES = ("first only", "second only", "both")
BUDGET_SHARE = 0.1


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


@dataclass(frozen=True)
class Vulnerability:
    """The rise in loss under attack, as a multiple of its rise without superposition: with one
    attack for the whole model, and with one for each input."""

    vulnerability: float
    vulnerability_per_input: float


def attack(model: ToyModel, importance: Floats, rows: Floats) -> Vulnerability:
    """Add to `rows` (n_rows, n_features) the worst of the candidates ε(WᵀW)ᵢ/‖(WᵀW)ᵢ‖.

    ε is a tenth of the rows' mean length. Gradients would stall on inactive outputs, hence the
    candidates. The model's one attack is chosen on half of the rows and measured on the others.
    A model with orthogonal features passes the attack straight to one output, so its loss rises
    by ε² times the largest importance, whatever the density.
    """
    budget = BUDGET_SHARE * np.linalg.norm(rows, axis=1).mean()
    gram = model.weights.T @ model.weights
    before_relu = rows @ gram + model.bias

    def losses(shift: Floats | float) -> Floats:
        return (np.maximum(before_relu + shift, 0) - rows) ** 2 @ importance

    attacked = np.array([losses(shift) for shift in budget * unit_columns(gram).T @ gram])
    rises = (attacked - losses(0.0)) / (budget**2 * importance.max())
    choosing, measuring = np.array_split(rises, 2, axis=1)
    return Vulnerability(
        float(measuring[choosing.mean(axis=1).argmax()].mean()), float(rises.max(axis=0).mean())
    )
