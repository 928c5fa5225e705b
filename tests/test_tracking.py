"""A sweep in MLflow: the local store and a server."""

import re
import shutil
import socket

import pandas as pd
import pytest
from fixed_inputs import unrendered_figures
from running import probegeom, serving
from synthetic import save_domains

from probegeom import cli
from probegeom.pipeline.tracking.client import MlflowClient
from probegeom.pipeline.tracking.runs import track
from probegeom.pipeline.tracking.views import find_pages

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
    with unrendered_figures():
        printed = probegeom(folder, "run", *SWEEP).stdout
    (folder / "results/mlflow.db").unlink()
    return folder, printed


@pytest.fixture
def folder(swept, in_empty_folder):
    shutil.copytree(swept[0] / "results", in_empty_folder / "results", symlinks=True)
    return in_empty_folder


def runs_at(uri, experiment="transfer"):
    client = MlflowClient(uri)
    return client, client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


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
    assert (track(study), track(study)) == ((16, 4), (0, 0))
    client, runs = runs_at(f"sqlite:///{folder}/results/mlflow.db")
    logged = pd.DataFrame(run.data.params | run.data.metrics for run in runs)
    keys = ["probe", "protocol", "predictor"]
    expected = pd.read_csv(study / "summary.csv").set_index(keys)["r2"].sort_index()
    pd.testing.assert_series_equal(logged.set_index(keys)["r2"].sort_index(), expected)
    assert len({run.info.run_name for run in runs}) == 16
    assert {"sweep", "code_version", "model_commit", "data_hash"} <= set(runs[0].data.tags)

    client.update_run(runs[0].info.run_id, status="RUNNING")
    client.delete_run(runs[1].info.run_id)
    assert track(study) == (1, 0)
    assert len(runs_at(client.tracking_uri)[1]) == 15


@pytest.mark.journey
def test_a_remote_server_gets_runs_and_artifacts(folder, monkeypatch):
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    command = ["mlflow", "server", "--backend-store-uri", "sqlite:///remote.db", "--workers", "1"]
    with serving([*command, "--host", "127.0.0.1"], folder) as (address, _):
        assert "16 runs logged" in probegeom(folder, "track", "--uri", address).stdout
        assert track(folder / "results/latest", uri=address) == (0, 0)
        client, runs = runs_at(address)
        assert len(runs_at(address, "transfer-points")[1]) == 4
        names = {artifact.path for artifact in client.list_artifacts(runs[0].info.run_id)}
    assert len(runs) == 16
    assert {"figures", "report.html", "summary.csv", "pairs.csv"} <= names
    assert not (folder / "results/mlflow.db").exists()


def test_deleted_points_stay_deleted_and_stop_nothing(folder):
    track(folder / "results/latest")
    client = MlflowClient(f"sqlite:///{folder}/results/mlflow.db")
    client.delete_experiment(client.get_experiment_by_name("transfer-points").experiment_id)
    assert track(folder / "results/latest") == (0, 0)
    assert list(find_pages(folder / "results", None)) == ["All of transfer"]


def test_an_unused_tracking_uri_is_pointed_out_but_not_shown(folder, swept, monkeypatch, capsys):
    shutil.copytree(swept[0] / "arrays", folder / "arrays")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{folder}/secret.db")
    with pytest.raises(SystemExit, match="There is no results/mlflow") as ending:
        cli.main(["ui"])
    printed = ["".join(capsys.readouterr()) + str(ending.value)]
    for command in (["track"], ["run", *SWEEP]):
        done = probegeom(folder, *command)
        printed.append(done.stdout + done.stderr)
    assert all("MLFLOW_TRACKING_URI is set, but" in text for text in printed)
    assert "secret" not in "".join(printed)
    assert not (folder / "secret.db").exists()
    advised = re.search("add '(.*)'", done.stdout)[1]
    assert "is set" not in probegeom(folder, "run", *SWEEP, advised).stdout
    assert len(runs_at(uri)[1]) == 16


def test_a_port_that_is_taken_is_refused_before_a_browser_opens(folder):
    (folder / "results/mlflow.db").touch()
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(SystemExit, match=r"Choose another with --port\.$"),
    ):
        cli.main(["ui", "--port", str(taken.getsockname()[1])])
