"""The erasure study through the command, on domains with planted directions."""

import html
import shlex

import numpy as np
import pandas as pd
import pytest
from running import planned_jobs, probegeom
from safetensors.numpy import load_file
from scipy.special import ndtr
from synthetic import save_layered_domains

import probegeom as pg
from probegeom.data.domain import Row
from probegeom.pipeline.study import plan_study
from probegeom.probing.protocol import Protocol
from probegeom.studies import find_study
from probegeom.studies.erasure.damage import Parts

NAMES, N_ROWS, WIDTH = "abcd", 1600, 24
SHARED, PRIVATE = 1.5, 2.0
STUDY = ["study=erasure", "data.path=arrays", "splits=2", "study.general=1"]
STUDY += ["covariance.methods=[empirical,ledoit_wolf]", "probe.C=1", "tracking.enabled=false"]
# The first is shared, and each of the next belongs to one domain.
PLANTED = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each private direction is noisy in the other domains, so that only the shared one serves all.
    Offsets tell the domains apart."""
    folder, rng = tmp_path_factory.mktemp("erasure"), np.random.default_rng(1)
    (folder / "arrays").mkdir()
    labels = np.arange(N_ROWS) % 2
    for index, name in enumerate(NAMES, start=1):
        rows = rng.normal(size=(N_ROWS, WIDTH))
        rows[:, [other for other in range(1, 5) if other != index]] *= 3
        rows[:, [0, index]] += np.outer(labels, [SHARED, PRIVATE])
        rows += 5 * rng.normal(size=WIDTH)
        np.savez(folder / "arrays" / f"{name}.npz", layer_5=rows @ PLANTED, labels=labels)
    probegeom(folder, "run", *STUDY)
    return folder


@pytest.fixture(scope="module")
def study(folder):
    return (folder / "results/latest").resolve()


def test_inlp_recovers_the_shared_direction_and_each_private_one(study):
    saved = pg.load_probes(study)
    assert saved["general 1"].layers[5].weights @ PLANTED[0] > 0.95
    for index, name in enumerate(NAMES, start=1):
        assert saved[f"{name} specific 1"].layers[5].weights @ PLANTED[index] > 0.9

    scores = pd.read_csv(study / "directions.csv").query("rank == 1")
    general = scores.query("direction == 'general'")
    for column in ("auroc", "new_family_auroc"):
        assert general[column].mean() == pytest.approx(ndtr(SHARED / np.sqrt(2)), abs=0.04)
    specific = scores.query("direction == 'specific'").groupby("relation")["auroc"].mean()
    assert specific["own"] == pytest.approx(ndtr(PRIVATE / np.sqrt(2)), abs=0.04)
    assert specific["other"] == pytest.approx(0.5, abs=0.05)


def standard_error(auroc):
    """On a split's test rows (Hanley and McNeil, 1982). The splits share rows, so their mean
    is taken to be no surer."""
    n = N_ROWS / 4
    covariances = auroc / (2 - auroc) + 2 * auroc**2 / (1 + auroc) - 2 * auroc**2
    return np.sqrt(auroc * (1 - auroc) + (n - 1) * covariances) / n


def refitted_auroc(separation):
    """Of a linear discriminant whose means and covariance come from a quarter of the rows (Raudys,
    1972). A logistic probe does a little worse."""
    n = N_ROWS / 4
    return ndtr(separation / np.sqrt(2 * (1 + 4 * WIDTH / n / separation**2) * n / (n - WIDTH)))


def within_error_of(auroc):
    """Four standard errors, which one split in 15,000 exceeds."""
    return pytest.approx(auroc, abs=4 * standard_error(auroc))


def test_erasure_takes_a_domain_to_chance_and_the_others_where_theory_says(study):
    summary = pd.read_csv(study / "summary.csv")
    assert summary[["erased", "target"]].agg("".join, axis=1).tolist() == [
        erased + target for erased in NAMES for target in NAMES
    ]
    own, other = summary.query("erased == target"), summary.query("erased != target")
    separation = np.hypot(SHARED, PRIVATE)
    assert own["auroc"].to_numpy() == within_error_of(refitted_auroc(separation))
    assert own["shuffled_auroc"].mean() == pytest.approx(own["auroc"].mean(), abs=0.05)
    assert own["frozen_auroc"].to_numpy() == within_error_of(0.5)
    # The eraser leaves the error of its class means, from half of the rows, for a probe to find.
    leak = np.sqrt(4 * WIDTH / (N_ROWS / 2))
    assert own["refit_auroc"].to_numpy() == within_error_of(refitted_auroc(leak))
    # A refitted probe loses the share cos² of its squared separation, under the target's Σ⁻¹.
    share = SHARED**4 / separation**2 / (SHARED**2 + PRIVATE**2 / 9)
    left = refitted_auroc(separation * np.sqrt(1 - share))
    # A loss is a difference on the same rows, and so is surer than the AUROC that is left.
    error = standard_error(left) / np.sqrt(len(NAMES))
    assert other["loss"].mean() == pytest.approx(refitted_auroc(separation) - left, abs=4 * error)
    assert (summary["loss_low"] < summary["loss"]).all()
    assert (summary["loss"] < summary["loss_high"]).all()


def test_the_leak_falls_with_rows_and_ends_at_the_summarys_figure(study):
    leak = pd.read_csv(study / "leak.csv").groupby(["covariance", "share"])["refit_auroc"].mean()
    assert leak["empirical", 0.125] > leak["empirical", 1] + 0.05
    own = pd.read_csv(study / "summary.csv").query("erased == target")
    assert leak["ledoit_wolf", 1] == pytest.approx(own["refit_auroc"].mean())


def test_the_three_parts_share_no_group():
    rows = [Row(str(number), number % 2, f"g{number // 2}") for number in range(200)]
    parts = Parts.of(rows, Protocol.of("held_out", 2, 0))
    for split, quarters in zip(parts.labels.splits, parts.quarters, strict=True):
        groups = [set(parts.labels.groups[part]) for part in (split.fit, *quarters)]
        assert sum(map(len, groups)) == len(set.union(*groups)) == 100


def test_fit_makes_a_detector_of_a_direction(folder, study):
    rows = np.load(folder / "arrays/b.npz")["layer_5"]
    (file,) = study.glob("probes/*/specific-*-b-01.safetensors")
    printed = probegeom(folder, "fit", file, "--out", "b.safetensors").stdout
    saved = load_file(file)
    expected = rows @ saved["layer5.weights"] + saved["layer5.bias"]
    assert pg.load_detector(folder / "b.safetensors").score(rows) == pytest.approx(expected)
    scores = pd.read_csv(study / "directions.csv").query("rank == 1")
    at_home = scores.query("domain == target == 'b'")["auroc"].item()
    assert f"On new rows of b, expect an AUROC of {at_home:.2f}" in printed

    own, elsewhere = pg.fit_detector(study).about["expected"]
    general = scores.query("direction == 'general'")
    assert own["auroc"] == pytest.approx(general["auroc"].mean())
    assert elsewhere["auroc"] == pytest.approx(general["new_family_auroc"].mean())
    for refused in (lambda: pg.fit_detector(file, rows), lambda: pg.predict(study, rows)):
        with pytest.raises(pg.InputError, match="name a transfer study"):
            refused()
    with pytest.raises(pg.InputError, match="where an erasure study wrote it"):
        pg.fit_detector(folder / "b.safetensors")


def test_transfer_scores_a_direction_only_on_domains_that_are_new_to_it(folder, study):
    rows, labels = np.random.default_rng(2).normal(size=(N_ROWS, WIDTH)), np.arange(N_ROWS) % 2
    (folder / "more").mkdir()
    (folder / "more/a.npz").write_bytes((folder / "arrays/a.npz").read_bytes())
    np.savez(
        folder / "more/e.npz", layer_5=rows + np.outer(SHARED * labels, PLANTED[0]), labels=labels
    )
    probes = f"study.probes={study}/probes/000-base/general-01.safetensors"
    probegeom(folder, "run", "data.path=more", probes, "covariance=oas", "tracking.enabled=false")
    pairs = pd.read_csv(folder / "results/latest/pairs.csv").query("source == 'general-01'")
    assert pairs.query("target == 'e'")["auroc"].mean() == pytest.approx(0.855, abs=0.04)


def test_the_verdict_has_the_summarys_figures_and_its_command_makes_a_detector(folder, study):
    printed = probegeom(folder, "run", *STUDY).stdout.strip().splitlines()
    own = pd.read_csv(study / "summary.csv").query("erased == target").mean(numeric_only=True)
    assert f"AUROC of {own['auroc']:.2f} to {own['refit_auroc']:.2f}," in printed[0]
    assert printed[0] in html.unescape((study / "report.html").read_text())
    (command,) = (line for line in printed if line.startswith("  probegeom fit"))
    probegeom(folder, *shlex.split(command)[1:])
    assert "general 1" in pg.load_detector(folder / "detector.safetensors").about["training"]


def test_a_sweep_leads_with_the_point_whose_general_direction_is_best(tmp_path):
    save_layered_domains(tmp_path / "arrays", "abc", layers=(2, 5))
    printed = probegeom(tmp_path, "run", *STUDY, "study.specific=1", "layers=2,5").stdout
    general = pd.read_csv(tmp_path / "results/latest/directions.csv").query(
        "direction == 'general'"
    )
    means = general.groupby("point")["auroc"].mean()
    assert means.idxmax() == "layers=5"
    assert "The best of 2 points is layers=5." in printed
    assert "001-layers-5/general-01.safetensors" in printed
    summary = pd.read_csv(tmp_path / "results/latest/summary.csv").groupby("point")
    assert summary["general_auroc"].first().to_numpy() == pytest.approx(means.to_numpy())


def test_a_sweep_shares_its_stages_and_more_directions_rerun_no_erasure(folder):
    assert set(planned_jobs(folder, *STUDY, "study.specific=3")) == {"inlp", "report"}
    sweep = [one for one in STUDY if not one.startswith("study.general")]
    probegeom(folder, "run", *sweep, "study.general=1,2")
    assert len(list((folder / "results/erase").iterdir())) == 1
    assert pd.read_csv(folder / "results/latest/summary.csv")["point"].nunique() == 2
    second = max((folder / "results/latest/probes").iterdir())
    assert "general 1" in pg.fit_detector(second).about["training"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("protocol=in_sample", "held_out"),
        ("data.max_rows=32", "too small to erase"),
        ("study.general=0", "study.general"),
    ],
)
def test_what_cannot_be_erased_is_refused_while_planning(folder, override, message):
    given = ["study=erasure", f"data.path={folder}/arrays", override]
    with pytest.raises(pg.InputError, match=message):
        plan_study(given, find_study, folder / "results")
