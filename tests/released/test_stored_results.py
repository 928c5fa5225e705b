"""A folder of results that the first release writes, from the git history, opens in this one."""

import io
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from fixed_inputs import ARRAYS, TEXT, save_inputs
from running import probegeom

import probegeom as pg
from probegeom.pipeline.tracking.client import MlflowClient

RELEASE = "150dc90"
ROOT = Path(__file__).parents[2]
SMALL = ["covariance=oas", "covariance.scopes=total"]
# What a rerun corrects, as docs/results.md says. The three domains of text have no intervals.
INTERVALS = ["r2_low", "r2_high", "spearman_low", "spearman_high"]
CORRECTED = {"text": {"shuffled_auroc"}, "arrays": {"shuffled_auroc", *INTERVALS}}

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs the git history")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    code, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("written")
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for member in files:
            if member.isfile():
                (code / member.name).parent.mkdir(parents=True, exist_ok=True)
                (code / member.name).write_bytes(files.extractfile(member).read())
    save_inputs(folder)
    environment = os.environ | {"PYTHONPATH": str(code / "src")}
    for overrides in (["name=arrays", *ARRAYS], ["name=text", *TEXT]):
        done = probegeom(folder, "run", *overrides, *SMALL, env=environment)
        assert str(code) in done.stderr
    predicted = probegeom(folder, "predict", "results/latest", "texts/a.csv", env=environment)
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
    probegeom(folder, "run", f"name={name}", *overrides, *SMALL, "tracking.enabled=false")
    assert len(extracted) >= 12
    assert written_at(folder, "activations") == extracted
    for title, before in tables.items():
        after = pd.read_csv(folder / "results/latest" / title)
        kept = [column for column in before if column not in CORRECTED[name]]
        pd.testing.assert_frame_equal(after[kept], before[kept], atol=1e-9)
        for column in before.columns.difference(kept):
            assert after[column].isna().equals(before[column].isna())
            assert (after[column] - before[column]).abs().max() > 1e-3


def test_its_probes_load_and_predict_as_they_did(folder, written):
    assert list(pg.load_probes(folder / "results/latest")) == ["a", "b", "c"]
    printed = probegeom(folder, "predict", "results/latest", "texts/a.csv").stdout
    assert printed.partition("\nNext, ")[0] == written[1]
    saved = pg.load_probes(folder / "results/latest")["a"].layers
    detector = pg.fit_detector(folder / "results/latest", domains="a")
    assert detector.weights == pytest.approx(saved[detector.about["layer"]].weights)
    (arrays,) = folder.glob("results/studies/arrays-*")
    assert pg.predict(arrays, folder / "arrays/a.npz").probes["probe"][0] in "ab"


def test_pruning_keeps_it_and_its_runs_open_with_their_artifacts(folder):
    kept = written_at(folder, "activations") | written_at(folder, "imported")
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
