"""What earlier releases write, as run from the git history, opens in this one."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path

import dependent
import numpy as np
import pandas as pd
import pytest
from fixed_inputs import TEXT, WORDS, save_inputs, unrendered_figures
from running import launch, probegeom

import probegeom as pg
from probegeom.pipeline.manifest import read_manifest
from probegeom.pipeline.tracking.client import MlflowClient
from probegeom.pipeline.tracking.views import find_pages

FIRST_RELEASE, FIRST_WITH_DETECTORS = "150dc90", "0402b62"
ROOT = Path(__file__).parents[2]
SMALL = ["covariance=oas", "covariance.scopes=total", "splits=2"]
AS_THEN = ["data.find_groups=false", "tracking.enabled=false"]
TEMPLATE = "{% for turn in messages %}<{{ turn.role }}> {{ turn.content }}\n{% endfor %}"
# What a rerun corrects, as the changelog says.
CORRECTED = {"shuffled_auroc", "tpr_at_1pct_fpr", "auroc_low", "auroc_high", "r2_without_weak"}
CORRECTED |= {"r2_low", "r2_high", "spearman_low", "spearman_high"}
# With `data.find_groups=false` none are searched for.
CORRECTED |= {"near_copies"}

pytestmark = [
    pytest.mark.journey,
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs the git history"),
]
with_detectors = pytest.mark.parametrize("folder", [FIRST_WITH_DETECTORS], indirect=True)


def environment_of(release, code):
    archive = code / "release.zip"
    subprocess.run(["git", "archive", "--output", archive, release], cwd=ROOT, check=True)
    with zipfile.ZipFile(archive) as files:
        files.extractall(code)
    return os.environ | {"PYTHONPATH": str(code / "src")}


def coin_rows():
    """Near-duplicates with one label from a coin for each set, and fresh rows."""
    rows, labels = dependent.jittered(np.random.default_rng(0))
    return rows, labels, np.random.default_rng(1).normal(size=(40, rows.shape[1]))


def save_arrays(folder):
    for name in "bcd":  # The first release starts several processes for each domain.
        (folder / f"arrays/{name}.npz").unlink()
    # Without groups, these releases split rows by their bytes.
    for path in folder.glob("arrays/*.npz"):
        with np.load(path) as file:
            arrays = dict(file)
        np.savez(path, **arrays, groups=np.arange(80))


def save_coins(folder):
    rows, labels, fresh = coin_rows()
    np.savez(folder / "coins.npz", layer_5=rows, labels=labels)
    np.savez(folder / "fresh.npz", layer_5=fresh)


def save_as_chats(table, path):
    chats = [
        [{"role": "user", "content": f"Say {number}."}, {"role": "assistant", "content": text}]
        for number, text in enumerate(table["text"])
    ]
    table.drop(columns="text").assign(messages=chats).to_json(path, orient="records", lines=True)


def save_texts(folder):
    """The domain `c` becomes chats."""
    settings = folder / "model/tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"chat_template": TEMPLATE}))
    save_as_chats(pd.read_csv(folder / "texts/c.csv"), folder / "texts/c.jsonl")
    (folder / "texts/c.csv").unlink()
    new = pd.DataFrame({"text": [f"{word} {k}" for k, word in enumerate(WORDS)]})
    save_as_chats(new, folder / "chats.jsonl")
    new.to_csv(folder / "unlabelled.csv", index=False)
    new.assign(label=new.index % 2).to_csv(folder / "new.csv", index=False)


def run_command(folder, name):
    """The coins are a second point of the study of arrays, which spares a launch."""
    arrays = "data.path=arrays,coins.npz" if (folder / "coins.npz").exists() else "data.path=arrays"
    return ["run", f"name={name}", *(TEXT if name == "text" else [arrays]), *SMALL]


def coins_point(folder):
    (point,) = folder.glob("results/studies/arrays-*/probes/001-*")
    return point


def run_all(folder, commands, environment):
    """In one process. What each prints goes to `<name>.out`."""
    script = f"""
from contextlib import redirect_stdout
from probegeom.cli import main
for name, words in {commands}.items():
    with open(name + ".out", "w") as file, redirect_stdout(file):
        main(words.split())
"""
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, check=True)


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    """Gives the folder in which a release has been used."""

    @cache
    def use(release):
        code, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("written")
        environment = environment_of(release, code)
        save_inputs(folder)
        save_arrays(folder)
        save_texts(folder)
        if release == FIRST_WITH_DETECTORS:
            save_coins(folder)
        for name in ("arrays", "text"):  # The last becomes `results/latest`.
            done = launch(folder, *run_command(folder, name), env=environment)
            logs = "".join(path.read_text() for path in folder.glob(".snakemake/log/*"))
            assert str(code) in done.stderr + logs
        commands = {"predict": "predict results/latest new.csv"}
        if release == FIRST_WITH_DETECTORS:
            coins = coins_point(folder).relative_to(folder)
            commands |= {
                "sheet": "predict results/latest unlabelled.csv --next 8 --sheet sheet.csv",
                "fit_text": "fit results/latest --out text.safetensors",
                "calibrate_text": "calibrate text.safetensors chats.jsonl --fpr 0.2",
                "score_text": "score text.safetensors chats.jsonl",
                "fit_arrays": f"fit {coins} --out arrays.safetensors",
                "calibrate_arrays": "calibrate arrays.safetensors fresh.npz",
                "score_arrays": "score arrays.safetensors fresh.npz",
            }
        run_all(folder, commands, environment)
        return folder

    return use


@pytest.fixture(params=[FIRST_RELEASE, FIRST_WITH_DETECTORS])
def folder(request, write, tmp_path):
    return shutil.copytree(write(request.param), tmp_path / "copy", symlinks=True)


def written_at(folder, stage):
    return {path: path.stat().st_mtime_ns for path in folder.glob(f"results/{stage}/*/*")}


def extracted(folder):
    return written_at(folder, "activations") | written_at(folder, "imported")


def read_table(path):
    table = pd.read_csv(path)
    return table[~table["point"].str.contains("coins")]


@pytest.mark.parametrize("name", ["arrays", "text"])
def test_the_same_command_extracts_nothing_and_gives_the_same_tables(folder, name):
    (old,) = folder.glob(f"results/studies/{name}-*")
    tables = {path.name: read_table(path) for path in old.glob("*.csv")}
    activations = written_at(folder, "activations")
    with unrendered_figures():
        probegeom(folder, *run_command(folder, name), *AS_THEN)
    assert len(activations) >= 12
    assert written_at(folder, "activations") == activations
    assert len(tables) == 4
    for title, before in tables.items():
        after = read_table(folder / "results/latest" / title)
        kept = [column for column in before if column not in CORRECTED]
        # The headline layer's AUROC within domains is corrected where splits choose other layers.
        is_kept = after["scored_layer"] == after["layer"] if title == "domains.csv" else np.s_[:]
        kept = [column for column in kept if column != "in_domain_auroc"]
        pd.testing.assert_frame_equal(after[kept][is_kept], before[kept][is_kept], atol=1e-9)


def test_its_probes_load_and_predict_as_they_did(folder):
    stored = extracted(folder)
    assert list(pg.load_probes(folder / "results/latest")) == ["a", "b", "c"]
    printed = probegeom(folder, "predict", "results/latest", "new.csv").stdout
    ranking = re.compile(r"^(\w+) +(\d\.\d\d) ", re.MULTILINE)
    assert len(ranking.findall(printed)) == 3
    assert ranking.findall(printed) == ranking.findall((folder / "predict.out").read_text())
    (arrays,) = folder.glob("results/studies/arrays-*/probes/000-*")
    assert pg.predict(arrays, folder / "arrays/a.npz").probes["probe"].iloc[-1] == "f"
    assert extracted(folder) == stored


def test_a_detector_is_fitted_from_it_and_scores_as_its_probe_does(folder):
    stored = extracted(folder)
    probegeom(folder, "fit", "results/latest", "--domains", "a", "--out", "a.safetensors")
    probegeom(folder, "score", "a.safetensors", "new.csv", "--out", "scores.csv")
    assert extracted(folder) == stored
    detector, scores = (
        pg.load_detector(folder / "a.safetensors"),
        pd.read_csv(folder / "scores.csv"),
    )
    layer = detector.about["layer"]
    probe = pg.load_probes(folder / "results/latest")["a"].layers[layer]
    assert detector.weights == pytest.approx(probe.weights)
    states = pg.extract(
        str(folder / "model"), list(scores["text"]), layers=[layer], dtype="float32"
    )
    assert scores["score"].to_numpy() == pytest.approx(probe.score(states[layer]), abs=1e-4)


def runs_in(uri, experiment):
    client = MlflowClient(uri)
    return client, client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def stored_runs(uri):
    client = MlflowClient(uri)
    runs = client.search_runs([one.experiment_id for one in client.search_experiments()])
    return {run.info.run_id: run.data.to_dictionary() for run in runs}


def test_pruning_keeps_it_and_its_runs_open_with_their_artifacts(folder):
    kept = [path for path in extracted(folder) if not path.parent.name.startswith("new-")]
    probegeom(folder, "cache", "--prune")
    assert all(path.exists() for path in kept)
    uri = f"sqlite:///{folder}/results/mlflow.db"
    before = stored_runs(uri)
    assert probegeom(folder, "track").stdout.count("already logged") == 2
    assert stored_runs(uri) == before
    client, runs = runs_in(uri, "transfer")
    summaries = folder.glob("results/studies/*/summary.csv")
    assert len(runs) == sum(len(pd.read_csv(path)) for path in summaries) >= 4 + 2 * 4
    assert all(run.info.artifact_uri.startswith(folder.as_uri()) for run in runs)
    assert any(client.list_artifacts(run.info.run_id) for run in runs)

    with unrendered_figures():
        probegeom(folder, *run_command(folder, "text"))
    after = stored_runs(uri)
    assert after.items() > before.items()
    assert len(after) == len(before) + 1
    pages = find_pages(folder / "results", read_manifest(folder / "results/latest"))
    assert next(iter(pages)) == "All of transfer"
    assert ("All of transfer-points" in pages) == (folder / "coins.npz").exists()


def test_its_studies_are_logged_anew_with_a_run_for_each_point(folder):
    probegeom(folder, "track", "--experiment", "anew")
    client, runs = runs_in(f"sqlite:///{folder}/results/mlflow.db", "anew")
    assert len(runs) == len(list(folder.glob("results/studies/*/configs/*")))
    for run in runs:
        names = {one.path for one in client.list_artifacts(run.info.run_id)}
        assert names >= {"figures", "report.html"}
    swept = [run.data.metrics for run in runs if run.data.tags["sweep"] == "arrays"]
    transfer = [metrics.get("transfer_auroc", 0) for metrics in swept]
    assert transfer == sorted(transfer, reverse=True)
    (text,) = (run for run in runs if run.data.tags["sweep"] == "text")
    summary = pd.read_csv(folder / "results/latest/summary.csv")
    for predictor, name in [("mahalanobis", "r2"), ("cosine", "r2/cosine")]:
        rows = summary[summary["predictor"] == predictor].set_index("layer")
        assert text.data.metrics[name] == pytest.approx(rows["r2"][rows["headline"]].item())
        curve = client.get_metric_history(text.info.run_id, f"by_layer/{name}")
        assert {one.step: one.value for one in curve} == pytest.approx(rows["r2"].to_dict())


@with_detectors
@pytest.mark.parametrize(("kind", "rows"), [("text", "chats.jsonl"), ("arrays", "fresh.npz")])
def test_a_detector_of_format_1_flags_as_it_did(folder, kind, rows):
    old, table = (
        pg.load_detector(folder / f"{kind}.safetensors"),
        pd.read_csv(folder / f"score_{kind}.out"),
    )
    assert old.about["format"] == 1
    assert table["flagged"].nunique() == 2
    assert old.score(folder / rows) == pytest.approx(table["score"])
    assert old.flag(folder / rows).tolist() == table["flagged"].tolist()
    probegeom(folder, "score", f"{kind}.safetensors", rows, "--out", "scores.csv")
    pd.testing.assert_frame_equal(pd.read_csv(folder / "scores.csv")[table.columns], table)


@with_detectors
def test_a_detector_of_format_1_can_be_calibrated_and_fitted_again(folder):
    (rows, _, fresh), path = coin_rows(), folder / "arrays.safetensors"
    old = pg.load_detector(path)
    with pytest.warns(UserWarning, match="30 of the 70 rows are of groups that trained"):
        old.calibrated(np.vstack([rows[:30], fresh])).save(path)
    assert pg.load_detector(path).threshold == old.threshold
    # That study knew no groups, and a fit from it finds them.
    refitted = pg.fit_detector(coins_point(folder)).about["expected"][0]
    assert refitted["low"] < 0.5 < 0.75 < old.about["expected"][0]["auroc"]


@with_detectors
def test_the_labels_of_its_sheet_find_their_rows(folder):
    stored, new = extracted(folder), pd.read_csv(folder / "new.csv")
    sheet = pd.read_csv(folder / "sheet.csv", dtype=str)
    sheet["label"] = sheet["text"].map(new.set_index("text")["label"])
    sheet[::-1].to_csv(folder / "sheet.csv", index=False)
    study, rows = folder / "results/latest", folder / "unlabelled.csv"
    labels = new["label"].where(new["text"].isin(sheet["text"])).to_numpy()
    found = pg.predict(study, rows, folder / "sheet.csv")
    assert found.n_labels == 8
    pd.testing.assert_frame_equal(found.probes, pg.predict(study, rows, labels).probes)
    adapted = pg.fit_detector(study, rows, folder / "sheet.csv")
    assert adapted.weights == pytest.approx(pg.fit_detector(study, rows, labels).weights)
    assert extracted(folder) == stored
