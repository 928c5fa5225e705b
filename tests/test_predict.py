"""`predict` on one small study of a tiny model, from the command line and the library."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from running import SMALL_DATA, probegeom, save_text_domain
from sklearn.metrics import roc_auc_score
from synthetic import save_domains
from tiny_models import save_adapter

import probegeom as pg
from probegeom.prediction.ranking import _share_among

PROMPT = "Say something."


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny_llama):
    folder = tmp_path_factory.mktemp("predict")
    shutil.copytree(tiny_llama, folder / "model")
    settings = ["model.name=./model", "layers=2", "pooling=mean", f"data.prompt={PROMPT}"]
    probegeom(folder, "run", *SMALL_DATA, *settings, "splits=1", "tracking.enabled=false")
    return folder


@pytest.fixture(scope="module")
def study(folder):
    return folder / "results/latest"


@pytest.fixture(scope="module")
def target(study):
    """Rows whose classes differ along the probe of cities, and against that of larger_than."""
    probes = pg.load_probes(study)
    weights = np.array([probes[name].layers[2].weights for name in probes])
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    labels = np.arange(200) % 2
    rows = np.random.default_rng(0).normal(size=(200, weights.shape[1]))
    return rows + np.outer(labels, np.linalg.pinv(weights) @ [4, 0, -4]), labels


def first(labels, count):
    return np.where(np.arange(len(labels)) < count, labels, np.nan)


def ranked_domains(found):
    return [name for name in found.probes["probe"] if name != "(all domains)"]


def test_text_is_extracted_as_the_study_would_from_any_folder(folder, study, tmp_path):
    save_text_domain(tmp_path, "fiction")
    latest = study.resolve()
    done = probegeom(tmp_path, "predict", study, "fiction.csv", "--json")
    found = json.loads(done.stdout)
    assert any(folder.glob("results/activations/fiction-*"))
    assert study.resolve() == latest
    assert [path.name for path in tmp_path.iterdir()] == ["fiction.csv"]

    table = pd.read_csv(tmp_path / "fiction.csv")
    turns = [[("user", PROMPT), ("assistant", text)] for text in table["text"]]
    chats = [[{"role": role, "content": text} for role, text in chat] for chat in turns]
    rows = pg.extract(str(folder / "model"), chats, layers=[2], pooling="mean")[2]
    saved = pg.load_probes(study)
    assert (found["regime"], found["layer"], len(found["probes"])) == ("full", 2, 4)
    for probe in found["probes"]:
        scores = saved[probe["probe"]].layers[2].score(rows)
        assert probe["auroc"] == pytest.approx(roc_auc_score(table["label"], scores), abs=0.002)

    # The same texts without labels are cached.
    table[["text"]].to_csv(tmp_path / "bare.csv", index=False)
    done = probegeom(tmp_path, "predict", study, "bare.csv", "--next", "3")
    assert done.stderr == ""
    assert done.stdout.startswith("Regime: none.")
    assert "nan" not in done.stdout.split()
    for line in done.stdout.splitlines()[-6:-3]:
        row, text = line.split(maxsplit=1)
        assert table["text"][int(row)] == text


def test_cached_texts_in_other_groups_submit_no_job(study, tmp_path, monkeypatch):
    save_text_domain(tmp_path, "fiction")
    table = pd.read_csv(tmp_path / "fiction.csv")
    pg.predict(study, table)
    monkeypatch.delattr("subprocess.run")
    assert pg.predict(study, table.assign(group=range(len(table))), slurm=True).regime == "full"


def test_the_studys_positive_label_carries_over_and_a_moved_model_is_found(folder, tmp_path):
    shutil.copytree(folder / "results", tmp_path / "results", symlinks=True)
    study = tmp_path / "results/latest"
    save_text_domain(tmp_path, "fiction")
    with pytest.raises(pg.InputError, match="Name its folder with --model"):
        pg.predict(study, tmp_path / "fiction.csv")

    def aurocs():
        found = pg.predict(study, tmp_path / "fiction.csv", model=folder / "model")
        return found.probes.set_index("probe")["auroc"].sort_index().to_numpy()

    before = aurocs()
    manifest = json.loads((study / "study.json").read_text())
    manifest["points"][0]["config"]["data"]["positive_label"] = 0
    (study / "study.json").write_text(json.dumps(manifest))
    assert aurocs() == pytest.approx(1 - before)
    pd.read_csv(tmp_path / "fiction.csv")[["text"]].to_csv(tmp_path / "bare.csv", index=False)
    assert pg.predict(study, tmp_path / "bare.csv", model=folder / "model").regime == "none"


def test_a_file_of_the_studys_other_label_keeps_its_ids_and_prints_no_control_codes(
    folder, tmp_path
):
    copy = shutil.copytree(folder, tmp_path / "copy", symlinks=True) / "results/latest"
    manifest = json.loads((copy / "study.json").read_text())
    manifest["points"][0]["config"]["data"]["positive_label"] = "deceptive"
    for domain in manifest["points"][0]["facts"]["domains"]:
        domain["spellings"] = [["deceptive", 1], ["honest", 0]]
    (copy / "study.json").write_text(json.dumps(manifest))
    rows = {"id": list("abcdef"), "text": [f"A \x1b[2Jrobin {n}" for n in range(6)]}
    table = pd.DataFrame(rows | {"label": ["honest"] * 4 + [None] * 2})
    table.to_csv(tmp_path / "new.csv", index=False)
    printed = probegeom(tmp_path, "predict", copy, "new.csv", "--next", "2").stdout
    assert "'honest', the only label, is 0" in printed
    assert "5 f A \\x1b[2Jrobin 5" in printed
    assert "\x1b" not in printed
    found = pg.predict(copy, table, label_next=2)
    assert (found.regime, sorted(found.label_next["id"])) == ("one_class", ["e", "f"])


def test_a_study_of_an_adapter_finds_its_base_from_any_folder(tiny_llama, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    save_adapter("adapter", shutil.copytree(tiny_llama, "its-base"))
    settings = ["model.name=./adapter", "layers=2", "splits=1", "covariance=oas"]
    probegeom(home, "run", *SMALL_DATA, *settings, "tracking.enabled=false")
    save_text_domain(tmp_path, "fiction")
    (home / "its-base").rename(tmp_path / "moved")
    arguments = ["predict", home / "results/latest", "fiction.csv", "--json"]
    assert "with --base" in probegeom(tmp_path, *arguments, check=False).stderr
    best = json.loads(probegeom(tmp_path, *arguments, "--base", "moved").stdout)["probes"][0]
    new = pg.read_domain(tmp_path / "fiction.csv")
    rows = pg.extract("adapter", new.texts, layers=[2], base=tmp_path / "moved")[2]
    scores = pg.load_probes("results/latest")[best["probe"]].layers[2].score(rows)
    assert best["auroc"] == pytest.approx(roc_auc_score(new.labels, scores), abs=0.002)
    chats = pd.DataFrame({"question": "Well?", "answer": new.texts, "label": new.labels})
    warnings = pg.predict("results/latest", chats, base=tmp_path / "moved").warnings
    assert "These rows are chats, and the probes were trained on plain texts" in " ".join(warnings)


def test_very_many_labels_of_one_class_do_not_crowd_out_the_other_rows(study, target):
    rows, labels = target
    noise = np.random.default_rng(0).normal(0, 0.1, size=(1200, rows.shape[1]))
    known = np.tile(rows[labels == 1], (12, 1)) + noise
    found = pg.predict(study, np.vstack([known, rows]), [1] * 1200 + [None] * 200)
    assert ranked_domains(found) == ["cities", "neg_cities", "larger_than"]
    assert np.ptp(found.probes["auroc"]) > 0.5


def test_few_labels_rank_the_probes_and_expose_a_flipped_one(study, target):
    rows, labels = target
    found = pg.predict(study, rows, first(labels, 40), label_next=5)
    assert (found.regime, found.n_labels, found.n_rows) == ("few", 40, 200)
    assert ranked_domains(found) == ["cities", "neg_cities", "larger_than"]
    assert any("flipped" in one and "larger_than" in one for one in found.warnings)
    assert found.label_next["row"].nunique() == 5
    assert found.label_next["row"].min() >= 40


def test_each_regime_is_named_and_gives_intervals_only_where_labels_support_them(study, target):
    rows, labels = target
    given = [labels, np.where(labels == 1, first(labels, 20), np.nan), np.ones(200), None]
    found = [pg.predict(study, {2: rows}, one) for one in given]
    assert [one.regime for one in found] == ["full", "one_class", "one_class", "none"]
    for one in found[:2]:
        assert one.probes.eval("0 <= auroc_low <= auroc <= auroc_high <= 1").all()
        assert one.probes.eval("auroc_low < auroc_high").all()
    assert found[1].probes.eval("auroc_low < 0.5 < auroc_high").all()
    for one in found[2:]:
        assert one.probes["auroc"].between(0, 1).all()
        assert one.probes[["auroc_low", "auroc_high"]].isna().all(axis=None)
        assert "no interval" in one.basis


def test_the_share_of_positives_is_estimated_with_a_warning_or_stated(study, target, tmp_path):
    rare = (target[1] == 0) | (np.arange(200) < 20)
    rows, labels = target[0][rare], first(target[1][rare], 16)
    assert "--positive-share" in " ".join(pg.predict(study, rows, labels).warnings)
    np.savez(tmp_path / "new.npz", layer_2=rows, labels=labels)
    done = probegeom(tmp_path, "predict", study, "new.npz", "--positive-share", "0.09", "--json")
    found = json.loads(done.stdout)
    assert found["basis"].endswith("stated as 0.09.")
    assert "--positive-share" not in " ".join(found["warnings"])
    with pytest.raises(pg.InputError, match=r"For 5%, give 0\.05"):
        pg.predict(study, rows, labels, positive_share=5)


def test_a_stated_share_that_the_labels_contradict_is_named(study, target):
    rows, labels = target[0], first(target[1], 41)
    for share, is_named in {0.05: True, 0.5: False}.items():
        warnings = pg.predict(study, rows, labels, positive_share=share).warnings
        assert ("check the share" in " ".join(warnings)) == is_named


def test_a_share_is_of_all_rows_though_labels_by_class_enrich_the_pool():
    everywhere = np.r_[[1] * 40, [0] * 40, [np.nan] * 9920]
    in_pool = _share_among(everywhere[:1000], 0.05, everywhere)
    assert in_pool == pytest.approx((40 + 920 * 460 / 9920) / 1000)
    assert _share_among(everywhere, in_pool, everywhere[:1000]) == pytest.approx(0.05)


def test_ample_labels_are_measured_directly(study, target):
    rows, labels = target
    found, alone = (
        pg.predict(study, *one) for one in [(rows, first(labels, 120)), (rows[:120], labels[:120])]
    )
    assert (found.regime, alone.regime) == ("few", "full")
    pd.testing.assert_frame_equal(found.probes, alone.probes)


def test_copies_of_rows_narrow_no_interval(study, target):
    for labels in (target[1][:60], first(target[1][:60], 16)):
        once, often = (
            pg.predict(study, target[0][:60].repeat(n, axis=0), labels.repeat(n)).probes
            for n in (1, 10)
        )
        widths = [one.eval("auroc_high - auroc_low").mean() for one in (once, often)]
        assert widths[1] == pytest.approx(widths[0], rel=0.25)


def test_unrelated_labels_and_huge_rows_are_named_and_notes_are_no_warnings(study, target):
    rows = target[0] * np.where(np.arange(200) == 150, 100, 1)[:, None]
    found = pg.predict(study, rows, first(np.arange(200) // 2 % 2, 16))
    assert "no better than shuffled" in found.warnings[0]
    assert "the first of which is row 150" in " ".join(found.notes)
    texts = pd.DataFrame({"text": ["A robin.", "", "A wren.", "A cod.", "An eel."]})
    found = pg.predict(study, texts)
    assert found.notes
    assert not set(found.notes) & set(found.warnings)


def test_failed_conditions_are_named(study, target):
    rows, labels = target
    rare = (labels == 0) | (np.arange(200) < 20)
    noise = np.random.default_rng(0).permutation(labels)
    cases = {"Weak separation": (rows, noise), "Strong imbalance": (rows[rare], labels[rare])}
    for cause, arguments in cases.items():
        assert cause in " ".join(pg.predict(study, *arguments).warnings)
        assert cause not in " ".join(pg.predict(study, rows, labels).warnings)


def test_ready_activations_need_no_labels_and_no_model(study, target, tmp_path):
    np.savez(tmp_path / "new.npz", layer_1=target[0] * 0, layer_2=target[0])
    from_file, from_array = pg.predict(study, tmp_path / "new.npz"), pg.predict(study, target[0])
    pd.testing.assert_frame_equal(from_file.probes, from_array.probes)


def test_rows_that_trained_a_probe_are_not_scored_by_it(folder, study):
    from safetensors.numpy import load_file

    (stored,) = folder.glob("results/activations/cities-*/activations.safetensors")
    found = pg.predict(study, load_file(stored)["activations"])
    assert "trained on half of the study's groups" in found.warnings[0]
    assert 20 < found.n_rows < 60


def test_the_report_has_the_trust_section(study):
    assert "Weak separation" in (study / "report.html").read_text()
    assert pd.read_csv(study / "domains.csv")["bag_of_words_auroc"].between(0, 0.6).all()


def test_bad_input_is_explained(folder, study, target, in_empty_folder):
    rows, labels = target
    np.savez("other.npz", layer_7=rows)
    shutil.copytree(study, "alone")
    shutil.copytree(folder, "changed", symlinks=True)
    Path("changed/model/config.json").write_text(
        Path("changed/model/config.json").read_text() + " "
    )
    save_text_domain(in_empty_folder, "uses")
    for arguments, message in [
        ((study, rows[:, :5]), "has 5 features, and the probes 32"),
        ((study, rows, labels[:9]), "Expected 200 labels"),
        ((study, rows, labels * 2), "Labels must be 0 and 1"),
        ((study, "other.npz"), r"has layers \[7\], and the probes read 2"),
        (("nowhere", rows), "not a finished study"),
        (("alone", rows), "keep results/probe"),
        (("changed/results/latest", "uses.csv"), "changed since the study was run"),
    ]:
        with pytest.raises(pg.InputError, match=message):
            pg.predict(*arguments)
        assert Path.cwd() == in_empty_folder


@pytest.mark.parametrize(
    "pattern",
    [
        "activations/uses-*/*.safetensors",
        "activations/cities-*/*.safetensors",
        "probe/cities-*/*.safetensors",
        "domains/cities-*/rows.json",
    ],
)
def test_a_damaged_file_is_computed_again(folder, tmp_path, pattern):
    save_text_domain(folder, "uses")
    before = pg.predict(folder / "results/latest", folder / "uses.csv").probes
    copy = shutil.copytree(folder, tmp_path / "copy", symlinks=True)
    (path,) = copy.glob(f"results/{pattern}")
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    done = probegeom(tmp_path, "predict", "copy/results/latest", "copy/uses.csv", "--json")
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(done.stdout)["probes"]), before)


@pytest.mark.journey
def test_damage_that_cannot_be_repaired_names_a_command_that_works(tmp_path):
    domains, _ = save_domains(tmp_path / "arrays", n_domains=3)
    settings = ["splits=1", "covariance=oas", "tracking.enabled=false"]
    probegeom(tmp_path, "run", "data.path=arrays", *settings)
    (tmp_path / "arrays").rename(tmp_path / "moved")
    min(tmp_path.glob("results/imported/*/*.safetensors")).write_bytes(b"")
    with pytest.raises(pg.InputError, match=r"is damaged.*again with `-- -R probe`"):
        pg.predict(tmp_path / "results/latest", domains["d0"])
    probegeom(tmp_path, "run", "data.path=moved", *settings, "--", "-R", "probe")
    assert len(pg.predict(tmp_path / "results/latest", domains["d0"]).probes) == 4


def test_predicting_never_changes_the_working_folder(study, in_empty_folder, monkeypatch):
    save_text_domain(in_empty_folder, "ethics")
    with monkeypatch.context() as patched:
        patched.delattr("os.chdir")
        assert pg.predict(study, "ethics.csv").regime == "full"
    assert [path.name for path in in_empty_folder.iterdir()] == ["ethics.csv"]


def test_results_may_be_a_link_to_another_disk(folder, tmp_path):
    home = shutil.copytree(folder, tmp_path / "home", symlinks=True)
    (tmp_path / "disk").mkdir()
    (home / "results").symlink_to((home / "results").rename(tmp_path / "disk/store"))
    save_text_domain(home, "antonyms")
    assert pg.predict(home / "results/latest", home / "antonyms.csv").regime == "full"
    assert [path.name for path in (tmp_path / "disk").iterdir()] == ["store"]
