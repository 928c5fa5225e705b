"""How a weight matrix shares its dimensions among features, and the shapes that they form."""

from collections import Counter

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import connected_components

from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats, finite_array

# Training drives most lengths towards 0 or 1, and this is halfway.
REPRESENTED_NORM = 0.5
# Smaller cosines count as right angles, and smaller departures from a polytope's as none.
COSINE_TOLERANCE = 0.1
DIMENSIONALITY_TOLERANCE = 0.05
IRREGULAR = "irregular"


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
    return weights / np.where(norms > 0, norms, 1)


def interference(weights: Floats) -> Floats:
    """Σⱼ(Ŵᵢ·Wⱼ)² over the other features j: 0 for a feature at right angles to them all."""
    overlaps = unit_columns(weights).T @ weights
    np.fill_diagonal(overlaps, 0)
    totals: Floats = np.sum(overlaps**2, axis=1)
    return totals


def _ring(n_vertices: int, *, turn: float = 0.0) -> Floats:
    angles = 2 * np.pi * (np.arange(n_vertices) + turn) / n_vertices
    return np.stack([np.cos(angles), np.sin(angles)])


def _antiprism(n_vertices: int) -> Floats:
    """Two rings, half a step apart, at the height that spreads the vertices evenly over 3 axes."""
    heights = np.repeat([[1, -1]], n_vertices, axis=1) / np.sqrt(2)
    rings = np.hstack([_ring(n_vertices), _ring(n_vertices, turn=0.5)])
    return unit_columns(np.vstack([rings, heights]))


# Unit vertices as columns.
POLYTOPES = {
    "dedicated dimension": np.ones((1, 1)),
    "tetrahedron": _antiprism(2),
    "triangle": _ring(3),
    "antipodal pair": np.array([[1.0, -1.0]]),
    "pentagon": _ring(5),
    "square antiprism": _antiprism(4),
}


def find_polytopes(weights: Floats) -> Counter[tuple[str, int]]:
    """How often each (name, number of features) occurs among the represented features.

    A shape is a connected component of the graph that joins overlapping features. It takes a
    polytope's name only if each of its vertices has that polytope's cosines and dimensionality;
    the second fails where many short features overlap with it.
    """
    represented = is_represented(weights)
    units = unit_columns(weights[:, represented])
    shares = feature_dimensionality(weights)[represented]
    cosines = units.T @ units
    n_shapes, shapes = connected_components(np.abs(cosines) > COSINE_TOLERANCE, directed=False)
    members = (np.flatnonzero(shapes == shape) for shape in range(n_shapes))
    return Counter((_name(cosines[np.ix_(at, at)], shares[at]), len(at)) for at in members)


def _name(cosines: Floats, shares: Floats) -> str:
    for name, vertices in POLYTOPES.items():
        n_dimensions, n_vertices = vertices.shape
        if (
            n_vertices == len(cosines)
            and np.abs(np.sort(cosines) - np.sort(vertices[:, 0] @ vertices)).max()
            < COSINE_TOLERANCE
            and np.abs(shares - n_dimensions / n_vertices).max() < DIMENSIONALITY_TOLERANCE
        ):
            return name
    return IRREGULAR
