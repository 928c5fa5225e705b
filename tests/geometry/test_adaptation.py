import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from probegeom.geometry.few_labels import adaptation
from probegeom.geometry.few_labels.adaptation import Adaptation, Sources, adapt, out_of_fold_adapted
from probegeom.geometry.probes.design import Design
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.logistic import fit_logistic

RNG = np.random.default_rng(0)
TRUTH = RNG.normal(size=40) / 2.5
POSITIVE = np.arange(600) % 2 == 0
ROWS = RNG.normal(size=(600, 40)) + np.outer(POSITIVE, TRUTH)
SOURCES = Sources(TRUTH + RNG.normal(size=(5, 40)), TRUTH + RNG.normal(size=40))


def first(count, positive=POSITIVE[:200]):
    return np.where(np.arange(200) < count, positive, np.nan)


def held_out_auroc(probe):
    return roc_auc_score(POSITIVE[200:], probe.score(ROWS[200:]))


def test_it_is_the_mean_of_a_gaussian_process_and_a_ridge_probe_on_its_labels(monkeypatch):
    monkeypatch.setattr(adaptation, "NOISES", (0.1,))
    found = Adaptation.of(ROWS[:200], SOURCES)
    rows, signs = (ROWS - found.mean) * found.scale, 2.0 * POSITIVE[:12] - 1
    features, prior = rows @ found.basis.T, rows @ found.prior
    process = GaussianProcessRegressor(DotProduct(0, "fixed"), alpha=0.1)
    mean = prior + process.fit(features[:12], signs - prior[:12]).predict(features)
    mean /= mean[:200].std()
    filled = np.r_[signs, np.tanh(adaptation.SHARPNESS * mean[12:200])]
    ridge = Ridge(200 * adaptation.PENALTY).fit(rows[:200], filled).coef_ @ rows.T
    expected = (mean + ridge / ridge[:200].std()) / 2
    assert adapt(ROWS[:200], first(12), SOURCES).score(ROWS) == pytest.approx(expected)


def test_it_beats_training_afresh_and_improves_with_labels():
    aurocs = [held_out_auroc(adapt(ROWS[:200], first(count), SOURCES)) for count in (0, 200)]
    afresh = held_out_auroc(fit_logistic(Design(ROWS[:8]), POSITIVE[:8], C=0.1))
    assert afresh + 0.03 < held_out_auroc(adapt(ROWS[:200], first(8), SOURCES))
    assert (
        np.mean([held_out_auroc(Probe(one, 0)) for one in SOURCES.weights]) < aurocs[0] < aurocs[1]
    )


def test_as_many_labels_as_features_do_not_overfit_weakly_separated_classes():
    def gain(seed):
        rows = np.random.default_rng(seed).normal(size=(600, 40)) + np.outer(POSITIVE, TRUTH * 0.7)
        probes = (
            adapt(rows[:200], first(40), SOURCES),
            fit_logistic(Design(rows[:40]), POSITIVE[:40], C=0.1),
        )
        return np.subtract(
            *(roc_auc_score(POSITIVE[200:], one.score(rows[200:])) for one in probes)
        )

    assert np.mean(list(map(gain, range(8)))) > 0


def test_labels_overrule_sources_that_are_all_flipped():
    flipped = Sources(-SOURCES.weights, -SOURCES.general)
    assert held_out_auroc(adapt(ROWS[:200], first(0), flipped)) < 0.3
    assert held_out_auroc(adapt(ROWS[:200], first(16), flipped)) > 0.7


def test_units_and_dead_features_change_no_score():
    moved = ROWS * np.geomspace(1e-3, 1e3, 40) + 7
    dead = np.column_stack([moved, np.full(600, 0.1)])
    wider = Sources(
        np.pad(SOURCES.weights, [(0, 0), (0, 1)], constant_values=1), np.r_[SOURCES.general, 1]
    )
    expected = adapt(ROWS[:200], first(8), SOURCES).score(ROWS)
    assert adapt(dead[:200], first(8), wider).score(dead) == pytest.approx(expected)


def test_cross_validation_finds_nothing_in_labels_that_are_noise_though_rows_come_in_copies():
    noise = np.random.default_rng(1).permutation(POSITIVE[:100]).repeat(2)
    rows, groups = (
        np.random.default_rng(2).normal(size=(100, 40)).repeat(2, axis=0),
        np.arange(200) // 2,
    )
    labels = first(60, noise)
    assert roc_auc_score(noise[:60], adapt(rows, labels, SOURCES).score(rows[:60])) > 0.9
    assert roc_auc_score(noise[:60], out_of_fold_adapted(rows, labels, groups, SOURCES, 0)) < 0.7
