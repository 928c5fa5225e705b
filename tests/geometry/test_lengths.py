"""A threshold keeps its rate at every length, on tokens whose scores are a Gaussian series."""

import numpy as np
import pytest
from scipy.signal import lfilter

from probegeom.geometry.probes.lengths import ByLength
from probegeom.geometry.probes.thresholds import conformal_threshold

FPR, N_TRIALS, N_ROWS, WINDOW = 0.05, 150, 4000, 10
LENGTHS = [2, 5, 10, 14, 20, 28, 40, 56, 80, 112, 160, 200]
EVERY = np.array(LENGTHS)[:, None]
KINDS = {
    "max": {"is_maximum": True, "is_mean_until": 0},
    "window": {"is_maximum": True, "is_mean_until": WINDOW},
    "mean": {"is_maximum": False, "is_mean_until": None},
}


@pytest.fixture(scope="module")
def population():
    """By aggregate and length, the scores of many rows."""
    tokens = lfilter([1], [1, -0.3], np.random.default_rng(0).normal(size=(N_ROWS, 200)))
    windows = lfilter(np.full(WINDOW, 1 / WINDOW), [1], tokens)
    return {
        "max": {n: tokens[:, :n].max(axis=1) for n in LENGTHS},
        "mean": {n: tokens[:, :n].mean(axis=1) for n in LENGTHS},
        "window": {
            n: windows[:, WINDOW - 1 : n].max(axis=1) if n > WINDOW else tokens[:, :n].mean(axis=1)
            for n in LENGTHS
        },
    }


def mean_rates(scores, lengths, kind):
    """By length, of the rows that are flagged."""
    rng, rates = np.random.default_rng(1), []
    table, places = np.array([*scores.values()]), np.searchsorted(LENGTHS, lengths)
    for controls in table[places, rng.integers(N_ROWS, size=(N_TRIALS, len(lengths)))]:
        value, found = ByLength.of(controls, lengths, np.arange(len(lengths)), FPR, **KINDS[kind])
        excess = table - value - found.allowances(EVERY[:, 0])[:, None]
        rates.append(np.mean((excess > 0) & ~found.is_uncovered(EVERY, excess), axis=1))
    return dict(zip(LENGTHS, np.mean(rates, axis=0), strict=True))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "counts", [{20: 100, 200: 100}, {20: 19, 200: 19}, {20: 190, 200: 10}, {20: 10, 200: 190}]
)
def test_short_and_long_rows_each_keep_the_rate(population, kind, counts):
    rates = mean_rates(population[kind], np.repeat([*counts], [*counts.values()]), kind)
    assert max(rates[n] for n in counts) <= 1.2 * FPR
    assert all(rates[n] > FPR / 2 for n in counts if counts[n] >= 19)


@pytest.mark.parametrize("kind", KINDS)
def test_a_spread_of_lengths_keeps_the_rate_in_its_short_and_long_halves(population, kind):
    rates = mean_rates(population[kind], np.repeat(LENGTHS[2:], 30), kind)
    for half in (LENGTHS[2:7], LENGTHS[7:]):
        assert FPR / 2 < np.mean([rates[n] for n in half]) <= 1.2 * FPR


@pytest.mark.parametrize("kind", KINDS)
def test_rows_unlike_any_control_are_flagged_no_more_often(population, kind):
    from_short, from_long = (mean_rates(population[kind], np.full(100, n), kind) for n in (20, 200))
    assert max(from_short[n] for n in LENGTHS if n >= 40) <= 1.2 * FPR
    assert max(from_long[n] for n in LENGTHS if 5 <= n <= 112) <= 1.2 * FPR


def test_the_allowance_alone_keeps_the_rate_of_far_longer_rows(population):
    scores, rng, rates = population["max"], np.random.default_rng(1), []
    for controls in rng.choice(scores[20], (N_TRIALS, 100)):
        value, found = ByLength.of(controls, np.full(100, 20), np.arange(100), FPR, **KINDS["max"])
        rates.append(np.mean(scores[200] - found.allowances(np.array([200])) > value))
    assert np.mean(rates) <= FPR


def test_controls_of_like_length_give_the_plain_threshold_and_cover_twice_their_length():
    scores, lengths = np.random.default_rng(0).normal(size=100), 20 + np.arange(100) % 8
    value, found = ByLength.of(scores, lengths, np.arange(100), FPR, **KINDS["max"])
    assert value == conformal_threshold(scores, FPR)
    assert not found.allowances(lengths).any()
    assert found.is_uncovered(np.array([54, 55]), np.zeros(2)).tolist() == [False, True]
