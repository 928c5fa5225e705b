"""Carrying against scikit-learn's ridge, and the predicted AUROC against Gaussian theory."""

import numpy as np
import pytest
from scipy.special import ndtr
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from probegeom.geometry.probes import carrying
from probegeom.geometry.probes.carrying import agreement, carry_probe, predicted_auroc


def problem(n_rows, width, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n_rows, width)) * rng.uniform(0.5, 2, width) + 3
    scores = rows @ rng.normal(size=width) + rng.normal(size=n_rows)
    return rows, scores, rng.integers(n_rows // 2, size=n_rows), rng.normal(size=width)


@pytest.mark.parametrize("width", [8, 70])
@pytest.mark.parametrize("has_frozen", [False, True])
def test_the_fit_and_its_held_out_scores_are_those_of_ridge_regression(
    monkeypatch, width, has_frozen
):
    monkeypatch.setattr(carrying, "PENALTIES", np.array([0.1]))
    rows, scores, groups, frozen = problem(50, width)
    found = carry_probe({3: rows}, scores, groups, frozen if has_frozen else frozen[:2])
    # A feature on a huge scale is not penalised.
    features = np.column_stack([rows / rows.std(axis=0), 1e4 * has_frozen * rows @ frozen])
    ridge = Ridge(alpha=5, solver="svd")
    assert found.probe.score(rows) == pytest.approx(
        ridge.fit(features, scores).predict(features), abs=1e-5
    )
    for held in (groups == group for group in set(groups)):
        expected = ridge.fit(features[~held], scores[~held]).predict(features[held])
        assert found.new[held] == pytest.approx(expected, abs=1e-5)


def test_unchanged_states_give_back_the_probe_from_fewer_rows_than_features():
    rows, _, groups, weights = problem(40, 200)
    others = np.random.default_rng(1).normal(size=rows.shape)
    found = carry_probe({1: others, 2: rows, 3: 0 * rows}, rows @ weights + 2, groups, weights)
    assert found.layer == 2
    assert [*found.probe.weights, found.probe.bias] == pytest.approx([*weights, 2], abs=1e-8)


def test_copies_of_a_row_do_not_make_noise_look_reproduced():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), 4)
    rows, scores = rng.normal(size=(100, 300))[groups], rng.normal(size=100)[groups]
    found = carry_probe({0: rows}, scores, groups, np.zeros(1))
    assert agreement(found.old, found.new) < 0.25


def test_a_huge_row_or_score_is_not_fitted_on_and_a_rare_class_is():
    rows, scores, groups, frozen = problem(200, 10)
    scores[2:5] += 8 * scores.std()
    clean = carry_probe({0: rows[2:]}, scores[2:], groups[2:], frozen)
    rows[0], scores[1] = 500 * rows[0], 1e4
    found = carry_probe({0: rows}, scores, groups, frozen)
    assert len(found.old) == 198
    assert found.probe.weights == pytest.approx(clean.probe.weights)


@pytest.mark.parametrize("share", [0.5, 0.1])
@pytest.mark.parametrize("noise", [0.5, 2])
def test_the_prediction_is_right_where_the_new_score_is_the_old_one_with_noise(share, noise):
    rng, separation = np.random.default_rng(0), 2
    positive = rng.random(40_000) < share
    old = separation * (positive - 0.5) + rng.normal(size=len(positive))
    old += np.log(share / (1 - share)) / separation
    new = old + noise * rng.normal(size=len(old))
    predicted = predicted_auroc(old, new, ndtr(separation / np.sqrt(2)))
    assert predicted == pytest.approx(roc_auc_score(positive, new), abs=0.01)


def test_the_prediction_of_the_same_a_flipped_and_a_constant_score():
    old = np.random.default_rng(0).normal(size=300)
    found = [predicted_auroc(old, new, 0.9) for new in (3 * old + 1, -old, 0 * old)]
    assert found == pytest.approx([0.9, 0.1, 0.5])
    assert predicted_auroc(old + 50, old, 1) == pytest.approx(1, abs=1e-3)
    assert predicted_auroc(0 * old, old, 0.9) == pytest.approx(0.5)
