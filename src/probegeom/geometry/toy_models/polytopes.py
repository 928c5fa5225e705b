"""Naming the shapes that represented features form."""

from collections import Counter

import numpy as np
from scipy.sparse.csgraph import connected_components

from probegeom.geometry.arrays import Floats
from probegeom.geometry.toy_models.dimensionality import (
    feature_dimensionality,
    is_represented,
    unit_columns,
)

# Smaller cosines count as right angles, and smaller departures from a polytope's as none.
COSINE_TOLERANCE = 0.1
DIMENSIONALITY_TOLERANCE = 0.05
IRREGULAR = "irregular"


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
    units, shares = (
        unit_columns(weights[:, represented]),
        feature_dimensionality(weights)[represented],
    )
    cosines = units.T @ units
    n_shapes, shape_of = connected_components(np.abs(cosines) > COSINE_TOLERANCE, directed=False)
    members = (np.flatnonzero(shape_of == shape) for shape in range(n_shapes))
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
