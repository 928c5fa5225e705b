"""A sweep in MLflow: the local store, a server, and the UI in a browser."""

import os
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from running import probegeom, serving
from synthetic import save_domains

from probegeom.pipeline.tracking.runs import MlflowClient, track

SWEEP = ["data.path=arrays", "name=demo", "covariance=oas", "covariance.scopes=total"]
SWEEP += ["data.families={d0$:twins}", "probe=logistic,lda", "protocol=held_out,in_sample"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A sweep whose tracking failed, as its store is not a database."""
    folder = tmp_path_factory.mktemp("swept")
    save_domains(folder / "arrays", n_domains=3)
    (folder / "arrays/d0.npz").rename(folder / "arrays/d0$.npz")  # No key for MLflow as it is.
    (folder / "results").mkdir()
    (folder / "results/mlflow.db").write_text("damaged " * 20)
    printed = probegeom(folder, "run", *SWEEP).stdout
    (folder / "results/mlflow.db").unlink()
    return folder, printed


@pytest.fixture
def folder(swept, in_empty_folder):
    shutil.copytree(swept[0] / "results", in_empty_folder / "results", symlinks=True)
    return in_empty_folder


def runs_at(uri):
    client = MlflowClient(uri)
    return client, client.search_runs([client.get_experiment_by_name("transfer").experiment_id])


def test_a_failure_to_track_keeps_the_sweep_and_names_the_command(swept):
    folder, printed = swept
    assert "Log them later with `probegeom track results/studies/demo-" in printed
    summary = pd.read_csv(folder / "results/latest/summary.csv")
    assert summary.groupby(["probe", "protocol"]).size().tolist() == [4] * 4
    figures = {path.stem for path in folder.glob("results/latest/figures/*.png")}
    assert {"sweep-probe", "sweep-protocol"} <= figures
    assert "optimistic" in printed


def test_a_store_is_rebuilt_and_an_interrupted_run_completed(folder):
    study = folder / "results/latest"
    assert (track(study), track(study)) == (16, 0)
    client, runs = runs_at(f"sqlite:///{folder}/results/mlflow.db")
    logged = pd.DataFrame(run.data.params | run.data.metrics for run in runs)
    keys = ["probe", "protocol", "predictor"]
    expected = pd.read_csv(study / "summary.csv").set_index(keys)["r2"].sort_index()
    pd.testing.assert_series_equal(logged.set_index(keys)["r2"].sort_index(), expected)
    assert len({run.info.run_name for run in runs}) == 16
    assert {"sweep", "code_version", "model_commit", "data_hash"} <= set(runs[0].data.tags)

    client.update_run(runs[0].info.run_id, status="RUNNING")
    client.delete_run(runs[1].info.run_id)
    assert track(study) == 1
    assert len(runs_at(client.tracking_uri)[1]) == 15


def test_a_remote_server_gets_runs_and_artifacts(folder, monkeypatch):
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    command = ["mlflow", "server", "--backend-store-uri", "sqlite:///remote.db", "--workers", "1"]
    with serving([*command, "--host", "127.0.0.1"], folder) as address:
        assert "16 runs logged" in probegeom(folder, "track", "--uri", address).stdout
        assert track(folder / "results/latest", uri=address) == 0
        client, runs = runs_at(address)
        names = {artifact.path for artifact in client.list_artifacts(runs[0].info.run_id)}
    assert len(runs) == 16
    assert {"figures", "report.html", "summary.csv", "pairs.csv"} <= names
    assert not (folder / "results/mlflow.db").exists()


@pytest.mark.skipif(
    not shutil.which("chromium") and not os.environ.get("CI"), reason="needs chromium"
)
def test_the_ui_lists_the_sweeps_runs_with_their_r2(folder):
    track(folder / "results/latest")
    leading = pd.read_csv(folder / "results/latest/summary.csv").iloc[0]
    with serving(["probegeom", "ui"], folder) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1800, "height": 1000})
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto(f"{address}/#/experiments/1/runs")
        expect(page.get_by_text("16 matching runs")).to_be_visible(timeout=60_000)
        page.get_by_role(
            "link", name="mahalanobis oas total layer=5 probe=logistic protocol=held_out"
        ).click()
        r2 = page.get_by_role("row").filter(has=page.get_by_text("r2", exact=True))
        expect(r2).to_contain_text(f"{leading.r2:.10f}"[:6], timeout=60_000)
        browser.close()
