import runpy
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.stats import linregress, spearmanr
from sklearn.isotonic import IsotonicRegression

from probegeom.geometry.probes import regression
from probegeom.geometry.probes.regression import r2_among, regress
from probegeom.geometry.probes.scores import resampling_counts


def noisy_line(n_domains, n_splits=3):
    rng = np.random.default_rng(0)
    values = np.round(rng.uniform(-1, 1, (n_domains, n_domains)), 1) + np.zeros((n_splits, 1, 1))
    return values, 0.5 + 0.55 * values + rng.normal(0, 0.2, values.shape)


def test_statistics_are_averaged_over_splits_and_leave_out_the_diagonal():
    values, aurocs = noisy_line(7)
    off = ~np.eye(7, dtype=bool)
    lines = [linregress(x[off], y[off]) for x, y in zip(values, aurocs, strict=True)]
    ranks = [spearmanr(x[off], y[off]).statistic for x, y in zip(values, aurocs, strict=True)]
    found = regress(values, aurocs, np.arange(7), seed=0)
    assert found.r2 == pytest.approx(np.mean([line.rvalue**2 for line in lines]))
    assert found.slope == pytest.approx(np.mean([line.slope for line in lines]))
    assert found.intercept == pytest.approx(np.mean([line.intercept for line in lines]))
    assert found.spearman == pytest.approx(np.mean(ranks))
    assert found.n_pairs == 42
    assert found.r2 < linregress(values.mean(0)[off], aurocs.mean(0)[off]).rvalue ** 2 - 0.05


def test_the_interval_of_r2_equals_a_naive_resampling_of_families(monkeypatch):
    monkeypatch.setattr(regression, "N_DRAWS", 60)
    monkeypatch.setattr(regression, "BLOCK_SIZE", 500)
    (values,), (aurocs,) = noisy_line(10, n_splits=1)
    families, r2s = np.array([0, 0, 1, 1, 2, 2, 3, 4, 5, 6]), []
    for draw, counts in enumerate(resampling_counts(7, 60, seed=4).T):
        copies = enumerate(np.repeat(np.arange(7), counts.astype(int)))
        drawn = [
            (copy, one) for copy, family in copies for one in np.flatnonzero(families == family)
        ]
        pairs = [
            (s, t)
            for (first, s), (second, t) in permutations(drawn, 2)
            if families[s] != families[t] or (first == second and draw % 2)
        ]
        x, y = values[*np.transpose(pairs)], aurocs[*np.transpose(pairs)]
        r2s.append(linregress(x, y).rvalue ** 2)
    found = regress(values[None], aurocs[None], families, seed=4)
    tail = stats.norm.cdf(np.sqrt(7 / 6) * stats.t.ppf(0.025, 6))
    assert [found.r2_low, found.r2_high] == pytest.approx(np.quantile(r2s, [tail, 1 - tail]))


def test_the_interval_of_spearman_equals_a_naive_jackknife_of_families(monkeypatch):
    monkeypatch.setattr(regression, "MIN_BLOCK_DRAWS", 3)
    monkeypatch.setattr(regression, "BLOCK_SIZE", 1)
    values, aurocs = noisy_line(10)
    families = np.array([0, 0, 1, 1, 2, 2, 3, 4, 5, 6])

    def z_without(family):
        pairs = tuple(np.transpose(list(permutations(np.flatnonzero(families != family), 2))))
        rhos = [spearmanr(x[pairs], y[pairs])[0] for x, y in zip(values, aurocs, strict=True)]
        return np.arctanh(np.mean(rhos))

    pseudovalues = [7 * z_without(-1) - 6 * z_without(family) for family in range(7)]
    expected = np.tanh(stats.t.interval(0.95, 6, z_without(-1), stats.sem(pseudovalues)))
    found = regress(values, aurocs, families, seed=0)
    assert [found.spearman_low, found.spearman_high] == pytest.approx(expected)


def test_the_interval_of_spearman_covers_when_twins_are_alike():
    benchmark = runpy.run_path(Path(__file__).parents[2] / "benchmarks/r2_intervals.py")
    _, share, _ = benchmark["coverage"](12, 2, twin_sign=1, n_studies=300)
    # An interval that holds 95% of the time falls under this for one seed in a thousand.
    assert share >= stats.binom.ppf(0.001, 300, 0.95) / 300


@pytest.mark.parametrize("sign", [1, -1])
def test_a_perfect_order_or_nearly_so_has_an_interval_that_tells_its_sign(sign):
    values = np.arange(36.0).reshape(1, 6, 6)
    aurocs = 0.5 + sign * values / 100
    found = regress(values, aurocs, np.arange(6), seed=0)
    assert [found.spearman_low, found.spearman_high] == pytest.approx([sign, sign])
    aurocs[0, 0, [1, 2]] = aurocs[0, 0, [2, 1]]  # Without any of these domains, it is perfect.
    found = regress(values, aurocs, np.arange(6), seed=0)
    assert found.spearman_low < found.spearman < found.spearman_high
    assert np.sign(found.spearman_low) == np.sign(found.spearman_high) == sign


def test_no_interval_below_six_families():
    five = regress(*noisy_line(10), np.arange(10) // 2, seed=0)
    six = regress(*noisy_line(6), np.arange(6), seed=0)
    assert np.isnan([five.r2_low, five.spearman_low]).all()
    assert not np.isnan([six.r2_low, six.spearman_low]).any()


def test_held_out_error_leaves_out_the_family_on_both_sides():
    (values,), (aurocs,) = noisy_line(7, n_splits=1)
    families = np.array([0, 0, 1, 1, 2, 3, 4])
    errors = []
    for source, target in permutations(range(7), 2):
        others = np.flatnonzero(families != families[target])
        pairs = tuple(np.transpose(list(permutations(others, 2))))
        line = np.polyfit(values[pairs], aurocs[pairs], 1)
        predicted = np.clip(np.polyval(line, values[source, target]), 0, 1)
        curve = IsotonicRegression(out_of_bounds="clip").fit(values[pairs], aurocs[pairs])
        guesses = [predicted, aurocs[pairs].mean(), *curve.predict([values[source, target]])]
        errors.append(abs(guesses - aurocs[source, target]))
    found = regress(values[None], aurocs[None], families, seed=0)
    maes = [found.mae_held_out, found.mae_constant, found.mae_monotone]
    assert maes == pytest.approx(np.mean(errors, axis=0))


def test_undefined_pairs_are_left_out_and_counted():
    values, aurocs = noisy_line(6)
    kept = np.arange(6) != 2
    expected = r2_among(values, aurocs, kept)
    values[:, :, 2] = np.nan
    found = regress(values, aurocs, np.arange(6), seed=0)
    assert (found.n_pairs, found.r2) == (25, pytest.approx(expected))


@pytest.mark.parametrize("constant", [0.3, np.nan])
def test_a_constant_predictor_has_no_r2(constant):
    values, aurocs = noisy_line(6)
    found = regress(np.full_like(values, constant), aurocs, np.arange(6), seed=0)
    assert np.isnan([found.r2, found.spearman, found.slope, found.mae_held_out]).all()


def test_rounding_error_breaks_no_tie():
    values, aurocs = noisy_line(6)
    jitter = np.random.default_rng(0).normal(0, 1e-16, values.shape)
    exact, rounded = (regress(x, aurocs, np.arange(6), seed=0) for x in (values, values + jitter))
    assert rounded.spearman == exact.spearman
