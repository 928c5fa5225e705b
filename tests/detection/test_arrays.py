"""From a study of activations to a detector, with no model."""

import io
import json
import re
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from running import launch_for_imports, probegeom
from safetensors.numpy import load_file, save_file
from sklearn.metrics import roc_auc_score, roc_curve
from synthetic import related_domains

import probegeom as pg
from probegeom.cli import main
from probegeom.data import arrays
from probegeom.files import read_arrays, write_arrays

DOMAINS, LABELS = related_domains(n_domains=9, n_rows=800)
Y = LABELS["d0"]
QUICK = ["covariance=oas", "covariance.scopes=total", "tracking.enabled=false"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The study has the first 200 rows of four domains, two of them twins, and a probe of d0."""
    folder = tmp_path_factory.mktemp("arrays")
    for name in ("d0", "d1", "d2", "d3"):
        np.savez(folder / f"{name}.npz", layer_5=DOMAINS[name][:200], labels=Y[:200])
    (folder / "probes").mkdir()
    mine = pg.fit_probe(DOMAINS["d0"][:200], Y[:200])
    np.savez(folder / "probes/mine.npz", weights=mine.weights, domain="d0")
    np.save(folder / "probes/other.npy", -mine.weights)
    own = ["study.probes=probes", "study.trained_on={other:[d0,d2]}", "data.families={d1:d0}"]
    probegeom(folder, "run", "data.path=d*.npz", *own, *QUICK)
    return folder


@pytest.fixture(scope="module")
def study(folder):
    return (folder / "results/latest").resolve()


@pytest.fixture(scope="module")
def detector(study):
    return pg.fit_detector(study, domains="d0").calibrated(DOMAINS["d0"][200:500:2], fpr=0.05)


@pytest.fixture
def command(capsys, in_empty_folder, detector):
    def run(*words):
        main(list(map(str, words)))
        return " ".join(capsys.readouterr().out.split())

    detector.save("d.safetensors")
    return run


def test_a_pair_whose_domain_trained_a_users_probe_is_left_out(study):
    pairs = pd.read_csv(study / "pairs.csv")
    targets = pairs.groupby("source")["target"].apply(set)
    assert (targets["mine"], targets["other"]) == ({"d1", "d2", "d3"}, {"d1", "d3"})
    cosines = pairs.query("predictor == 'cosine'").groupby("split")
    r2 = np.mean([one["value"].corr(one["auroc"]) ** 2 for _, one in cosines])
    row = pd.read_csv(study / "summary.csv").query("predictor == 'cosine'").iloc[0]
    assert (row["n_pairs"], row["r2"]) == (12 + 3 + 2, pytest.approx(r2))


def test_predict_ranks_the_probe_on_all_domains_and_the_users(study):
    rows, saved = DOMAINS["d4"], pg.load_probes(study)
    assert list(saved) == ["d0", "d1", "d2", "d3"]
    found = pg.predict(study, rows, Y).probes.set_index("probe")["auroc"]
    assert set(found.index) == {*saved, "(all domains)", "mine", "other"}
    for name, auroc in found.items():
        assert auroc == pytest.approx(roc_auc_score(Y, rows @ saved[name].layers[5].weights))
    assert pg.fit_detector(study).weights == pytest.approx(saved["(all domains)"].layers[5].weights)
    record = pd.read_csv(study / "domains.csv")["pooled_probe_auroc"].mean()
    unlabelled = pg.predict(study, rows).probes.set_index("probe")["auroc"]
    assert unlabelled["(all domains)"] == pytest.approx(record)
    assert pg.fit_detector(study).about["expected"][1]["auroc"] == pytest.approx(record)


def test_the_report_names_a_command_that_works(folder, study):
    page = (study / "report.html").read_text()
    assert "Label 1 is 1 in the array of labels" in page
    words = page.split('<p class="command">')[1].split("</p>")[0].split()
    done = probegeom(folder, *words[1:])
    assert done.stdout.splitlines()[-1].split()[:3] == ["probegeom", "calibrate", words[-1]]


def test_one_named_domain_gives_its_own_probe_and_what_to_expect_of_it(study, detector):
    assert detector.weights == pytest.approx(pg.load_probes(study)["d0"].layers[5].weights)
    own, elsewhere = detector.about["expected"]
    assert own["auroc"] == pytest.approx(
        pd.read_csv(study / "domains.csv").query("domain == 'd0'")["auroc"].mean()
    )
    pairs = pd.read_csv(study / "pairs.csv").query("source == 'd0' and target != 'd1'")
    assert elsewhere["auroc"] == pytest.approx(pairs["auroc"].mean())


def test_adapting_learns_a_flipped_domain_and_noise_is_not_flattered(study):
    rows, few = DOMAINS["d8"], np.where(np.arange(400) < 24, Y[:400], np.nan)
    adapted = pg.fit_detector(study, rows[:400], few)
    auroc = roc_auc_score(Y[400:], adapted.score(rows[400:]))
    (expected,) = adapted.about["expected"]
    assert roc_auc_score(Y, pg.fit_detector(study).score(rows)) < 0.2
    assert auroc > 0.9
    assert expected["low"] <= auroc <= expected["high"]
    noise = np.r_[np.random.default_rng(0).permutation(Y[:40]), np.full(360, np.nan)]
    assert pg.fit_detector(study, rows[:400], noise).about["expected"][0]["low"] < 0.5
    with pytest.warns(UserWarning, match="Without labels"):
        blind = pg.fit_detector(study, DOMAINS["d2"][200:])
    assert "played the new one, with no labels" in blind.about["expected"][0]["basis"]


def test_copies_and_rare_labels_do_not_flatter_an_adapted_probe(study, detector):
    noise = np.tile(np.random.default_rng(0).normal(size=(30, 24)), (3, 1))
    assert pg.fit_detector(study, noise, Y[:90]).about["expected"][0]["low"] < 0.5
    many = np.random.default_rng(0).normal(size=(3000, 24))
    with pytest.warns(UserWarning, match="1,000 of the 3,000 labelled"):
        rare = pg.fit_detector(study, many, np.arange(3000) < 10)
    assert "10 with label 1 and 990 with label 0" in rare.about["training"]
    with pytest.raises(pg.InputError, match="there are 5; the 100 usable rows form"):
        detector.calibrated(np.tile(DOMAINS["d0"][500:510:2], (20, 1)))


def test_a_detector_of_label_0_joins_a_study_the_right_way_round(folder, study, tmp_path):
    pg.fit_detector(study, domains="d0", flag_label=0).save(tmp_path / "zero.safetensors")
    data = [f"data.path={folder}/*.npz", "data.domains=[d0,d1]", "study.probes=zero.safetensors"]
    probegeom(tmp_path, "run", *data, "splits=1", *QUICK)
    pairs = pd.read_csv(tmp_path / "results/latest/pairs.csv").query("source == 'zero'")
    assert set(pairs["target"]) == {"d1"}
    assert pairs["auroc"].min() > 0.9


def test_the_threshold_is_the_conformal_one_and_survives_saving(detector, tmp_path):
    controls = DOMAINS["d0"][200:500:2]
    assert detector.threshold == np.sort(detector.score(controls))[143]  # ⌈151 × 0.95⌉ = 144
    detector.save(tmp_path / "d.safetensors")
    loaded, plain = (
        pg.load_detector(tmp_path / "d.safetensors"),
        load_file(tmp_path / "d.safetensors"),
    )
    assert loaded.about == detector.about
    assert loaded.score(controls) == pytest.approx(controls @ plain["weights"] + plain["bias"])


def test_rows_that_trained_the_probe_neither_calibrate_nor_score_it(detector, command):
    with pytest.raises(
        pg.InputError, match="are 0; 100 of the 100 rows are of groups that trained"
    ):
        detector.calibrated(DOMAINS["d0"][:200:2])
    with pytest.warns(UserWarning, match="100 of the 250 rows are of groups that trained"):
        assert detector.calibrated(DOMAINS["d0"][:500:2]).threshold == detector.threshold

    np.savez("all.npz", layer_5=DOMAINS["d0"], labels=Y)
    printed = command("score", "d.safetensors", "all.npz", "--out", "scores.csv")
    table = pd.read_csv("scores.csv")
    assert list(table) == ["row", "text", "score", "flagged", "label"]
    assert (table["flagged"] == (table["score"] > detector.threshold)).all()
    assert f"AUROC {roc_auc_score(Y[200:], table['score'][200:]):.3f}" in printed
    assert f"Recall {table['flagged'][201::2].mean():.3f}" in printed
    assert f"False positives {table['flagged'][500::2].mean():.3f}" in printed
    assert "far from" not in printed


def test_flagging_label_0_turns_the_scores_and_the_figures(study, command):
    rows = DOMAINS["d0"][200:]
    np.savez("new.npz", layer_5=rows, labels=Y[200:])
    command("fit", study, "--domains", "d0,d1", "--flag-label", 0, "--out", "zero.safetensors")
    scores = pg.load_detector("zero.safetensors").score(rows)
    assert scores == pytest.approx(-pg.fit_detector(study, domains=["d0", "d1"]).score(rows))
    printed = command(
        "calibrate", "zero.safetensors", "new.npz", "--fpr", 0.1, "--out", "e.safetensors"
    )
    assert "300 of the 600 rows have label 0" in printed
    assert pg.load_detector("e.safetensors").threshold == np.sort(scores[1::2])[270]
    assert pg.load_detector("zero.safetensors").threshold is None
    assert "AUROC 0.9" in command("score", "e.safetensors", "new.npz", "--out", "scores.csv")


def test_rows_far_from_the_controls_draw_a_warning(detector):
    rows = DOMAINS["d0"][500:]
    with pytest.warns(UserWarning, match="100% of these rows lie far"):
        detector.score(rows + 4 * rows.std(axis=0))


@pytest.mark.parametrize("kind", ["npy", "by column", "npz", "stack", "bfloat16", "safetensors"])
def test_arrays_are_read_in_blocks_from_every_format(kind, detector, command, capsys, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_NUMBERS", 24 * 7)
    rows = DOMAINS["d0"][500:530].astype(ml_dtypes.bfloat16).astype(np.float32)
    name = {"npy": "a.npy", "by column": "a.npy", "npz": "a.npz", "stack": "a.npz"}.get(
        kind, "a.safetensors"
    )
    {
        "npy": lambda: np.save(name, rows),
        "by column": lambda: np.save(name, np.asfortranarray(rows)),
        "npz": lambda: np.savez_compressed(name, layer_4=-rows, layer_5=rows),
        "stack": lambda: np.savez(name, activations=[-rows, rows], layers=[4, 5]),
        "bfloat16": lambda: save_file({"activations": rows.astype(ml_dtypes.bfloat16)}, name),
        "safetensors": lambda: save_file({"layer_5": rows}, name),
    }[kind]()
    main(["score", "d.safetensors", name])
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert table["score"].to_numpy() == pytest.approx(detector.score(rows))


@pytest.mark.journey
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_scoring_arrays_imports_no_slow_package_that_it_can_spare(detector, tmp_path, dtype):
    detector.save(tmp_path / "d.safetensors")
    save_file({"activations": DOMAINS["d0"][500:530].astype(dtype)}, tmp_path / "a.safetensors")
    done, imported = launch_for_imports(tmp_path, "score", "d.safetensors", "a.safetensors")
    assert len(done.stdout.splitlines()) == 31
    assert not imported & {"torch", "pandas", "hydra", "scipy.stats", "matplotlib"}
    assert ("ml_dtypes" in imported) == (dtype == "bfloat16")


def test_bad_input_is_explained_and_leaves_every_file_as_it_was(study, command, in_empty_folder):
    rows = DOMAINS["d0"][500:]
    np.savez("good.npz", layer_5=rows)
    np.savez("narrow.npz", layer_5=rows[:, :7])
    np.savez("few.npz", layer_5=rows[:18])
    np.savez("empty.npz", layer_5=rows[:0])
    np.savez("nan.npz", layer_5=np.vstack([rows, rows[:1] * np.nan]))
    (in_empty_folder / "text.csv").write_text("text\nA robin is a bird.\n")
    (in_empty_folder / "header.csv").write_text("text\n")
    (in_empty_folder / "cut.safetensors").write_bytes(
        (in_empty_folder / "d.safetensors").read_bytes()[:-9]
    )
    shutil.copy(min(study.glob("probes/*/*")), "probe.safetensors")
    tensors, about = read_arrays("d.safetensors")
    write_arrays(in_empty_folder / "newer.safetensors", tensors, about | {"format": 3})
    write_arrays(in_empty_folder / "lacking.safetensors", {"bias": tensors["bias"]}, about)
    before = {path: path.read_bytes() for path in in_empty_folder.iterdir()}
    for words, message in [
        ("score text.csv good.npz", "text.csv is no detector"),
        ("score cut.safetensors good.npz", "is damaged"),
        ("score lacking.safetensors good.npz", "is damaged"),
        ("score probe.safetensors good.npz", "holds a study's probes"),
        ("score newer.safetensors good.npz", "has format 3"),
        ("score nothing good.npz", "no detector file at nothing"),
        ("score d.safetensors narrow.npz --out s.csv", "have 7 features, and the detector 24"),
        ("score d.safetensors nan.npz --out s.csv", r"NaN or infinity at index \[300, 0\]"),
        ("score d.safetensors text.csv", "no model to read text with"),
        ("score d.safetensors good.npz --html page.html", "no tokens"),
        ("score d.safetensors good.npz --aggregate max", "pooled already"),
        ("score d.safetensors good.npz data.prompt=Hi", "A prompt is for text"),
        ("score d.safetensors good.npz --out good.npz", "would overwrite"),
        ("calibrate d.safetensors few.npz", "needs 19 harmless rows or more, and there are 18"),
        ("calibrate d.safetensors empty.npz", "has no rows"),
        ("calibrate d.safetensors header.csv", "has no rows"),
        ("calibrate d.safetensors good.npz --fpr 5", "such as 0.05 for 5%"),
        (f"fit {study} --out e.safetensors narrow.npz", "has 7 features, and the probes 24"),
        (f"fit {study} --out text.csv", "exists and is no detector"),
        (f"fit {study} --domains d9 --out e.safetensors", "no domain 'd9'"),
        (f"fit {study} --domain d0 --out d.safetensors", "use --domains"),
    ]:
        with pytest.raises(SystemExit, match=message):
            command(*words.split())
    assert {path: path.read_bytes() for path in in_empty_folder.iterdir()} == before


@pytest.mark.parametrize("names", [["d0"], ["d0", "d2"]])
def test_one_or_two_domains_run_without_the_regression(names, folder, tmp_path):
    for name in names:
        shutil.copy(folder / f"{name}.npz", tmp_path)
    done = probegeom(tmp_path, "run", "data.path=*.npz", *QUICK[:2])
    study, rows = tmp_path / "results/latest", DOMAINS["d1"]
    summary = pd.read_csv(study / "summary.csv")
    assert summary["r2"].isna().all()
    own = pd.read_csv(study / "domains.csv")["auroc"].mean()
    assert re.search(rf"AUROC is {own:.2f} on held-out|{own:.2f} on their own", done.stdout)
    assert len(pd.read_csv(study / "pairs.csv")) == len(summary) * 3 * 2 * (len(names) - 1)
    assert "--domains" not in done.stdout
    assert "R² =" not in (study / "report.html").read_text() + done.stdout

    few = np.where(np.arange(800) < 16, Y, np.nan)
    assert pg.predict(study, rows, few).basis == "Measured directly on 16 labelled rows."
    np.savez(tmp_path / "new.npz", layer_5=rows)
    found = json.loads(
        probegeom(tmp_path, "predict", study, "new.npz", "--json", "--next", 4).stdout
    )
    assert {one["auroc"] for one in found["probes"]} == {None}
    assert len(found["label_next"]) == 4
    assert roc_auc_score(Y, pg.fit_detector(study, rows, few).score(rows)) > 0.9
    assert (pg.fit_detector(study).about["expected"][1]["auroc"] is None) == (len(names) == 1)


def test_the_metrics_and_the_curve_are_those_of_scikit_learn(detector, in_empty_folder):
    rows, labels = DOMAINS["d4"][:300], Y[:300]
    np.savez("new.npz", layer_5=rows, labels=labels)
    found = detector.evaluate("new.npz")
    (own,) = found.metrics.to_dict("records")
    scores = detector.score(rows)
    assert (own["file"], own["rows"], own["auroc_rows"]) == ("new", 300, 300)
    assert own["auroc"] == pytest.approx(roc_auc_score(labels, scores))
    assert own["recall"] == pytest.approx(np.mean(scores[labels == 1] > detector.threshold))
    expected = roc_curve(labels, scores, drop_intermediate=False)
    assert found.roc[["false_positives", "recall", "threshold"]].T.to_numpy() == pytest.approx(
        np.array(expected)
    )


@pytest.mark.parametrize(
    ("kind", "start"), [("pdf", b"%PDF"), ("png", b"\x89PNG"), ("svg", b"<?xml")]
)
def test_a_plot_replaces_only_a_plot(command, kind, start):
    np.savez("new.npz", layer_5=DOMAINS["d4"][:60], **{"labels": Y[:60]} if kind == "svg" else {})
    words = ["score", "d.safetensors", "new.npz", "--out", "s.csv", "--metrics", "m.csv", "--plot"]
    for _ in range(2):
        command(*words, f"p.{kind}")
    drawn = Path(f"p.{kind}").read_bytes()
    assert drawn.startswith(start)
    assert kind != "svg" or (b"Controls (150)" in drawn and b"AUROC" in drawn)
    Path(f"mine.{kind}").write_bytes(start)
    for name, message in [
        (f"mine.{kind}", "no plot that `score` drew"),
        ("p.jpg", "no kind of plot"),
    ]:
        with pytest.raises(SystemExit, match=message):
            command(*words, name)


def test_scores_far_below_the_controls_draw_a_warning_and_others_do_not(detector):
    def warns(rows):
        return any("threshold is too high" in note for note in detector.evaluate(rows).notes)

    harmless = DOMAINS["d0"][500::2]
    step = detector.weights / (detector.weights @ detector.weights)
    assert warns(DOMAINS["d0"][500:560] - 10 * np.std(detector.score(harmless)) * step)
    assert not any(warns(harmless[start : start + 15]) for start in range(0, 150, 15))
    assert not warns(DOMAINS["d0"][500:])
