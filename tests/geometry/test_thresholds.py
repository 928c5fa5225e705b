import numpy as np
import pytest
from scipy.stats import binomtest, norm

from probegeom.geometry.probes.scores import group_resampling_blocks, group_resampling_weights
from probegeom.geometry.probes.thresholds import (
    Neighbourhood,
    conformal_threshold,
    controls_needed,
    rate_interval,
    realised_fpr_range,
)


@pytest.mark.parametrize(("n_controls", "fpr"), [(19, 0.05), (50, 0.05), (99, 0.01), (500, 0.1)])
def test_the_rate_is_at_or_just_under_that_asked_for_and_its_range_holds(n_controls, fpr):
    controls = np.random.default_rng(0).normal(size=(10_000, n_controls))
    rates = norm.sf([conformal_threshold(one, fpr) for one in controls])
    noise = 3 * rates.std() / 100
    assert fpr - 1 / (n_controls + 1) - noise < rates.mean() < fpr + noise
    low, high = realised_fpr_range(n_controls, fpr, 0.9)
    assert np.mean((low <= rates) & (rates <= high)) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(("fpr", "needed"), [(0.05, 19), (0.01, 99), (0.03, 33), (1e-5, 99_999)])
def test_the_fewest_controls_give_their_maximum_and_fewer_give_nothing(fpr, needed):
    assert controls_needed(fpr) == needed
    assert conformal_threshold(np.arange(needed), fpr) == needed - 1
    assert np.isnan(conformal_threshold(np.arange(needed - 1), fpr))


@pytest.mark.parametrize("noise", [0, 0.1, 1, 10])
def test_controls_count_by_their_groups(noise):
    rng, rates = np.random.default_rng(0), []
    for _ in range(2000):
        groups = np.arange(20).repeat(rng.integers(1, 10, size=20))
        controls = rng.normal(size=20)[groups] + noise * rng.normal(size=len(groups))
        rates.append(norm.sf(conformal_threshold(controls, 0.05, groups) / np.hypot(1, noise)))
    assert np.mean(rates) < 0.05 + 3 * np.std(rates) / np.sqrt(2000)
    assert np.isnan(conformal_threshold(np.arange(180), 0.05, np.arange(180) // 10))


@pytest.mark.parametrize("count", [0, 3, 40])
def test_a_rates_interval_is_clopper_and_pearsons_and_copies_do_not_narrow_it(count):
    flagged, groups = np.arange(40) < count, np.arange(40)
    exact = tuple(binomtest(count, 40).proportion_ci(0.9))
    assert rate_interval(flagged, groups, 0.9) == pytest.approx(exact)
    assert rate_interval(flagged.repeat(5), groups.repeat(5), 0.9) == pytest.approx(exact)


@pytest.mark.parametrize("n_controls", [30, 300])
def test_few_rows_like_the_controls_are_far_and_shifted_ones_all_are(n_controls):
    rng, shares = np.random.default_rng(0), []
    for _ in range(100):
        rows = rng.normal(size=(n_controls + 100, 50)) * np.geomspace(1, 30, 50)
        near = Neighbourhood.of(rows[:n_controls])
        shares.append(near.is_far(rows[n_controls:]).mean())
    assert 0.02 < np.mean(shares) < 0.06
    assert near.is_far(rows + 3 * rows.std(axis=0)).all()


def test_a_bootstrap_in_blocks_has_the_same_draws():
    groups = np.arange(3000) // 2
    blocks = list(group_resampling_blocks(groups, seed=1))
    assert len(blocks) > 1
    np.testing.assert_array_equal(np.hstack(blocks), group_resampling_weights(groups, seed=1))
