from functools import partial

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from synthetic import two_classes

from probegeom.geometry.probes.fits import (
    best_fit,
    fit_lda,
    fit_logistic,
    fit_mean_difference,
    fit_ridge,
    fold_average,
    grouped_folds,
    out_of_fold_scores,
)
from probegeom.geometry.probes.scores import auroc

LOGISTIC = partial(fit_logistic, C=0.1)
FITS = [
    LOGISTIC,
    partial(fit_ridge, alpha=10),
    partial(fit_lda, estimator="ledoit_wolf"),
    fit_mean_difference,
]


@pytest.mark.parametrize("shape", [(40, 90), (120, 10)])
def test_logistic_weights_are_the_penalised_optimum_in_raw_space(shape):
    rows, positive = two_classes(*shape)
    probe = LOGISTIC(rows, positive)
    residuals = positive - 1 / (1 + np.exp(-probe.score(rows)))
    standardised = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    penalty_gradient = probe.weights * rows.std(axis=0)
    assert penalty_gradient == pytest.approx(0.1 * standardised.T @ residuals, abs=1e-5)
    assert residuals.sum() == pytest.approx(0, abs=1e-4)


def test_ridge_scores_equal_a_standardising_pipeline():
    rows, positive = two_classes(40, 90)
    oracle = make_pipeline(StandardScaler(), RidgeClassifier(10)).fit(rows, positive)
    found = fit_ridge(rows, positive, alpha=10).score(rows + 1)
    assert found == pytest.approx(oracle.decision_function(rows + 1))


def test_lda_equals_scikit_learn_with_unequal_classes():
    rows, positive = two_classes(200, 8)
    kept = positive | (np.arange(200) < 80)
    oracle = LinearDiscriminantAnalysis(solver="lsqr").fit(rows[kept], positive[kept])
    found = fit_lda(rows[kept], positive[kept], estimator="empirical").score(rows)
    assert found == pytest.approx(oracle.decision_function(rows))


def test_lda_refuses_a_singular_covariance():
    with pytest.raises(ValueError, match="singular"):
        fit_lda(*two_classes(20, 50), estimator="empirical")


def test_mean_difference_puts_its_threshold_midway():
    probe = fit_mean_difference(np.array([[1.0, 5], [3, 5], [7, 5], [9, 5]]), np.arange(4) > 1)
    assert probe.weights.tolist() == [6, 0]
    assert probe.score([[5, 5]]) == 0


@pytest.mark.parametrize("fit", FITS)
def test_constant_activations_give_a_probe_of_zeros(fit):
    assert not fit(np.full((10, 4), 0.1, dtype=np.float32), np.arange(10) < 5).weights.any()


@pytest.mark.parametrize("fit", FITS)
def test_out_of_fold_scores_find_a_signal_and_not_noise(fit):
    rows, positive = two_classes(400, 300, gap=2)
    folds = grouped_folds(positive, np.arange(400) // 2, seed=0)
    assert auroc(out_of_fold_scores(fit, rows, positive, folds), positive) > 0.9
    shuffled = np.random.default_rng(0).permutation(positive)
    assert 0.38 < auroc(out_of_fold_scores(fit, rows, shuffled, folds), shuffled) < 0.62


def test_folds_keep_groups_whole_and_spread_a_rare_class():
    groups = np.repeat(np.arange(50) * 7, 3)
    positive = groups < 35
    folds = grouped_folds(positive, groups, seed=3)
    assert (folds.reshape(50, 3) == folds[::3, None]).all()
    assert sorted(folds[positive][::3]) == [0, 1, 2, 3, 4]


def test_the_better_candidate_is_chosen():
    rows, positive = two_classes(200, 20, gap=0.1)
    folds = grouped_folds(positive, np.arange(200), seed=0)
    assert best_fit([fit_mean_difference, partial(fit_logistic, C=100)], rows, positive, folds) == 1


def test_fold_average_has_nearly_unit_length_in_standardised_space():
    rows, positive = two_classes(400, 10)
    probe = fold_average(LOGISTIC, rows, positive, seed=0)
    assert np.linalg.norm(probe.weights * rows.std(axis=0)) == pytest.approx(1, abs=0.02)
    assert np.corrcoef(probe.score(rows), LOGISTIC(rows, positive).score(rows))[0, 1] > 0.999
