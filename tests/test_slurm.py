"""Sweeps, predictions and scores on a real cluster. `.ci/start-slurm` makes one of one node."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from subprocess import PIPE

import pandas as pd
import pytest
from running import probegeom, save_text_domain

import probegeom as pg

SWEEP = ["data.path=data", "model.name=model", "model.dtype=float32", "model.device=cpu"]
SWEEP += ["model.shards=2", "probe=logistic,lda", "covariance=oas", "name='a \"b\" $(false)'"]
# For a cluster of two cores and no accounting.
FLAGS = ["--cores", "2", "--slurm-status-command", "squeue"]
FLAGS += ["--slurm-init-seconds-before-status-checks", "3", "--seconds-between-status-checks", "2"]

pytestmark = pytest.mark.slurm


@pytest.fixture(scope="module")
def local(tmp_path_factory, tiny_llama):
    folder = tmp_path_factory.mktemp("local")
    shutil.copytree(tiny_llama, folder / "model")
    for name in ("cities", "fiction", "uses"):
        save_text_domain(folder / "data", name)
    save_text_domain(folder / "new", "ethics")
    probegeom(folder, "run", *SWEEP, "tracking.enabled=false", draw=False)
    probegeom(folder, "fit", point_in(folder), "--out", "detector.safetensors")
    return folder


def point_in(folder):
    return min(folder.glob("results/latest/probes/*")).relative_to(folder)


def submitted(printed):
    return re.findall(r"submitted with SLURM jobid (\d+)", printed)


def with_first_job_cancelled(folder, *arguments):
    """Run the command, cancel its job once that is running, and return what it printed."""
    command = [sys.executable, "-m", "probegeom", *map(str, arguments), "--slurm", "--", *FLAGS]
    with subprocess.Popen(command, cwd=folder, stdout=PIPE, stderr=PIPE, text=True) as run:
        (job,) = next(filter(None, map(submitted, run.stderr)))
        while (state := described(job)["JobState"]) == "PENDING":
            time.sleep(0.1)
        assert state == "RUNNING"
        subprocess.run(["scancel", job], check=True)
        messages, printed = run.stderr.read(), run.stdout.read()
    assert run.returncode == 0, messages
    (again,) = submitted(messages)
    assert [described(one)["JobState"] for one in (job, again)] == ["CANCELLED", "COMPLETED"]
    return printed


def described(job):
    text = subprocess.check_output(["scontrol", "show", "job", job], text=True)
    return dict(re.findall(r"(\w+)=(\S*)", text))


def test_a_sweep_on_slurm_equals_the_local_one(local, tmp_path):
    cluster = tmp_path / "cluster"
    shutil.copytree(local, cluster, ignore=shutil.ignore_patterns("results", ".snakemake"))
    done = probegeom(cluster, "run", "--slurm", *SWEEP, "--", *FLAGS, "--retries=0", timeout=900)

    # Two shards, one group of fits, one of analyses, and the report.
    assert len(submitted(done.stderr)) == 5
    assert (cluster / "results/mlflow.db").exists()
    assert (cluster / "results/latest").readlink() == (local / "results/latest").readlink()
    for name in ("summary.csv", "pairs.csv"):
        tables = (pd.read_csv(folder / "results/latest" / name) for folder in (cluster, local))
        pd.testing.assert_frame_equal(*tables, atol=1e-6)


def test_predict_outlives_a_cancelled_job_and_fit_finds_its_activations(local, tmp_path):
    cluster = shutil.copytree(local, tmp_path / "cluster", symlinks=True)
    arguments = [point_in(local), "new/ethics.csv"]
    printed = with_first_job_cancelled(cluster, "predict", *arguments, "--json")
    expected = probegeom(local, "predict", *arguments, "--json").stdout
    tables = (pd.DataFrame(json.loads(one)["probes"]) for one in (printed, expected))
    pd.testing.assert_frame_equal(*tables, atol=1e-6)
    done = probegeom(
        cluster, "fit", *arguments, "--out=adapted.safetensors", "--slurm", "--", *FLAGS
    )
    assert submitted(done.stderr) == []


def test_score_outlives_a_cancelled_job_and_needs_no_results(local, tmp_path):
    for name in ("model", "new"):
        shutil.copytree(local / name, tmp_path / name)
    arguments = ["score", local / "detector.safetensors", "new/ethics.csv", "model.device=cpu"]
    arguments += ["--model=model"]
    printed = with_first_job_cancelled(tmp_path, *arguments, "--html=cluster.html")
    expected = probegeom(tmp_path, *arguments, "--html=local.html").stdout
    tables = (pd.read_csv(io.StringIO(one)) for one in (printed, expected))
    pd.testing.assert_frame_equal(*tables, atol=1e-4)
    pages = [re.sub(r"[-\d.]+", "", path.read_text()) for path in tmp_path.glob("*.html")]
    assert pages[0] == pages[1]
    assert {path.name for path in tmp_path.glob("*/")} == {"model", "new", ".snakemake"}


def test_calibrate_carry_and_fit_run_there_with_the_clusters_own_profile(local, tmp_path):
    cluster = shutil.copytree(local, tmp_path / "cluster", symlinks=True)
    (cluster / "lab").mkdir()
    (cluster / "lab/config.yaml").write_text("default-resources:\n  slurm_extra: \"'--nice=7'\"\n")
    save_text_domain(cluster / "new", "neg_ethics")
    rows = ["detector.safetensors", "new/ethics.csv", "model.device=cpu"]
    for words in (
        ["calibrate", *rows, "--fpr=0.2"],
        ["carry", *rows, "--model=model", "--controls=new/neg_ethics.csv", "--fpr=0.2"],
        ["fit", point_in(local), "new/neg_ethics.csv"],
    ):
        done = probegeom(
            cluster, *words, "--out=there.st", "--slurm", "--", *FLAGS, "--profile=lab"
        )
        (job,) = submitted(done.stderr)
        assert described(job)["Nice"] == "7"
        probegeom(cluster, *words, "--out=here.st")
        there, here = (pg.load_detector(cluster / name) for name in ("there.st", "here.st"))
        assert (there.threshold, *there.weights) == pytest.approx(
            (here.threshold, *here.weights), abs=1e-4
        )
        for name in ("there.st", "here.st"):
            (cluster / name).unlink()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["model.device=auto", "--", "--set-resources", "extract:gpu=2"], ["--gpus=2"]),
        (
            ["model.device=auto", "--", "--set-resources", "extract:gres=gpu:a100:2"],
            ["--gres=gpu:a100:2"],
        ),
        (["model.device=cpu", "--"], []),
    ],
)
def test_gpus_are_asked_for_once_and_on_one_node(local, tmp_path, words, expected):
    """This cluster has none, so the request is read from a stand-in for `sbatch`."""
    cluster = shutil.copytree(local, tmp_path / "cluster", symlinks=True)
    (tmp_path / "sbatch").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\nexit 1\n')
    (tmp_path / "sbatch").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    save_text_domain(cluster / "new", "ethics", max_rows=40)  # Not extracted yet.
    arguments = [
        "predict",
        point_in(local),
        "new/ethics.csv",
        "--slurm",
        *words,
        *FLAGS,
        "--retries=0",
    ]
    assert probegeom(cluster, *arguments, env=environment, check=False, timeout=300).returncode
    asked = (tmp_path / "asked").read_text().partition("--wrap")[0].split()
    assert [word for word in asked if word.startswith(("--gpus", "--gres"))] == expected
    assert "--nodes=1" in asked
    assert not expected or not any(word.startswith("--ntasks") for word in asked)
