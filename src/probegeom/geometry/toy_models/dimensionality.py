"""How a weight matrix shares its dimensions among features."""

import numpy as np
from numpy.typing import ArrayLike

from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats, finite_array

# Training drives most lengths towards 0 or 1, and this is halfway.
REPRESENTED_NORM = 0.5


def feature_dimensionality(W: ArrayLike) -> Floats:
    """Dᵢ = ‖Wᵢ‖² / Σⱼ(Ŵᵢ·Wⱼ)² for each column of `W` (n_hidden, n_features).

    It is 1 for a feature with a dimension to itself, 1/2 in an antipodal pair, and 0 for a
    column of zeros.
    """
    if np.ndim(W) != 2:
        raise InputError(f"W must have shape (n_hidden, n_features), not {np.shape(W)}.")
    weights = finite_array(W, "W", ndim=2).astype(np.float64)
    # Σⱼ(Wᵢ·Wⱼ)² = Wᵢᵀ(WWᵀ)Wᵢ, which needs no matrix of all pairs of features.
    overlaps = np.sum(weights * (weights @ weights.T @ weights), axis=0)
    shares: Floats = np.sum(weights**2, axis=0) ** 2 / np.where(overlaps > 0, overlaps, np.inf)
    return shares


def dimensions_per_feature(weights: Floats) -> float:
    """D* = n_hidden / ‖W‖²_F."""
    return float(len(weights) / np.sum(weights**2))


def is_represented(weights: Floats) -> Flags:
    represented: Flags = np.linalg.norm(weights, axis=0) >= REPRESENTED_NORM
    return represented


def unit_columns(weights: Floats) -> Floats:
    norms = np.linalg.norm(weights, axis=0)
    units: Floats = weights / np.where(norms > 0, norms, 1)
    return units


def interference(weights: Floats) -> Floats:
    """Σⱼ(Ŵᵢ·Wⱼ)² over the other features j: 0 for a feature at right angles to them all."""
    overlaps = unit_columns(weights).T @ weights
    np.fill_diagonal(overlaps, 0)
    totals: Floats = np.sum(overlaps**2, axis=1)
    return totals
