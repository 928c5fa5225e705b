import numpy as np
import pandas as pd
import pytest
from synthetic import related_domains

import probegeom as pg
from probegeom.data.domain import in_fit_half

DOMAINS, LABELS = related_domains()
GROUPS = dict.fromkeys(DOMAINS, np.arange(120) // 2)


def r2_of(summary):
    return summary[summary["scope"] != "within"].set_index("predictor")["r2"]


@pytest.mark.parametrize("probe", ["logistic", "lda", "ridge"])
def test_mcs_predicts_transfer_and_the_cosine_does_worse(probe):
    r2 = r2_of(pg.analyse_transfer(DOMAINS, LABELS, probe=probe, covariance="empirical"))
    assert r2["mahalanobis"] > 0.9
    assert 1 - r2["cosine"] > 2 * (1 - r2["mahalanobis"])


def test_evaluation_rows_change_no_probe_covariance_or_layer():
    held = ~np.array(in_fit_half(list(map(str, GROUPS["d0"])), seed=0, split=0))
    rng = np.random.default_rng(0)
    noise = {name: rng.normal(size=rows.shape) for name, rows in DOMAINS.items()}

    def pairs(mix):
        # With the mix on, layer 1 is noise on the test rows and layer 2 is the good one.
        layers = {
            name: {
                1: np.where(mix[:, None], noise[name], rows),
                2: np.where(mix[:, None], rows, noise[name]),
            }
            for name, rows in DOMAINS.items()
        }
        labels = {name: np.where(mix, 1 - own, own) for name, own in LABELS.items()}
        probe = {"C": [0.01, 1]}
        return pg.analyse_transfer(
            layers, labels, groups=GROUPS, splits=1, probe=probe, table="pairs"
        )

    before, after = pairs(np.zeros(120, dtype=bool)), pairs(held)
    pd.testing.assert_frame_equal(before[["value", "headline"]], after[["value", "headline"]])
    assert (before["auroc"] - after["auroc"]).abs().mean() > 0.1
    assert not np.allclose(before["value"], pairs(~held)["value"])


def test_shuffled_labels_are_at_chance_held_out_and_not_in_sample():
    wide, _ = related_domains(n_features=200)
    rng = np.random.default_rng(0)
    shuffled = {name: rng.permutation(own) for name, own in LABELS.items()}
    held_out, in_sample = (
        pg.analyse_transfer(wide, shuffled, covariance="oas", protocol=protocol).iloc[0]
        for protocol in ("held_out", "in_sample")
    )
    assert held_out["in_domain_auroc"] == pytest.approx(0.5, abs=0.07)
    assert in_sample["in_domain_auroc"] > 0.9


def test_a_constant_layer_is_undefined_and_not_the_headline():
    layers = {name: {0: np.ones_like(rows), 4: rows} for name, rows in DOMAINS.items()}
    summary = pg.analyse_transfer(layers, LABELS, groups=GROUPS).set_index("layer")
    assert summary.loc[0, "r2"].isna().all()
    assert summary.loc[4, "r2"].notna().all()
    assert summary.loc[4, "headline"].all()


def test_twins_and_weak_targets_can_be_left_out():
    labels = LABELS | {"d3": np.random.default_rng(0).permutation(LABELS["d3"])}
    options = {"families": {"d5": "d0"}, "covariance": "oas", "splits": 1}
    row = pg.analyse_transfer(DOMAINS, labels, **options).iloc[0]
    pairs = pg.analyse_transfer(DOMAINS, labels, **options, table="pairs").head(30)
    twins = (pairs["source"] == "d5") | (pairs["target"] == "d5")
    for column, kept in [
        ("r2_without_twins", ~twins),
        ("r2_without_weak", pairs["target"] != "d3"),
    ]:
        assert row[column] == pytest.approx(pairs[kept].value.corr(pairs[kept].auroc) ** 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": {"d0": LABELS["d0"]}}, "Domain 'd1': Expected 120 labels"),
        ({"groups": {"d9": []}}, "groups names 'd9'"),
        (
            {"activations": DOMAINS | {"d1": np.ones((120, 3))}},
            "same layers and number of features",
        ),
        ({"probe": {"kind": "lda", "C": 1}}, "Unknown setting 'probe.C'"),
        ({"probe": "svm"}, "'logistic', 'ridge', 'lda', 'mean_difference'"),
    ],
)
def test_bad_input_is_explained(changes, message):
    with pytest.raises(pg.InputError, match=message):
        pg.analyse_transfer(**{"activations": DOMAINS, "labels": LABELS} | changes)
