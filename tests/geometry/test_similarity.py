import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr
from synthetic import SEEDS, correlated_rows, two_classes

import probegeom as pg
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.similarity import cosines_to
from probegeom.geometry.probes.theory import closed_form_auroc, signal_to_noise

SIZES = st.integers(3, 30)


def two_probes(seed, n_features):
    return np.random.default_rng(seed + 1).normal(size=(2, n_features))


@given(SEEDS, SIZES, SIZES)
def test_is_the_correlation_of_the_scores(seed, n_rows, n_features):
    rows, (a, b) = correlated_rows(n_rows, n_features, seed), two_probes(seed, n_features)
    cov = pg.estimate_covariance(rows, "empirical")
    expected = np.corrcoef(rows @ a, rows @ b)[0, 1]
    assert pg.mahalanobis_cosine(a, b, cov) == pytest.approx(expected, abs=1e-9)
    assert pg.mahalanobis_cosine(a, b, cov.to_dense()) == pytest.approx(expected, abs=1e-9)


@given(SEEDS, SIZES, SIZES)
def test_is_unchanged_by_a_change_of_basis(seed, n_rows, n_features):
    rows, (a, b) = correlated_rows(n_rows, n_features, seed), two_probes(seed, n_features)
    change = np.random.default_rng(seed + 2).normal(size=(n_features, n_features))
    before = pg.mahalanobis_cosine(a, b, pg.estimate_covariance(rows, "empirical"))
    moved = np.linalg.solve(change, a), np.linalg.solve(change, b)
    after = pg.mahalanobis_cosine(*moved, pg.estimate_covariance(rows @ change, "empirical"))
    assert after == pytest.approx(before, abs=1e-5)


@given(SEEDS, SIZES)
def test_is_the_cosine_under_the_identity(seed, n_features):
    a, b = two_probes(seed, n_features)
    cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    assert pg.mahalanobis_cosine(a, b, np.eye(n_features)) == pytest.approx(cosine)
    assert cosines_to(np.stack([a, b]), 1)[0] == pytest.approx(cosine)


@given(SEEDS, SIZES)
def test_agrees_with_the_inverse_metric_on_displacements(seed, n_features):
    cov = pg.estimate_covariance(correlated_rows(20, n_features, seed))
    u, v = two_probes(seed, n_features)
    expected = pg.mahalanobis_cosine(u, v, np.linalg.inv(cov.to_dense()))
    assert pg.mahalanobis_cosine(cov.solve(u), cov.solve(v), cov) == pytest.approx(expected)


@given(SEEDS, SIZES, SIZES)
def test_eigendirections_add_up_to_it(seed, n_rows, n_features):
    cov = pg.estimate_covariance(correlated_rows(n_rows, n_features, seed), "empirical")
    weights = two_probes(seed, n_features)
    parts = Probes(weights, np.zeros(len(weights))).contributions_to(1, cov.eigenvalues, cov.basis)
    assert parts.sum(axis=1) == pytest.approx(cosines_to(weights, 1, cov))


def test_a_score_without_variance_is_undefined_not_zero():
    rows = correlated_rows(5, 20)
    cov = pg.estimate_covariance(rows, "empirical")
    unseen = np.linalg.svd(rows - rows.mean(axis=0))[2][-1]
    for blind in (np.zeros(20), unseen):
        for form in (cov, cov.to_dense()):
            with pytest.raises(ValueError, match="undefined"):
                pg.mahalanobis_cosine(blind, rows[0], form)


@pytest.mark.parametrize(
    ("cov", "message"),
    [(np.eye(4), "same number"), (np.ones((5, 3)), "square"), (np.tri(3), "symmetric")],
)
def test_a_wrong_matrix_is_explained(cov, message):
    with pytest.raises(ValueError, match=message):
        pg.mahalanobis_cosine([1, 2, 3], [3, 2, 1], cov)


@given(SEEDS, st.integers(2, 5))
def test_closed_form_recovers_the_signal_to_noise_from_the_fisher_probe(seed, every):
    rows, _ = two_classes(200, 6, seed)
    positive = np.arange(200) % every == 0
    difference = rows[positive].mean(axis=0) - rows[~positive].mean(axis=0)
    fisher = pg.estimate_covariance(rows, "empirical", labels=positive).solve(difference)
    weights = np.vstack([fisher, two_probes(seed, 6)])
    predicted = closed_form_auroc(
        cosines_to(weights, 0, pg.estimate_covariance(rows, "empirical")),
        separation=signal_to_noise(rows @ fisher, positive),
        prior=positive.mean(),
    )
    ratios = np.array([signal_to_noise(rows @ one, positive) for one in weights])
    assert predicted == pytest.approx(ndtr(ratios / np.sqrt(2)), abs=1e-6)
