"""The adversarial attack of Elhage et al. (2022) on a ReLU toy model."""

from dataclasses import dataclass

import numpy as np

from probegeom.geometry.arrays import Floats
from probegeom.geometry.toy_models.dimensionality import unit_columns
from probegeom.geometry.toy_models.model import ToyModel

BUDGET_SHARE = 0.1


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
        each: Floats = (np.maximum(before_relu + shift, 0) - rows) ** 2 @ importance
        return each

    attacked = np.array([losses(shift) for shift in budget * unit_columns(gram).T @ gram])
    rises = (attacked - losses(0.0)) / (budget**2 * importance.max())
    choosing, measuring = np.array_split(rises, 2, axis=1)
    return Vulnerability(
        float(measuring[choosing.mean(axis=1).argmax()].mean()), float(rises.max(axis=0).mean())
    )
