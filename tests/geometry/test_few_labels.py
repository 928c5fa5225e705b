import numpy as np
import pytest
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score
from synthetic import related_domains

from probegeom.geometry.few_labels.calibration import Calibration, measure
from probegeom.geometry.few_labels.pool import GeneralProbe, Pool
from probegeom.geometry.few_labels.posterior import Estimate, estimate_aurocs, left_out_scores
from probegeom.geometry.probes.fits import fit_ridge
from probegeom.geometry.probes.scores import auroc

DOMAINS, LABELS = related_domains(n_rows=400)
POSITIVE = LABELS["d0"] == 1
WEIGHTS = np.array([fit_ridge(DOMAINS[f"d{i}"], POSITIVE, alpha=1).weights for i in range(1, 6)])


def drawn(n_labels, n_rows=400):
    return np.random.default_rng(0).permuted(np.tile(np.arange(n_rows), (20, 1)), axis=1)[
        :, :n_labels
    ]


def test_aurocs_equal_scikit_learns_with_ties_and_are_undefined_for_one_class():
    scores = np.random.default_rng(0).integers(0, 5, (3, 400)) + POSITIVE
    assert auroc(scores, POSITIVE) == pytest.approx([roc_auc_score(POSITIVE, s) for s in scores])
    assert np.isnan(auroc(scores, np.ones(400, dtype=bool))).all()


def test_with_every_label_the_estimate_is_the_measured_auroc():
    pool = Pool.of(DOMAINS["d0"], WEIGHTS)
    estimate = estimate_aurocs(pool, np.arange(400)[None], POSITIVE[None])
    assert estimate.value[0] == pytest.approx(auroc(pool.scores, POSITIVE))


def test_doubt_falls_with_labels_and_rises_for_labels_that_make_no_sense():
    pool = Pool.of(DOMAINS["d0"], WEIGHTS)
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
    plain = Pool.of(DOMAINS["d0"], WEIGHTS)
    scaled = Pool.of(DOMAINS["d0"] * scales + 3, WEIGHTS / scales * np.arange(1, 6)[:, None])
    first, second = (estimate_aurocs(pool, picked, POSITIVE[picked]) for pool in (plain, scaled))
    assert first.value == pytest.approx(second.value, abs=1e-5)


def test_a_rare_class_is_not_taken_for_half_of_the_rows():
    kept = ~POSITIVE | (np.arange(400) < 50)
    pool, positive = Pool.of(DOMAINS["d0"][kept], WEIGHTS), POSITIVE[kept]
    picked = drawn(64, kept.sum())
    best = estimate_aurocs(pool, picked, positive[picked]).value[:, 0].mean()
    # A ninth of the rows are positive. Were half called so, with the rest drawn from the
    # negatives at random, the best probe would score this.
    diluted = auroc(pool.scores, positive | (np.cumsum(~positive) % 16 < 7))[0]
    assert best - diluted > auroc(pool.scores, positive)[0] - best > 0


def test_a_left_out_score_does_not_see_its_own_label():
    pool, picked = Pool.of(DOMAINS["d0"], WEIGHTS), np.arange(20)
    changed = POSITIVE[:20] ^ (picked == 3)
    before, after = (left_out_scores(pool, picked, labels) for labels in (POSITIVE[:20], changed))
    assert np.flatnonzero(~np.isclose(before, after)).tolist() == [i for i in range(20) if i != 3]


def test_constant_rows_give_chance():
    pool = Pool.of(np.ones((400, 24)), WEIGHTS)
    assert estimate_aurocs(pool, drawn(8), POSITIVE[drawn(8)]).value == pytest.approx(0.5)


def test_rows_to_label_go_where_no_label_is_yet():
    rng = np.random.default_rng(0)
    cluster = np.arange(120) % 6
    rows = rng.normal(size=(6, 24))[cluster] + 0.05 * rng.normal(size=(120, 24))
    labelled = np.arange(120) < 3
    pool = Pool.of(rows, rng.normal(size=(30, 24)))
    (picks,) = pool.rows_to_label(3, np.ones((1, 120), dtype=bool), labelled)
    assert sorted(cluster[picks]) == [3, 4, 5]
    assert pool.rows_to_label(500, np.ones((1, 120), dtype=bool), labelled).shape == (1, 117)


def test_calibrated_intervals_cover_new_cases_whatever_their_doubt():
    rng = np.random.default_rng(0)
    value, standard_error = rng.uniform(size=8000), rng.choice([0.03, 0.15], 8000)
    measured = 0.25 + 0.5 * value + standard_error * rng.normal(size=8000) / 2
    families = rng.integers(0, 8, (2, 4000))
    fitted = Calibration.fit(
        Estimate(value[:4000], standard_error[:4000]), measured[:4000], *families
    )
    predicted = fitted.apply(Estimate(value, standard_error))
    covered = ((predicted.low <= measured) & (measured <= predicted.high))[4000:]
    for level in (0.03, 0.15):
        assert covered[standard_error[4000:] == level].mean() == pytest.approx(0.9, abs=0.03)


def test_measured_intervals_cover_and_keep_a_width_at_a_perfect_score():
    positive, groups = np.arange(60) % 2 == 0, np.arange(60)
    scores = np.random.default_rng(0).normal(size=(300, 60)) + 1.5 * positive
    found, true = measure(scores, positive, groups), ndtr(1.5 / np.sqrt(2))
    assert 0.87 < ((found.low <= true) & (true <= found.high)).mean() < 0.98
    assert 0.9 < measure(1.0 * positive[None], positive, groups).low[0] < 0.99


def test_leaving_domains_out_of_the_general_probe_equals_fitting_without_them():
    rows = [array[:40].astype(np.float64) for array in DOMAINS.values()]
    left_out = GeneralProbe.fit(rows, [POSITIVE[:40]] * 6).weights(np.arange(6) >= 4)
    refitted = GeneralProbe.fit(rows[:4], [POSITIVE[:40]] * 4).weights(np.zeros(4, dtype=bool))
    assert left_out == pytest.approx(refitted)
