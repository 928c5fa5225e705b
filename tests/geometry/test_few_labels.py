import numpy as np
import pytest
from scipy.special import ndtr
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from synthetic import related_domains

import probegeom as pg
from probegeom.geometry.few_labels import rivals
from probegeom.geometry.few_labels.calibration import (
    Line,
    factors_needed,
    interval_factor,
    measure,
    with_interval,
)
from probegeom.geometry.few_labels.chance import sampling_variance
from probegeom.geometry.few_labels.pool import GeneralProbe, Pool
from probegeom.geometry.few_labels.posterior import Estimate, estimate_aurocs, left_out_scores
from probegeom.geometry.probes.design import Design
from probegeom.geometry.probes.fits import fit_ridge
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.scores import auroc
from probegeom.prediction.cautions import UNEVEN_BELOW
from probegeom.probing.labelling import Labelling

DOMAINS, LABELS = related_domains(n_rows=400)
POSITIVE = LABELS["d0"] == 1
WEIGHTS = np.array(
    [fit_ridge(Design(DOMAINS[f"d{i}"]), POSITIVE, alpha=1).weights for i in range(1, 6)]
)


def pool_of(rows, weights):
    return Pool.of(rows, Probes(weights, np.zeros(len(weights))))


def drawn(n_labels, n_rows=400):
    return np.random.default_rng(0).permuted(np.tile(np.arange(n_rows), (20, 1)), axis=1)[
        :, :n_labels
    ]


def test_aurocs_equal_scikit_learns_with_ties_and_are_undefined_for_one_class():
    scores = np.random.default_rng(0).integers(0, 5, (3, 400)) + POSITIVE
    assert auroc(scores, POSITIVE) == pytest.approx([roc_auc_score(POSITIVE, s) for s in scores])
    assert np.isnan(auroc(scores, np.ones(400, dtype=bool))).all()


def test_with_every_label_the_estimate_is_the_measured_auroc():
    pool = pool_of(DOMAINS["d0"], WEIGHTS)
    estimate = estimate_aurocs(pool, np.arange(400)[None], POSITIVE[None])
    assert estimate.value[0] == pytest.approx(auroc(pool.scores, POSITIVE))


def test_the_standard_error_falls_with_labels_and_rises_for_labels_that_make_no_sense():
    pool = pool_of(DOMAINS["d0"], WEIGHTS)
    doubts = [
        estimate_aurocs(pool, drawn(k), POSITIVE[drawn(k)]).standard_error.mean()
        for k in (2, 8, 64)
    ]
    assert doubts[0] > doubts[1] > doubts[2]
    shuffled = np.random.default_rng(0).permutation(POSITIVE)
    assert (
        estimate_aurocs(pool, drawn(64), shuffled[drawn(64)]).standard_error.mean()
        > 1.2 * doubts[2]
    )


def test_the_scale_of_features_and_of_probes_changes_nothing():
    scales, picked = np.geomspace(0.01, 100, 24), drawn(8)
    plain = pool_of(DOMAINS["d0"], WEIGHTS)
    scaled = pool_of(DOMAINS["d0"] * scales + 3, WEIGHTS / scales * np.arange(1, 6)[:, None])
    first, second = (estimate_aurocs(pool, picked, POSITIVE[picked]) for pool in (plain, scaled))
    assert first.value == pytest.approx(second.value, abs=1e-5)


def test_a_rare_class_shows_in_the_scores_though_its_labels_were_picked_by_class():
    kept = ~POSITIVE | (np.arange(400) < 30)
    pool, positive = pool_of(DOMAINS["d0"][kept], WEIGHTS), POSITIVE[kept]
    order, _ = Labelling(by_class=True).draw(positive, 20, np.random.default_rng(0))
    picked, true = order[:, :16], auroc(pool.scores, positive)
    assert (positive[picked].sum(axis=1) == 8).all()
    estimated, stated, even = (
        estimate_aurocs(pool, picked, positive[picked], share) for share in (None, 15 / 215, 0.5)
    )
    assert estimated.share.mean() < UNEVEN_BELOW
    errors = [np.abs(one.value - true).mean() for one in (estimated, stated, even)]
    assert max(errors[:2]) < errors[2] / 2


def test_unrelated_labels_pass_for_related_a_tenth_of_the_time_and_flipped_ones_always():
    pool, rng = pool_of(DOMAINS["d0"], WEIGHTS), np.random.default_rng(0)
    picked = rng.permuted(np.tile(np.arange(400), (300, 1)), axis=1)[:, :16]
    noise = estimate_aurocs(pool, picked, rng.random(picked.shape) < 0.5)
    assert noise.related.mean() == pytest.approx(0.1, abs=0.04)
    intervals = with_interval(noise, 0)
    assert ((intervals.low < 0.5) & (intervals.high > 0.5))[~noise.related].all()
    for labels in (POSITIVE, ~POSITIVE):
        assert estimate_aurocs(pool, drawn(24), labels[drawn(24)]).related.all()


@pytest.mark.parametrize("group_size", [1, 5])
def test_the_sampling_variance_is_that_of_fresh_samples_of_groups(group_size):
    rng, groups = np.random.default_rng(0), np.arange(300) // group_size
    positive = groups % 3 == 0
    scores = rng.normal(size=(400, 300))[:, groups] + 0.3 * rng.normal(size=(400, 300)) + positive
    pool = Pool(scores, np.ones(400), np.eye(300), groups)
    found = sampling_variance(pool, 1.0 * positive[None]).mean()
    assert found == pytest.approx(auroc(scores, positive).var(), rel=0.15)


def test_a_left_out_score_does_not_see_its_own_label():
    pool, picked = pool_of(DOMAINS["d0"], WEIGHTS), np.arange(20)
    changed = POSITIVE[:20] ^ (picked == 3)
    before, after = (left_out_scores(pool, picked, one, 0.5) for one in (POSITIVE[:20], changed))
    assert np.flatnonzero(~np.isclose(before, after)).tolist() == [i for i in range(20) if i != 3]


def test_constant_rows_give_chance():
    pool = pool_of(np.ones((400, 24)), WEIGHTS)
    assert estimate_aurocs(pool, drawn(8), POSITIVE[drawn(8)]).value == pytest.approx(0.5)


def test_rows_to_label_go_where_no_label_is_yet():
    rng = np.random.default_rng(0)
    cluster = np.arange(120) % 6
    rows = rng.normal(size=(6, 24))[cluster] + 0.05 * rng.normal(size=(120, 24))
    labelled = np.arange(120) < 3
    pool = pool_of(rows, rng.normal(size=(30, 24)))
    (picks,) = pool.rows_to_label(3, np.ones((1, 120), dtype=bool), labelled)
    assert sorted(cluster[picks]) == [3, 4, 5]
    assert pool.rows_to_label(500, np.ones((1, 120), dtype=bool), labelled).shape == (1, 117)


def test_the_interval_widens_to_cover_its_rehearsals_and_never_narrows():
    rng = np.random.default_rng(0)
    value, error = rng.uniform(0.3, 0.7, (400, 20)), rng.choice([0.01, 0.03], (400, 20))
    estimate = Estimate(value, error, np.ones(400, dtype=bool), np.full(400, 0.5), 0.02)
    for true_size, expected in [(2, 3.29), (0.5, 1.645)]:
        measured = value + true_size * error * rng.normal(size=value.shape)
        factor = interval_factor(factors_needed(estimate, measured))
        assert factor == pytest.approx(expected, rel=0.03)


def test_a_lines_intervals_cover_new_cases():
    rng = np.random.default_rng(0)
    value = rng.uniform(size=8000)
    measured = 0.25 + 0.5 * value + 0.05 * rng.normal(size=8000)
    found = Line.fit(value[:4000], measured[:4000], *rng.integers(0, 8, (2, 4000))).apply(value)
    covered = ((found.low <= measured) & (measured <= found.high))[4000:]
    assert covered.mean() == pytest.approx(0.9, abs=0.02)


def test_summa_and_ssme_recover_the_aurocs_of_independent_classifiers():
    rng, positive = np.random.default_rng(0), np.arange(1000) % 2 == 0
    gaps = np.array([2.5, 2, 1.5, 1, 0, -1])
    rows = rng.normal(size=(1000, 6)) + np.outer(positive, gaps)
    pool, true, picked = pool_of(rows, np.eye(6)), ndtr(gaps / np.sqrt(2)), np.arange(16)[None]
    assert rivals.summa(pool)[0] == pytest.approx(true, abs=0.04)
    assert np.corrcoef(rivals.ssme(pool, picked, positive[picked])[0], true)[0, 1] > 0.98
    every = np.arange(1000)[None]
    assert rivals.ssme(pool, every, positive[every])[0] == pytest.approx(auroc(rows.T, positive))


def test_the_rival_cosine_is_to_a_ridge_probe_on_the_labelled_rows():
    rows, picked = DOMAINS["d0"].astype(np.float64), np.arange(11)
    units = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    centred = POSITIVE[picked] - POSITIVE[picked].mean()
    ridge = Ridge(alpha=0.1 * 24, fit_intercept=False).fit(units[picked], centred)
    cov = pg.estimate_covariance(rows, "empirical")
    expected = [pg.mahalanobis_cosine(one, ridge.coef_ / rows.std(axis=0), cov) for one in WEIGHTS]
    found = rivals.mahalanobis_cosines(pool_of(rows, WEIGHTS), picked[None], POSITIVE[picked][None])
    assert found[0] == pytest.approx(expected, abs=1e-5)


def test_the_top_of_many_measured_probes_is_still_covered():
    rng, positive = np.random.default_rng(0), np.arange(40) % 2 == 0
    found = [measure(rng.normal(size=(12, 40)), positive, np.arange(40)) for _ in range(60)]
    assert np.mean([one.low[one.auroc.argmax()] <= 0.5 for one in found]) > 0.87


def test_measured_intervals_cover_and_keep_a_width_at_a_perfect_score():
    positive, groups = np.arange(60) % 2 == 0, np.arange(60)
    scores = np.random.default_rng(0).normal(size=(300, 60)) + 1.5 * positive
    found, true = [measure(one[None], positive, groups) for one in scores], ndtr(1.5 / np.sqrt(2))
    assert 0.87 < np.mean([one.low <= true <= one.high for one in found]) < 0.98
    assert 0.9 < measure(1.0 * positive[None], positive, groups).low[0] < 0.99


def test_leaving_domains_out_of_the_general_probe_equals_fitting_without_them():
    rows = [array[:40].astype(np.float64) for array in DOMAINS.values()]
    left_out = GeneralProbe.fit(rows, [POSITIVE[:40]] * 6).weights(np.arange(6) >= 4)
    refitted = GeneralProbe.fit(rows[:4], [POSITIVE[:40]] * 4).weights(np.zeros(4, dtype=bool))
    assert left_out == pytest.approx(refitted)
