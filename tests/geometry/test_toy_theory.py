"""Closed forms against quadrature, and measures of geometry against exact shapes."""

from itertools import product

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import brentq
from scipy.stats import ortho_group

from probegeom.errors import InputError
from probegeom.geometry.toy_models.dimensionality import (
    dimensions_per_feature,
    feature_dimensionality,
    find_polytopes,
)
from probegeom.geometry.toy_models.losses import (
    antipodal_loss,
    attack,
    best_linear_loss,
    linear_loss,
    phase_losses,
)
from probegeom.geometry.toy_models.model import SparseFeatures, ToyModel


def ring(angles, *height):
    radius = np.sqrt(1 - sum(z**2 for z in height))
    return np.array(
        [[radius * np.cos(a), radius * np.sin(a), *height] for a in np.radians(angles)]
    ).T


SHAPES = {
    "dedicated dimension": (np.ones((1, 1)), 1),
    "tetrahedron": (np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]) / 3**0.5, 3 / 4),
    "triangle": (ring([0, 120, 240]), 2 / 3),
    "antipodal pair": (np.array([[1.0, -1.0]]), 1 / 2),
    "pentagon": (ring(range(0, 360, 72)), 2 / 5),
    "square antiprism": (
        np.hstack([ring(range(0, 360, 90), 3**-0.5), ring(range(45, 360, 90), -(3**-0.5))]),
        3 / 8,
    ),
}


def model_of(weights, bias, kind="relu"):
    weights = np.array(weights, dtype=float)
    return ToyModel(kind, weights, weights.T, np.array(bias, dtype=float), np.nan, np.nan)


def integrated_loss(model, features, n_nodes=200):
    """Gauss-Legendre over each feature's active part, beside its atom at zero."""
    nodes, masses = np.polynomial.legendre.leggauss(n_nodes)
    rows = np.array(list(product([0, *(nodes + 1) / 2], repeat=features.n_features)))
    mass = np.prod(list(product(*([1 - p, *p * masses / 2] for p in features.density))), axis=1)
    return mass @ (model.predict(rows) - rows) ** 2 @ features.importance


@pytest.mark.parametrize(("density", "bias"), [(1, 0), (1, 0.4), (0.6, 0.2), (0.05, 0.03)])
def test_the_antipodal_loss_equals_its_integral(density, bias):
    features = SparseFeatures(2, density=density, importance=[1, 3])
    integral = integrated_loss(model_of([[1, -1]], [bias, bias]), features)
    assert 4 * antipodal_loss(density, bias) == pytest.approx(integral, rel=1e-4)


@pytest.mark.parametrize(("density", "relative"), [(1, 0.2), (0.3, 4)])
def test_the_phases_losses_equal_their_integrals(density, relative):
    features = SparseFeatures(2, density=density, importance=[1, relative])
    pairs = [model_of([[1, -1]], [bias, bias]) for bias in np.linspace(0, 0.6, 61)]
    integrals = [
        integrated_loss(model_of([[1, 0]], [0, density / 2]), features, 4),
        integrated_loss(model_of([[0, 1]], [density / 2, 0]), features, 4),
        min(integrated_loss(pair, features, 60) for pair in pairs),
    ]
    assert phase_losses(density, relative) == pytest.approx(integrals, rel=2e-3)


def test_a_shared_bias_moves_the_boundary_from_four_sevenths():
    assert 2 * antipodal_loss(4 / 7, 0) == pytest.approx(phase_losses(4 / 7, 1)[0])
    assert brentq(lambda p: np.diff(phase_losses(p, 1))[1], 0.1, 1) == pytest.approx(
        0.627, abs=5e-4
    )


def test_the_linear_loss_equals_its_integral_and_the_best_drops_the_least_valuable():
    features = SparseFeatures(3, density=[0.9, 0.02, 0.4], importance=[1, 2, 3])
    rng = np.random.default_rng(0)
    model = model_of(rng.normal(size=(2, 3)), rng.normal(size=3), "linear")
    integral = integrated_loss(model, features, 3)
    assert linear_loss(model.weights, model.bias, features) == pytest.approx(integral)
    best = model_of([[1, 0, 0], [0, 0, 1]], [0, 0.01, 0], "linear")
    assert best_linear_loss(features, 2) == pytest.approx(integrated_loss(best, features, 3))
    assert best_linear_loss(features, 3) == 0


@pytest.mark.parametrize("name", SHAPES)
def test_an_exact_polytope_has_its_fraction_and_its_name(name):
    vertices, fraction = SHAPES[name]
    assert feature_dimensionality(vertices) == pytest.approx(fraction)
    assert dimensions_per_feature(vertices) == pytest.approx(fraction)
    assert find_polytopes(vertices) == {(name, vertices.shape[1]): 1}


def test_polytopes_are_told_apart_in_a_rotated_product_with_a_dropped_feature():
    weights = block_diag(*(vertices for vertices, _ in SHAPES.values()), np.zeros((1, 1)))
    weights = ortho_group.rvs(len(weights), random_state=0) @ weights
    fractions = [share for vertices, share in SHAPES.values() for _ in vertices.T]
    assert feature_dimensionality(weights) == pytest.approx([*fractions, 0])
    assert sorted(name for name, _ in find_polytopes(weights).elements()) == sorted(SHAPES)


def test_a_bent_pentagon_a_shared_axis_and_an_empty_model_get_no_name():
    assert find_polytopes(ring([0, 55, 144, 216, 288])) == {("irregular", 5): 1}
    assert find_polytopes(np.array([[0.8, 0.4, 0.4]])) == {("irregular", 1): 1}
    assert not find_polytopes(np.zeros((2, 5)))


def test_dimensionality_follows_its_definition_on_unequal_lengths():
    W = np.random.default_rng(0).normal(size=(3, 7))
    naive = [w @ w / sum((w @ other / np.linalg.norm(w)) ** 2 for other in W.T) for w in W.T]
    assert feature_dimensionality(W) == pytest.approx(naive)
    with pytest.raises(InputError, match=r"shape \(n_hidden, n_features\)"):
        feature_dimensionality([1, 2])


def test_an_attack_costs_orthogonal_features_one_unit_and_an_antipodal_pair_two():
    rows = SparseFeatures(3, density=0.5).sample(200)
    found = attack(model_of(np.eye(2, 3), [0, 0, 0.25]), np.array([1, 2, 1]), rows)
    assert (found.vulnerability, found.vulnerability_per_input) == pytest.approx((1, 1))
    only_first = np.column_stack([np.linspace(0.5, 1, 50), np.zeros(50)])
    found = attack(model_of([[1, -1]], [0, 0]), np.ones(2), only_first)
    assert found.vulnerability == pytest.approx(2)
