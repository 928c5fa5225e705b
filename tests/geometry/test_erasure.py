"""The eraser against the package concept-erasure and its own identities, and INLP."""

import tracemalloc

import numpy as np
import pytest
import torch
from concept_erasure import LeaceEraser, LeaceFitter
from hypothesis import given
from hypothesis import strategies as st
from synthetic import SEEDS, two_classes

import probegeom as pg
from probegeom.geometry.erasure.nullspace import nullspace_directions

ESTIMATORS = ["empirical", "ledoit_wolf", "oas", "shrunk", "diagonal", "low_rank", "robust"]


def class_gap(rows, positive):
    return rows[positive].mean(axis=0) - rows[~positive].mean(axis=0)


@pytest.mark.parametrize("shape", [(200, 12), (30, 80)])
def test_it_agrees_with_concept_erasure_under_the_sample_covariance(shape):
    rows, positive = two_classes(2 * shape[0], shape[1])
    (seen, fresh), labels = np.split(rows, 2), positive[: shape[0]]
    oracle = LeaceEraser.fit(
        torch.tensor(seen), torch.tensor(labels), shrinkage=False, constrain_cov_trace=False
    )
    found = pg.fit_eraser(seen, labels, "empirical")(fresh)
    np.testing.assert_allclose(found, oracle(torch.tensor(fresh)), rtol=0, atol=1e-8)


@pytest.mark.parametrize("method", ESTIMATORS)
def test_it_agrees_with_concept_erasure_under_each_estimate(method):
    rows, _ = two_classes(41, 60)
    labels = np.arange(41) % 4 == 0
    cov = pg.estimate_covariance(rows, method)
    fitter = LeaceFitter.fit(
        torch.tensor(rows), torch.tensor(labels), shrinkage=False, constrain_cov_trace=False
    )
    fitter.sigma_xx_ = torch.tensor(cov.to_dense()) * (len(rows) - 1)
    fresh, _ = two_classes(20, 60, seed=1)
    expected = fitter.eraser(torch.tensor(fresh))
    for given_cov in (method, cov, cov.to_dense()):
        found = pg.fit_eraser(rows, labels, given_cov)(fresh)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8)


@given(SEEDS, st.integers(12, 60), st.integers(1, 40), st.sampled_from(ESTIMATORS[:5]))
def test_it_is_a_projection_that_makes_the_class_means_equal(seed, n_rows, n_features, method):
    rows, positive = two_classes(n_rows, n_features, seed)
    eraser = pg.fit_eraser(rows, positive, method)
    erased, tolerance = eraser(rows), 1e-8 * np.abs(rows).max()
    assert class_gap(erased, positive) == pytest.approx(0, abs=tolerance)
    assert erased.mean(axis=0) == pytest.approx(rows.mean(axis=0), abs=tolerance)
    assert eraser(erased) == pytest.approx(erased, abs=tolerance)


def test_it_changes_rows_less_than_an_orthogonal_projection_and_erased_rows_not_at_all():
    rows, positive = two_classes(300, 10)
    erased = pg.fit_eraser(rows, positive, "empirical")(rows)
    unit = class_gap(rows, positive) / np.linalg.norm(class_gap(rows, positive))
    assert np.linalg.norm(erased - rows) < np.linalg.norm((rows - rows.mean(axis=0)) @ unit)
    assert np.array_equal(pg.fit_eraser(erased, positive)(erased), erased)


@pytest.mark.parametrize("method", ["ledoit_wolf", "empirical"])
def test_it_forms_no_square_matrix(method):
    rows = np.random.default_rng(0).normal(size=(20, 6000))
    tracemalloc.start()
    pg.fit_eraser(rows, np.arange(20) % 2, method)(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2


def test_bad_input_names_its_cause():
    rows, positive = two_classes(20, 4)
    for call, message in [
        (lambda: pg.fit_eraser(rows, np.ones(20)), "both"),
        (lambda: pg.fit_eraser(rows, positive, np.eye(3)), "4 features and cov 3"),
        (lambda: pg.fit_eraser(rows, positive, np.zeros((4, 4))), "no variance"),
        (lambda: pg.fit_eraser(rows, positive, "ledoit"), "ledoit_wolf"),
        (lambda: pg.fit_eraser(rows, positive)(rows[:, :3]), "3 features and the eraser 4"),
    ]:
        with pytest.raises(pg.InputError, match=message):
            call()


def test_nullspace_directions_are_orthonormal_and_end_when_nothing_is_left():
    rows, positive = two_classes(100, 8)

    def directions(kind, removed):
        def fit(rest):
            return pg.fit_probe(rest, positive, kind)

        return nullspace_directions(rows, positive, fit, 3, removed)

    basis = np.vstack([np.eye(8)[:2], directions("ridge", np.eye(8)[:2])])
    assert basis @ basis.T == pytest.approx(np.eye(5), abs=1e-10)
    (only,) = directions("mean_difference", rows[:0])
    gap = class_gap(rows, positive)
    assert only == pytest.approx(gap / np.linalg.norm(gap))
