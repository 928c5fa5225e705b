import tracemalloc
from typing import get_args

import numpy as np
import pytest
from scipy.linalg import eigh, fractional_matrix_power

from probegeom.geometry.causal.duality import mismatch, mismatch_baselines, summarise_states
from probegeom.geometry.causal.inner_product import (
    causal_cosine,
    causal_inner_product,
    concept_direction,
    steering_vector,
    whiten,
)
from probegeom.geometry.covariance.estimators import Estimator, estimate_covariance

WIDTH = 12


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def mixing(rng):
    return np.geomspace(1, 30, WIDTH)[:, None] * rng.standard_normal((WIDTH, WIDTH))


@pytest.fixture
def matrix(rng, mixing):
    return rng.standard_normal((500, WIDTH)) @ mixing + 5


@pytest.mark.parametrize("method", get_args(Estimator))
def test_whitening_leaves_the_logits_unchanged(rng, matrix, method):
    cov, states = estimate_covariance(matrix, method, rank=3), rng.standard_normal((7, WIDTH))
    logits = whiten(states, cov, states=True) @ whiten(matrix, cov).T
    assert logits == pytest.approx(states @ matrix.T, abs=1e-6)
    expected = fractional_matrix_power(cov.to_dense(), -0.5) @ matrix[0]
    assert whiten(matrix[0], cov) == pytest.approx(expected, rel=1e-5)


def test_the_causal_cosine_is_invariant_to_a_change_of_basis(rng, matrix):
    def cosines(rows):
        u, v = concept_direction(rows, [(0, 1), (2, 3)]), concept_direction(rows, [(4, 5)])
        causal = causal_cosine(u, v, estimate_covariance(rows, "empirical"))
        return causal, causal_cosine(u, v, np.eye(WIDTH))

    before, after = cosines(matrix), cosines(matrix @ rng.standard_normal((WIDTH, WIDTH)) - 3)
    assert after[0] == pytest.approx(before[0], abs=1e-6)
    assert abs(after[1] - before[1]) > 0.01


def test_planted_separable_concepts_are_orthogonal_only_under_the_causal_product(rng):
    # Token i has attribute k if bit k of i is set, so the attributes vary independently.
    tokens = np.arange(2**6)
    attributes = (tokens[:, None] >> np.arange(6)) & 1
    matrix = attributes @ (rng.standard_normal((6, 6)) + 4)
    u, v = (concept_direction(matrix, [(i, i + bit) for i in (0, 4, 8)]) for bit in (1, 2))
    assert causal_cosine(u, v, estimate_covariance(matrix, "empirical")) == pytest.approx(
        0, abs=1e-9
    )
    assert u @ v / np.linalg.norm(u) / np.linalg.norm(v) > 0.8


def test_the_product_and_the_steering_vector_follow_their_formulas(rng, matrix):
    dense, (u, v) = np.cov(matrix.T, bias=True), rng.standard_normal((2, WIDTH))
    solved = np.linalg.solve(dense, v)
    assert causal_inner_product(u, v, dense) == pytest.approx(u @ solved)
    assert steering_vector(v, dense) == pytest.approx(solved / np.sqrt(v @ solved))
    assert (matrix @ steering_vector(v, dense)).std() == pytest.approx(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: causal_cosine([1, 0], [0, 1], np.ones((2, 2))), "singular"),
        (lambda: causal_cosine([1, 0], [0, 1], np.diag([1, -1])), "negative eigenvalue"),
        (lambda: causal_cosine([1, 0], [0, 1], np.ones((5, 2))), "square"),
        (lambda: steering_vector([0, 0], np.eye(2)), "is zero"),
        (lambda: whiten([1, 2, 3], np.eye(2)), "3 features"),
        (lambda: concept_direction(np.eye(3), [(0, -1)]), "from 0 to 2"),
        (lambda: concept_direction(np.eye(3), [("king", "queen")]), "token ids"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_vocabulary_is_never_copied_whole(rng):
    matrix = rng.standard_normal((40_000, 256), dtype=np.float32)
    tracemalloc.start()
    estimate_covariance(matrix, "empirical")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < matrix.nbytes / 2


def test_statistics_agree_when_they_are_inverses_and_not_when_they_are_equal(rng, matrix):
    cov, noise = estimate_covariance(matrix, "empirical"), rng.standard_normal((6000, WIDTH))
    nothing = np.empty((WIDTH, 0))
    inverse = summarise_states(7 * whiten(noise, cov), nothing)
    equal = summarise_states(whiten(noise, cov, states=True), nothing)
    assert mismatch(cov, inverse) < inverse.noise_floor < 0.2
    rotated, identity = mismatch_baselines(cov, inverse, rng)
    assert identity == pytest.approx(np.log(cov.spectrum()).std())
    assert identity < rotated < mismatch(cov, equal) == pytest.approx(2 * identity, rel=0.02)
    halves = eigh(np.cov(noise[3000:].T), np.cov(noise[:3000].T), eigvals_only=True)
    assert inverse.noise_floor == pytest.approx(np.log(halves).std())


def test_a_constant_direction_is_left_out_despite_rounding(rng, matrix):
    states = rng.standard_normal((400, WIDTH))
    states -= states.mean(axis=1, keepdims=True)
    cov = estimate_covariance(matrix, "empirical")
    nonzero = np.sort(np.linalg.eigvals(cov @ np.cov(states.T)).real)[1:]
    found = summarise_states(states.astype(np.float16), np.ones((WIDTH, 1)))
    assert mismatch(cov, found) == pytest.approx(np.log(nonzero).std(), rel=1e-3)
    with pytest.raises(ValueError, match="more varied text"):
        summarise_states(np.tile(states[:5], (80, 1)), np.ones((WIDTH, 1)))
