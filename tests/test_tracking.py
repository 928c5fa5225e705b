"""A sweep in MLflow: the local store and a server."""

import re
import shutil
import socket
import sqlite3
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from fixed_inputs import unrendered_figures
from running import probegeom, serving
from synthetic import save_layered_domains

from probegeom import cli
from probegeom.errors import InputError
from probegeom.pipeline.manifest import Run, read_manifest
from probegeom.pipeline.store import slugify
from probegeom.pipeline.tracking import writing
from probegeom.pipeline.tracking.client import MlflowClient
from probegeom.pipeline.tracking.database import stored_runs
from probegeom.pipeline.tracking.metrics import Rows
from probegeom.pipeline.tracking.runs import track

SWEEP = ["data.path=arrays", "name=demo", "covariance=oas", "covariance.scopes=total"]
SWEEP += ["data.families={d0$:twins}", "probe=logistic,lda", "protocol=held_out,in_sample"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A sweep whose tracking failed, as its store is not a database."""
    folder = tmp_path_factory.mktemp("swept")
    save_layered_domains(folder / "arrays", ["d0", "d1", "d2"])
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


def artifacts_of(run):
    return Path(run.info.artifact_uri.removeprefix("file://"))


@pytest.fixture(scope="module")
def tracked(swept, tmp_path_factory):
    """A store with the sweep, for tests that only read it."""
    root, study = tmp_path_factory.mktemp("store"), swept[0] / "results/latest"
    assert track(study, root) == 4
    return study, root, *runs_at(f"sqlite:///{root}/mlflow.db")


@pytest.fixture
def with_store(folder, tracked):
    shutil.copytree(tracked[1], folder / "results", dirs_exist_ok=True)
    return MlflowClient(f"sqlite:///{folder}/results/mlflow.db")


def test_a_point_is_one_run_with_the_numbers_of_its_headline_layer(tracked):
    study, _, client, runs = tracked
    assert {one.name for one in client.search_experiments()} == {"Default", "transfer"}
    summary = pd.read_csv(study / "summary.csv")
    leading = summary[summary["headline"] & (summary["predictor"] == "mahalanobis")]
    # Points that are scored in sample are optimistic, and come last.
    ranked = leading.sort_values(["protocol", "transfer_auroc"], ascending=[True, False])
    assert [run.info.run_name for run in runs] == ranked["point"].tolist()
    assert (ranked["layer"] != summary["layer"].max()).all()
    for run, (_, row) in zip(runs, ranked.iterrows(), strict=True):
        for name in ("layer", "predictor", "covariance", "scope"):
            assert run.data.params[name] == str(row[name])
        for name in ("transfer_auroc", "worst_transfer_auroc", "r2", "spearman"):
            assert run.data.metrics[name] == pytest.approx(row[name])
        assert {"sweep", "code_version", "model_commit", "data_hash"} <= set(run.data.tags)
        assert f"{row['transfer_auroc']:.2f}" in run.data.tags["mlflow.note.content"]


def test_every_predictor_and_every_layer_can_be_compared(tracked):
    study, _, client, runs = tracked
    summary, run = pd.read_csv(study / "summary.csv"), runs[-1]
    own = summary[summary["point"] == run.info.run_name]

    def curve(name):
        history = client.get_metric_history(run.info.run_id, f"by_layer/{name}")
        return pytest.approx({one.step: one.value for one in history})

    by_predictor = own.set_index("layer").groupby(["predictor", "covariance", "scope"])
    assert len(by_predictor) == 4
    for keys, rows in by_predictor:
        assert rows["transfer_auroc"].to_dict() == curve("transfer_auroc")
        for metric in ("r2", "spearman"):
            name = f"{metric}/{' '.join(key for key in keys if key != 'none')}"
            assert run.data.metrics[name] == pytest.approx(rows[metric][rows["headline"]].item())
            assert rows[metric].to_dict() == curve(name)


def test_rows_keep_their_own_numbers_whatever_their_names(tracked):
    rows = [
        Run(
            name=name,
            point=0,
            main=not k,
            params={"domain": name, "model": "m"},
            metrics={"loss": k, "detail": -k, "mean": 1.5, "n": 4 + k * 1e-15},
        )
        for k, name in enumerate(["a$ b", "a# b", "..", "数据 kl=0.1"])
    ]
    changes = {"runs": rows, "shown": ["mean"], "compared": ["loss"]}
    summary = Rows(read_manifest(tracked[0]).model_copy(update=changes))
    # The first row leads, but nothing that is only true of it passes for the point's.
    assert summary.params(rows[0]) == {"model": "m"}
    assert {key: value for key, value, _ in summary.measures(rows[0])} == {
        "mean": 1.5,
        "n": 4,
        "loss/a_ b": 0,
        "loss/a_ b/2": 1,
        "loss/none": 2,
        "loss/数据 kl_0.1": 3,
    }


def test_a_run_has_its_own_figures_and_all_share_one_file_of_the_report(tracked):
    study, _, _, runs = tracked
    for run in runs:
        number, own = f"{int(run.data.tags['probegeom.point']):03d}", artifacts_of(run)
        assert (study / f"probes/{number}-{slugify(run.info.run_name)}").is_dir()
        figures = {path.name for path in own.glob("figures/*")}
        assert figures == {path.name for path in study.glob(f"figures/{number}-*.png")} != set()
        assert (own / "report.html").read_bytes() == (study / "report.html").read_bytes()
        assert (own / "report.html").stat().st_nlink == len(runs)
        for name in ("summary.csv", "pairs.csv", "sweep/sweep-probe.png"):
            assert (own / name).exists() == (run is runs[0])


def test_a_file_system_without_links_gets_copies(folder, with_store, monkeypatch):
    monkeypatch.setattr(Path, "hardlink_to", Mock(side_effect=PermissionError))
    track(folder / "results/latest", experiment="copied")
    runs = runs_at(with_store.tracking_uri, "copied")[1]
    assert [(artifacts_of(run) / "report.html").stat().st_nlink for run in runs] == [1] * 4


def test_a_failure_to_track_keeps_the_sweep_and_names_the_command(swept):
    folder, printed = swept
    assert "Log them later with `probegeom track results/studies/demo-" in printed
    summary = pd.read_csv(folder / "results/latest/summary.csv")
    assert summary.groupby(["probe", "protocol"]).size().tolist() == [4 * 3] * 4
    figures = {path.stem for path in folder.glob("results/latest/figures/*.png")}
    assert {"sweep-probe", "sweep-protocol"} <= figures
    assert "optimistic" in (folder / "results/latest/report.html").read_text()


def test_a_study_that_is_stored_needs_no_mlflow_and_a_replaced_store_is_filled(
    folder, with_store, monkeypatch
):
    study = folder / "results/latest"
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "probegeom.pipeline.tracking.client", None)
        assert track(study) == 0
        with pytest.raises(ImportError):
            track(study, experiment="another")
    runs = runs_at(with_store.tracking_uri)[1]
    assert all(artifacts_of(run).is_relative_to(folder) for run in runs)
    database, other = folder / "results/mlflow.db", folder / "other.db"
    with_store.rename_experiment(runs[0].info.experiment_id, "another project's")
    shutil.copyfile(database, other)
    assert (track(study), track(study)) == (4, 0)
    shutil.copyfile(other, database)
    assert (track(study), track(study)) == (4, 0)
    database.unlink()
    assert stored_runs(database.parent, "transfer", read_manifest(study).key) == []


def test_an_interrupted_run_is_completed_and_a_deleted_one_stays_deleted(folder, with_store):
    study, client = folder / "results/latest", with_store
    log = partial(track, study, experiment="cut")
    assert log() == 4
    best, cut, *_ = runs_at(client.tracking_uri, "cut")[1]
    client.update_run(cut.info.run_id, status="RUNNING")
    client.set_tag(cut.info.run_id, "mlflow.note.content", "My own note")
    client.delete_run(best.info.run_id)
    assert (log(), log()) == (1, 0)
    runs = runs_at(client.tracking_uri, "cut")[1]
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    assert runs[0].data.tags["mlflow.note.content"].endswith("My own note")
    assert (artifacts_of(runs[0]) / "summary.csv").exists()
    client.delete_experiment(best.info.experiment_id)
    with pytest.raises(InputError, match="'cut' is deleted"):
        log()


@pytest.mark.journey
def test_a_remote_server_gets_runs_and_artifacts(folder, monkeypatch):
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    command = ["mlflow", "server", "--backend-store-uri", "sqlite:///remote.db", "--workers", "1"]
    with serving([*command, "--host", "127.0.0.1"], folder) as (address, _):
        assert "4 runs logged" in probegeom(folder, "track", "--uri", address).stdout
        assert track(folder / "results/latest", uri=address) == 0
        monkeypatch.setattr(writing, "MAX_COPIED_BYTES", 1000)
        assert track(folder / "results/latest", uri=address, experiment="large") == 4
        (client, small), (_, large) = runs_at(address), runs_at(address, "large")
        names = [{one.path for one in client.list_artifacts(x.info.run_id)} for x in small + large]
    assert names[0] == names[4] >= {"figures", "report.html", "summary.csv", "pairs.csv"}
    assert names[1:4] + names[5:] == [{"figures", "report.html"}] * 3 + [{"figures"}] * 3
    link = f"runs/{large[0].info.run_id}/artifacts/report.html"
    assert all(link in run.data.tags["mlflow.note.content"] for run in large)
    assert not (folder / "results/mlflow.db").exists()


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
    assert len(runs_at(uri)[1]) == 4


def test_a_port_that_is_taken_is_refused_before_a_browser_opens(folder):
    (folder / "results/mlflow.db").touch()
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(SystemExit, match=r"Choose another with --port\.$"),
    ):
        cli.main(["ui", "--port", str(taken.getsockname()[1])])


def test_a_failed_upload_loses_nothing_else_and_track_finishes_it(folder, monkeypatch, tracked):
    upload = MlflowClient.log_artifact

    def failing(client, run, path, *others):
        if path.endswith("summary.csv"):
            raise OSError("the bucket is full")
        upload(client, run, path, *others)

    def contents(runs):
        return [
            (one.data.metrics, sorted(x.name for x in artifacts_of(one).rglob("*"))) for one in runs
        ]

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_artifact", failing)
        done = probegeom(folder, "track", check=False)
    assert "lacks 1 of their files (summary.csv: the bucket is full)" in done.stderr
    client, runs = runs_at(uri := f"sqlite:///{folder}/results/mlflow.db")
    expected = contents(tracked[3])
    assert contents(runs) == [
        (x, [one for one in names if one != "summary.csv"]) for x, names in expected
    ]
    assert "1 run logged" in probegeom(folder, "track").stdout
    assert contents(runs_at(uri)[1]) == expected
    assert len(client.get_metric_history(runs[0].info.run_id, "transfer_auroc")) == 1
    assert "already logged" in probegeom(folder, "track").stdout


@pytest.mark.parametrize(
    ("revision", "message"), [("f" * 12, "newer MLflow"), ("451aebb31d03", "mlflow db upgrade")]
)
def test_a_database_of_another_mlflow_is_not_called_damaged(folder, tracked, revision, message):
    shutil.copy(tracked[1] / "mlflow.db", path := folder / "results/mlflow.db")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = ?", [revision])
    assert message in probegeom(folder, "track", "--experiment=other", check=False).stderr


def test_a_folder_with_marks_of_a_uri_in_its_name_gets_its_store(swept, tmp_path):
    root = tmp_path / "what? 100%25"
    assert track(swept[0] / "results/latest", root) == 4
    assert list(tmp_path.iterdir()) == [root]
    assert len(list(root.glob("mlflow-artifacts/*/artifacts/report.html"))) == 4
    assert track(swept[0] / "results/latest", root) == 0
