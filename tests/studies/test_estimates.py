"""No figure of a study flatters, and none is bent by a few rows or a dead feature."""

from typing import get_args

import dependent
import numpy as np
import pytest
from scipy.stats import binom, norm
from synthetic import related_domains

import probegeom as pg
from probegeom.data.groups import grouped
from probegeom.geometry.covariance.estimators import Estimator
from probegeom.probing.evaluation import Sources, Target, evaluate
from probegeom.probing.fitting import fit_splits
from probegeom.probing.protocol import Protocol
from probegeom.probing.settings import MeanDifference, Ridge

DOMAINS, LABELS = related_domains(n_rows=400)
RIDGE = Ridge(kind="ridge")
PROBES = ["logistic", "ridge", "lda", "mean_difference"]


def evaluated(domain, layers, probe=RIDGE, n_splits=1):
    protocol = Protocol.of("held_out", n_splits, 0)
    labels = protocol.apply(domain.rows)
    sources = Sources.of([[fit_splits(rows, labels, probe, protocol) for rows in layers]], {})
    targets = {"d": Target(labels, layers.__getitem__, None)}
    return evaluate(targets, sources, list(range(len(layers))), seed=0)


def coin_study(kind, seed, search):
    rng = np.random.default_rng(seed)
    if kind == "jittered":
        rows, labels = dependent.jittered(rng)
        (domain,) = grouped([dependent.array_domain(labels)], search, lambda _: rows)
    else:
        (domain,) = grouped([dependent.as_domain(getattr(dependent, kind)(rng))], search)
        rows = dependent.read_words(domain.rows)
    found = evaluated(domain, [rows])
    return found.auroc.item(), not found.auroc_low.item() <= 0.5 <= found.auroc_high.item()


@pytest.mark.parametrize("kind", ["replies", "near_copies", "transcripts", "jittered"])
def test_a_coins_labels_are_at_chance_however_the_rows_depend(kind):
    aurocs, excluded = np.transpose([coin_study(kind, seed, None) for seed in range(60)])
    assert abs(aurocs.mean() - 0.5) < 3 * aurocs.std() / np.sqrt(60)
    assert excluded.sum() <= binom.ppf(0.995, 60, 0.05)
    assert coin_study(kind, 0, False)[0] > 0.75


def test_the_library_finds_the_same_groups_and_says_so(caplog):
    rows, labels = dependent.jittered(np.random.default_rng(0), n_sets=100, width=200)
    found = pg.analyse_transfer({"d": rows}, {"d": labels}, covariance="oas")
    assert found["in_domain_auroc"][0] == pytest.approx(0.5, abs=0.15)
    assert "500 rows count as 100 groups" in found.attrs["joined"]["d"]
    assert "500 rows count as 100 groups" in caplog.text
    leaky = pg.analyse_transfer({"d": rows}, {"d": labels}, covariance="oas", find_groups=False)
    assert leaky["in_domain_auroc"][0] > 0.85


def test_the_last_bits_of_the_activations_do_not_move_the_splits():
    nudged = {name: np.nextafter(rows, np.float32(0)) for name, rows in DOMAINS.items()}
    first, second = (
        pg.analyse_transfer(one, LABELS, covariance="oas", table="pairs")["auroc"]
        for one in (DOMAINS, nudged)
    )
    # At most one pair of 100 × 100 rows is so nearly tied that it changes places.
    assert np.abs(first - second).max() < 2e-4


def test_choosing_among_layers_of_noise_finds_nothing(monkeypatch):
    monkeypatch.setattr("probegeom.geometry.probes.scores.N_DRAWS", 2)
    domain, probe = (
        dependent.array_domain(np.arange(80) % 2),
        MeanDifference(kind="mean_difference"),
    )
    found = []
    for seed in range(40):
        layers = list(np.random.default_rng(seed).normal(size=(16, 80, 8)))
        one = evaluated(domain, layers, probe, n_splits=3)
        found.append(one.auroc[one.headline].mean())
    assert abs(np.mean(found) - 0.5) < 3 * np.std(found) / np.sqrt(40)


def test_a_rate_at_one_percent_is_not_flattered_and_needs_99_negatives():
    def recall(n_rows, seed):
        labels = np.arange(n_rows) % 2
        rows = np.random.default_rng(seed).normal(size=(n_rows, 1)) + 2 * labels[:, None]
        return evaluated(dependent.array_domain(labels), [rows]).tpr_at_1pct_fpr.item()

    assert np.isnan(recall(300, 0))
    found = [recall(500, seed) for seed in range(60)]
    true = norm.sf(norm.isf(0.01) - 2)
    assert 0.75 * true < np.mean(found) < true + 2 * np.std(found) / np.sqrt(60)


@pytest.mark.parametrize("probe", PROBES)
def test_two_huge_rows_bend_nothing_under_any_estimator(probe):
    spoilt = {name: rows.copy() for name, rows in DOMAINS.items()}
    for rows in spoilt.values():
        rows[[7, 20]] *= 100
    clean, found = (pg.analyse_transfer(one, LABELS, probe=probe) for one in (DOMAINS, spoilt))
    assert set(found["covariance"]) >= set(get_args(Estimator))
    # Two of 400 rows are still scored, and may land anywhere.
    for column in ("r2", "in_domain_auroc", "transfer_auroc"):
        assert found[column].to_numpy() == pytest.approx(clean[column], abs=0.015)


@pytest.mark.parametrize("probe", PROBES)
def test_a_fit_is_that_of_the_other_rows(probe):
    rows, labels = DOMAINS["d0"].copy(), LABELS["d0"]
    rows[:2] *= 100
    fitted, expected = pg.fit_probe(rows, labels, probe), pg.fit_probe(rows[2:], labels[2:], probe)
    assert fitted.weights == pytest.approx(expected.weights)
    dense = pg.estimate_covariance(rows, "empirical").to_dense()
    assert dense == pytest.approx(np.cov(rows[2:].T, bias=True))


def test_a_rare_class_that_lies_far_off_is_not_huge():
    labels = np.arange(200) < 10
    rows = np.random.default_rng(0).normal(size=(200, 8)) + 100 * labels[:, None]
    assert pg.fit_probe(rows, labels, "mean_difference").weights == pytest.approx(100, abs=1.5)


@pytest.mark.parametrize("probe", ["logistic", "ridge", {"kind": "lda", "estimator": "diagonal"}])
@pytest.mark.parametrize(
    "dead", [1 + 2**-7 * (np.arange(400) % 50 == 0), 5 + 1e-6 * np.sin(np.arange(400))]
)
def test_a_dead_feature_gets_no_weight(probe, dead):
    rows, labels = DOMAINS["d0"], LABELS["d0"]
    weights = pg.fit_probe(np.column_stack([rows, dead]), labels, probe).weights
    assert weights == pytest.approx([*pg.fit_probe(rows, labels, probe).weights, 0], rel=1e-5)


def test_dead_features_get_no_weight_where_they_are_most():
    steps = np.random.default_rng(0).integers(2, size=(400, 40))
    weights = pg.fit_probe(np.hstack([DOMAINS["d0"], 1 + 2**-23 * steps]), LABELS["d0"]).weights
    assert weights[:24].all()
    assert not weights[24:].any()


def test_r2_without_weak_targets_needs_three_and_counts_its_own_pairs():
    def with_weak(count):
        noise = np.random.default_rng(0).normal(size=(count, 400, 24))
        domains = DOMAINS | dict(zip(DOMAINS, noise, strict=False))
        return pg.analyse_transfer(domains, LABELS, covariance="oas").iloc[0]

    assert with_weak(2)[["n_pairs", "n_pairs_without_weak"]].tolist() == [30, 20]
    assert np.isnan(with_weak(5)["r2_without_weak"])
