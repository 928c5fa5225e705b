"""Whether the covariance C of hidden states is, up to scale, the inverse of the output matrix's Σ.

Then the two give the same inner product, and ΣC is a multiple of the identity.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats
from probegeom.geometry.covariance.factored import Covariance
from probegeom.geometry.covariance.sample import decompose

N_ROTATIONS = 3


@dataclass(frozen=True, eq=False)
class StateStatistics:
    """C = `basis` · diag(`eigenvalues`) · `basis`ᵀ, on the directions in which states vary.

    `noise_floor` is the spread between two halves of the text: that of C₁⁻¹C₂.
    """

    basis: Floats
    eigenvalues: Floats
    noise_floor: float

    @property
    def covariance(self) -> Covariance:
        return Covariance(self.basis, self.eigenvalues, np.zeros(len(self.basis)))


def summarise_states(states: Floats, constant: Floats) -> StateStatistics:
    """From `states` (n, d) in the order of the text, without the `constant` directions (d, k).

    Those are named, not detected: in half precision, rounding gives them a variance.
    """
    varying = null_space(constant.T) if constant.size else np.eye(states.shape[1])
    rows = states @ varying
    whole, first, second = map(decompose, (rows, *np.array_split(rows, 2)))
    if min(len(part.eigenvalues) for part in (whole, first, second)) < varying.shape[1]:
        raise InputError(
            f"The states of half the text do not span the model's {varying.shape[1]} dimensions. "
            "Use longer and more varied text."
        )
    inverse_root = first.vectors / np.sqrt(first.eigenvalues)
    floor = _spread(inverse_root.T @ second.vectors * np.sqrt(second.eigenvalues))
    return StateStatistics(varying @ whole.vectors, whole.eigenvalues, floor)


def mismatch(cov: Covariance, states: StateStatistics) -> float:
    """The standard deviation of the log-eigenvalues of Σ^(1/2)CΣ^(1/2); zero means agreement."""
    return _spread(cov.power(0.5) @ states.basis * np.sqrt(states.eigenvalues))


def mismatch_baselines(
    cov: Covariance, states: StateStatistics, rng: np.random.Generator
) -> tuple[float, float]:
    """The mean mismatch with C randomly rotated, and the mismatch with the identity for C."""
    root, size = cov.power(0.5) @ states.basis, len(states.eigenvalues)
    rotations = (np.linalg.qr(rng.standard_normal((size, size))).Q for _ in range(N_ROTATIONS))
    rotated = [_spread(root @ rotation * np.sqrt(states.eigenvalues)) for rotation in rotations]
    return float(np.mean(rotated)), _spread(root)


def _spread(factor: Floats) -> float:
    """Of the log-eigenvalues of FᵀF, whose condition number is too large to form it."""
    return float(np.std(2 * np.log(np.linalg.svd(factor, compute_uv=False))))
