from functools import partial

import numpy as np
import pytest
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from synthetic import two_classes

from probegeom.errors import InputError
from probegeom.geometry.probes import fits, logistic
from probegeom.geometry.probes.design import Design
from probegeom.geometry.probes.fits import fold_average, grouped_folds, out_of_fold_scores
from probegeom.geometry.probes.scores import auroc
from probegeom.probing.in_memory import fit_probe

LOGISTIC = partial(logistic.fit_logistic, C=0.1)
FITS = [
    LOGISTIC,
    partial(fits.fit_ridge, alpha=10),
    partial(fits.fit_lda, estimator="ledoit_wolf"),
    fits.fit_mean_difference,
]
SHAPES = [(40, 90), (60, 60), (120, 10), (6, 1), (2, 30)]


def awkward(shape, kind):
    rows, positive = two_classes(*shape)
    if kind == "copies":  # With both labels, so that no probe separates them.
        rows = np.concatenate([rows, rows[:4]])
        positive = np.concatenate([positive, ~positive[:4]])
    elif kind == "low rank":
        rows = rows[:, :2] @ rows[: min(2, shape[1])]
    elif kind == "rare":
        positive = np.arange(len(rows)) == 0
    elif kind == "huge row":
        rows[0] *= 1000
    elif kind == "offset":
        rows += 1e6
    return rows, positive


@pytest.mark.parametrize("kind", ["plain", "copies", "low rank", "rare", "huge row", "offset"])
@pytest.mark.parametrize("C", [1e-6, 0.1, 10, 1e4])
@pytest.mark.parametrize("shape", SHAPES)
def test_logistic_weights_are_the_penalised_optimum_in_raw_space(shape, C, kind):
    """Newton's step from the answer, by the dense Hessian, is its distance from the optimum."""
    rows, positive = awkward(shape, kind)
    probe = logistic.fit_logistic(Design(rows), positive, C=C)
    weights = np.append(probe.weights * rows.std(axis=0), 0)
    columns = np.column_stack([(rows - rows.mean(axis=0)) / rows.std(axis=0), np.ones(len(rows))])
    chances = expit(probe.score(rows))
    gradient = weights + C * columns.T @ (chances - positive)
    penalty = np.diag([1.0] * shape[1] + [0])
    hessian = penalty + C * columns.T @ (columns * (chances * (1 - chances))[:, None])
    step = np.linalg.solve(hessian, gradient)
    # A sum of n terms is exact to nε of their sizes, in any order (Higham, Accuracy and Stability
    # of Numerical Algorithms, ch. 3). The penalty's curvature is 1, so the step errs no more than
    # the gradient. This matters where copies cancel, and the optimum is zero.
    sizes = C * np.abs(columns.T) @ np.abs(chances - positive)
    rounding = len(rows) * np.finfo(float).eps * np.linalg.norm(sizes)
    stopping = 1e-9 * np.sqrt(hessian[-1, -1])  # What the solver's rule allows at zero weights.
    assert np.linalg.norm(step[:-1]) <= 1e-5 * np.linalg.norm(weights) + rounding + stopping
    assert abs(step[-1]) < 1e-5


@pytest.mark.parametrize("shape", SHAPES)
def test_scores_equal_a_standardising_pipeline(shape):
    rows, positive = two_classes(*shape)
    rows = np.column_stack([rows, np.full(len(rows), 0.3)])
    design = Design(rows)
    for found, oracle in [
        (fits.fit_ridge(design, positive, alpha=10), RidgeClassifier(10)),
        (
            logistic.fit_logistic(design, positive, C=1),
            LogisticRegression(solver="newton-cholesky", tol=1e-12),
        ),
    ]:
        expected = make_pipeline(StandardScaler(), oracle).fit(rows, positive)
        assert found.score(rows + 1) == pytest.approx(
            expected.decision_function(rows + 1), abs=1e-6
        )


def test_a_solver_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr(logistic, "MAX_STEPS", 2)
    rows, positive = two_classes(40, 90)
    with pytest.warns(UserWarning, match="did not converge"):
        LOGISTIC(Design(rows), positive)


def test_near_copies_warn_once_their_difference_matters():
    rows, positive = awkward((40, 90), "copies")
    logistic.fit_logistic(Design(rows), positive, C=1e8)  # Equal rows have no difference to miss.
    rows[40:] += 1e-8 * rows.std(axis=0) * np.random.default_rng(0).normal(size=(4, 90))
    logistic.fit_logistic(Design(rows), positive, C=10)
    with pytest.warns(UserWarning, match="nearly copies"):
        logistic.fit_logistic(Design(rows), positive, C=1e8)


def test_a_hessian_that_rounding_makes_indefinite_is_blamed_on_c(monkeypatch):
    """Which inputs have one depends on the BLAS kernel, so this one is negated."""
    factor = logistic.cho_factor
    monkeypatch.setattr(logistic, "cho_factor", lambda matrix, **rest: factor(-matrix, **rest))
    rows, positive = two_classes(40, 90)
    with pytest.raises(InputError, match="Lower C"):
        logistic.fit_logistic(Design(rows), positive, C=1e20)


def test_lda_equals_scikit_learn_with_unequal_classes():
    rows, positive = two_classes(200, 8)
    kept = positive | (np.arange(200) < 80)
    oracle = LinearDiscriminantAnalysis(solver="lsqr").fit(rows[kept], positive[kept])
    found = fits.fit_lda(Design(rows[kept]), positive[kept], estimator="empirical").score(rows)
    assert found == pytest.approx(oracle.decision_function(rows))


def test_lda_refuses_a_singular_covariance():
    with pytest.raises(ValueError, match="singular"):
        fit_probe(*two_classes(20, 50), {"kind": "lda", "estimator": "empirical"})


def test_mean_difference_puts_its_threshold_midway():
    probe = fit_probe([[1.0, 5], [3, 5], [7, 5], [9, 5]], np.arange(4) > 1, "mean_difference")
    assert probe.weights.tolist() == [6, 0]
    assert probe.score([[5, 5]]) == 0


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("width", [4, 40])
def test_constant_activations_give_a_probe_of_zeros(fit, width):
    design = Design(np.full((10, width), 0.1, dtype=np.float32))
    assert not fit(design, np.arange(10) < 3).weights.any()


@pytest.mark.parametrize("fit", FITS)
def test_out_of_fold_scores_find_a_signal_and_not_noise(fit):
    rows, positive = two_classes(400, 300, gap=2)
    folds = grouped_folds(positive, np.arange(400) // 2, seed=0)
    assert auroc(out_of_fold_scores([fit], rows, positive, folds), positive) > 0.9
    shuffled = np.random.default_rng(0).permutation(positive)
    assert 0.38 < auroc(out_of_fold_scores([fit], rows, shuffled, folds), shuffled) < 0.62


def test_folds_keep_groups_whole_and_spread_a_rare_class():
    groups = np.repeat(np.arange(50) * 7, 3)
    positive = groups < 35
    folds = grouped_folds(positive, groups, seed=3)
    assert (folds.reshape(50, 3) == folds[::3, None]).all()
    assert sorted(folds[positive][::3]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("penalties", [[1e-8, 100], [100, 1e-8]])
def test_the_better_penalty_is_chosen(penalties):
    rows, positive = two_classes(200, 20, gap=0.1)
    chosen, best = (fit_probe(rows, positive, {"C": one}) for one in (penalties, 100))
    assert chosen.weights.tolist() == best.weights.tolist()


def test_penalties_share_each_folds_design():
    rows, positive = two_classes(20, 50)
    seen = []

    def fit(design, labels):
        seen.append(design)
        return LOGISTIC(design, labels)

    out_of_fold_scores([fit] * 3, rows, positive, grouped_folds(positive, np.arange(20), seed=0))
    assert (len(seen), len(set(seen))) == (15, 5)


def test_fold_average_has_nearly_unit_length_in_standardised_space():
    rows, positive = two_classes(400, 10)
    probe = fold_average(LOGISTIC, rows, positive, seed=0)
    assert np.linalg.norm(probe.weights * rows.std(axis=0)) == pytest.approx(1, abs=0.02)
    assert (
        np.corrcoef(probe.score(rows), LOGISTIC(Design(rows), positive).score(rows))[0, 1] > 0.999
    )
