"""What earlier releases write, as run from the git history, opens in this one."""

import io
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import dependent
import numpy as np
import pandas as pd
import pytest
from fixed_inputs import ARRAYS, TEXT, WORDS, save_inputs
from running import probegeom

import probegeom as pg
from probegeom.pipeline.tracking.client import MlflowClient

FIRST_RELEASE, FIRST_WITH_DETECTORS = "150dc90", "0402b62"
ROOT = Path(__file__).parents[2]
SMALL = ["covariance=oas", "covariance.scopes=total"]
AS_THEN = ["data.find_groups=false", "tracking.enabled=false"]
# What a rerun corrects, as the changelog says.
CORRECTED = {"shuffled_auroc", "tpr_at_1pct_fpr", "auroc_low", "auroc_high", "r2_without_weak"}
CORRECTED |= {"r2_low", "r2_high", "spearman_low", "spearman_high"}

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs the git history")


def environment_of(release, code):
    archive = subprocess.check_output(["git", "archive", release], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for member in files:
            if member.isfile():
                (code / member.name).parent.mkdir(parents=True, exist_ok=True)
                (code / member.name).write_bytes(files.extractfile(member).read())
    return os.environ | {"PYTHONPATH": str(code / "src")}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    code, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("written")
    environment = environment_of(FIRST_RELEASE, code)
    save_inputs(folder)
    # Without groups, that release split rows by their bytes.
    for path in folder.glob("arrays/*.npz"):
        with np.load(path) as file:
            arrays = dict(file)
        np.savez(path, **arrays, groups=np.arange(80))
    (folder / "new.csv").write_text(
        "text,label\n" + "".join(f"{word} {k},{k % 2}\n" for k, word in enumerate(WORDS))
    )
    for overrides in (["name=arrays", *ARRAYS], ["name=text", *TEXT]):
        done = probegeom(folder, "run", *overrides, *SMALL, env=environment)
        assert str(code) in done.stderr
    predicted = probegeom(folder, "predict", "results/latest", "new.csv", env=environment)
    return folder, predicted.stdout


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written[0], tmp_path / "copy", symlinks=True)


def written_at(folder, stage):
    return {path: path.stat().st_mtime_ns for path in folder.glob(f"results/{stage}/*/*")}


@pytest.mark.parametrize(("name", "overrides"), [("text", TEXT), ("arrays", ARRAYS)])
def test_the_same_command_extracts_nothing_and_gives_the_same_tables(folder, name, overrides):
    (old,) = folder.glob(f"results/studies/{name}-*")
    tables = {path.name: pd.read_csv(path) for path in old.glob("*.csv")}
    extracted = written_at(folder, "activations")
    probegeom(folder, "run", f"name={name}", *overrides, *SMALL, *AS_THEN)
    assert len(extracted) >= 12
    assert written_at(folder, "activations") == extracted
    for title, before in tables.items():
        after = pd.read_csv(folder / "results/latest" / title)
        kept = [column for column in before if column not in CORRECTED]
        # The headline layer's AUROC within domains is corrected where splits choose other layers.
        is_kept = after["scored_layer"] == after["layer"] if title == "domains.csv" else np.s_[:]
        kept = [column for column in kept if column != "in_domain_auroc"]
        pd.testing.assert_frame_equal(after[kept][is_kept], before[kept][is_kept], atol=1e-9)


def test_its_probes_load_and_predict_as_they_did(folder, written):
    assert list(pg.load_probes(folder / "results/latest")) == ["a", "b", "c"]
    printed = probegeom(folder, "predict", "results/latest", "new.csv").stdout
    ranking = re.compile(r"^(\w+) +(\d\.\d\d) ", re.MULTILINE)
    assert len(ranking.findall(printed)) == 3
    assert ranking.findall(printed) == ranking.findall(written[1])
    saved = pg.load_probes(folder / "results/latest")["a"].layers
    detector = pg.fit_detector(folder / "results/latest", domains="a")
    assert detector.weights == pytest.approx(saved[detector.about["layer"]].weights)
    (arrays,) = folder.glob("results/studies/arrays-*")
    assert pg.predict(arrays, folder / "arrays/a.npz").probes["probe"].iloc[-1] == "f"


def test_pruning_keeps_it_and_its_runs_open_with_their_artifacts(folder):
    stored = written_at(folder, "activations") | written_at(folder, "imported")
    kept = [path for path in stored if not path.parent.name.startswith("new-")]
    probegeom(folder, "cache", "--prune")
    assert all(path.exists() for path in kept)
    assert probegeom(folder, "track").stdout.count("already logged") == 2
    client = MlflowClient(f"sqlite:///{folder}/results/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("transfer").experiment_id])
    assert len(runs) == 4 + 2 * 4
    assert all(run.info.artifact_uri.startswith(folder.as_uri()) for run in runs)
    assert any(client.list_artifacts(run.info.run_id) for run in runs)
    points = client.search_runs([client.get_experiment_by_name("transfer-points").experiment_id])
    (text,) = (run for run in points if run.info.run_name == "text")
    curve = client.get_metric_history(text.info.run_id, "r2")
    summary = pd.read_csv(folder / "results/latest/summary.csv").query("predictor == 'mahalanobis'")
    assert {one.step: one.value for one in curve} == pytest.approx(
        summary.set_index("layer")["r2"].to_dict()
    )
    assert len(points) == 2


def test_a_detector_of_format_1_flags_as_it_did_and_can_be_calibrated_again(tmp_path):
    environment = environment_of(FIRST_WITH_DETECTORS, tmp_path / "code")
    rows, labels = dependent.jittered(np.random.default_rng(0))
    fresh = np.random.default_rng(1).normal(size=(40, rows.shape[1]))
    np.savez(tmp_path / "coin.npz", layer_5=rows, labels=labels)
    np.savez(tmp_path / "fresh.npz", layer_5=fresh)
    for command in [
        ["run", "data.path=coin.npz", *SMALL, "tracking.enabled=false"],
        ["fit", "results/latest", "--out", "d.safetensors"],
        ["calibrate", "d.safetensors", "fresh.npz"],
        ["score", "d.safetensors", "fresh.npz", "--out", "scores.csv"],
    ]:
        probegeom(tmp_path, *command, env=environment)
    old, table = pg.load_detector(tmp_path / "d.safetensors"), pd.read_csv(tmp_path / "scores.csv")
    assert old.about["format"] == 1
    assert old.score(fresh) == pytest.approx(table["score"])
    assert old.flag(fresh).tolist() == table["flagged"].tolist()
    with pytest.warns(UserWarning, match="30 of the 70 rows are of groups that trained"):
        old.calibrated(np.vstack([rows[:30], fresh])).save(tmp_path / "d.safetensors")
    assert pg.load_detector(tmp_path / "d.safetensors").threshold == old.threshold
    # That study knew no groups, and a fit from it finds them.
    refitted = pg.fit_detector(tmp_path / "results/latest").about["expected"][0]
    assert refitted["low"] < 0.5 < 0.75 < old.about["expected"][0]["auroc"]
