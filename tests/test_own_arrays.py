"""Activations and probes made elsewhere, through the command."""

import numpy as np
import pandas as pd
import pytest
from running import probegeom
from synthetic import related_domains, save_domains

import probegeom as pg
from probegeom.pipeline.study import plan_study
from probegeom.studies import find_study

AWKWARD = "=1+1 <b>$x$ & 'y'"


def test_a_study_of_arrays_equals_the_library_and_takes_further_sources(tmp_path):
    domains, labels = save_domains(tmp_path / "my arrays", n_domains=3)
    mine = pg.fit_probe(domains["d0"], labels["d0"])
    (tmp_path / "probes").mkdir()
    np.save(tmp_path / "probes" / f"{AWKWARD}.npy", -mine.weights)
    np.savez(tmp_path / "probes" / "d0.npz", coef=mine.weights[None], intercept=[mine.bias])
    probegeom(
        tmp_path,
        "run",
        "data.path=my arrays",
        "study.probes=probes",
        f'name="{AWKWARD}"',
        "tracking.enabled=false",
    )

    pairs = pd.read_csv(tmp_path / "results/latest/pairs.csv")
    expected = pg.analyse_transfer({k: {5: v} for k, v in domains.items()}, labels, table="pairs")
    own = pairs[pairs["source"].isin(domains)].reset_index()
    pd.testing.assert_frame_equal(own[expected.columns], expected, check_dtype=False)
    given, flipped = (pairs[pairs["source"] == name] for name in ("given: d0", f"'{AWKWARD}"))
    assert given["auroc"].to_numpy() == pytest.approx(1 - flipped["auroc"].to_numpy())
    assert given.query("target == 'd0'")["accuracy"].min() > 0.9
    assert flipped["accuracy"].isna().all()
    assert set(pd.read_csv(tmp_path / "results/latest/summary.csv")["n_pairs"]) == {6 + 2 * 3}
    assert "<b>" not in (tmp_path / "results/latest/report.html").read_text()
    assert "model:" not in (tmp_path / "results/latest/configs/000-base.yaml").read_text()
    saved = pg.load_probes(tmp_path / "results/latest")["d0"].layers[5]
    assert saved.score(domains["d1"]) == pytest.approx(mine.score(domains["d1"]))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("layers=6", r"lacks layer 6. Set layers= among \[5\]"),
        ("pooling=mean", "'pooling' has no effect"),
        ("study.probes=short.npy", "has 3 weights, and the activations have 24"),
        ("study.probes=other.npz", "no probe for layer 5"),
        ("study.probes=nothing", "names no npz"),
    ],
)
def test_a_mismatch_is_refused_while_planning(override, message, in_empty_folder):
    save_domains(in_empty_folder / "arrays", n_domains=3)
    np.save("short.npy", np.ones(3))
    np.savez("other.npz", layer_4=np.ones(24))
    with pytest.raises(pg.InputError, match=message):
        plan_study(["data.path=arrays", override], find_study)


def test_renumbered_layers_are_not_served_from_the_cache(tmp_path):
    domains, labels = related_domains(n_domains=3)
    groups = dict.fromkeys(domains, np.arange(120))
    noise = np.random.default_rng(0).normal(size=(3, *domains["d0"].shape))

    def auroc_at_layer_1(noise_layer, signal_layer):
        for (name, rows), other in zip(domains.items(), noise, strict=True):
            layers = {f"layer_{noise_layer}": other, f"layer_{signal_layer}": rows}
            np.savez(tmp_path / f"{name}.npz", **layers, labels=labels[name], groups=groups[name])
        settings = ["layers=1", "splits=1", "covariance=oas", "tracking.enabled=false"]
        probegeom(tmp_path, "run", "data.path=*.npz", *settings, draw=False)
        return pd.read_csv(tmp_path / "results/latest/summary.csv")["in_domain_auroc"][0]

    assert auroc_at_layer_1(1, 2) < 0.65
    expected = pg.analyse_transfer(domains, labels, groups=groups, covariance="oas", splits=1)[
        "in_domain_auroc"
    ][0]
    assert auroc_at_layer_1(0, 1) == pytest.approx(expected)
    assert expected > 0.9
