"""A run without Snakemake's flags, which plans and publishes in the command's own process."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import chdir

import pytest
from running import SMALL_DATA, force, launch, launch_for_imports, planned_jobs, probegeom
from synthetic import save_domains

from probegeom.pipeline.adapter import running
from probegeom.pipeline.adapter.command import VERBOSE_VARIABLE
from probegeom.pipeline.adapter.schedule import Schedule
from probegeom.pipeline.locations import WORKFLOW_ROOT
from probegeom.pipeline.study import plan_study
from probegeom.pipeline.tracking.database import stored_runs
from probegeom.studies import find_study

TRACKED = ["data.path=arrays", "splits=1", "covariance=oas"]
STUDY = [*TRACKED, "tracking.enabled=false"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    save_domains(folder / "arrays", n_domains=3)
    probegeom(folder, "run", *STUDY, draw=False)
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy", symlinks=True)


def test_the_digest_is_that_of_the_shipped_files():
    """If `running.run` still does all that the rule `all` does, give SHIPPED_DIGEST this value."""
    assert running.final_rule_digest() == running.SHIPPED_DIGEST


@pytest.mark.parametrize("flags", ["", "--cores 2", "--cores=all", "-c1"])
def test_a_count_of_cores_leaves_a_run_plain(flags):
    assert running.is_plain(flags.split())


@pytest.mark.parametrize("flags", ["-n", "-R probe", "-c1 -F", "-d other", "-c 1 results/latest/x"])
def test_other_flags_are_left_to_snakemake(flags):
    assert not running.is_plain(flags.split())


@pytest.mark.parametrize("variable", [VERBOSE_VARIABLE, "SNAKEMAKE_PROFILE"])
def test_so_is_a_verbose_run_or_one_with_a_profile(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert not running.is_plain([])


@pytest.mark.parametrize("edited", running.FINAL_RULE_FILES)
def test_so_is_a_workflow_that_the_user_has_edited(tmp_path, monkeypatch, edited):
    shutil.copytree(WORKFLOW_ROOT / "workflow", tmp_path / "workflow")
    shutil.copy(WORKFLOW_ROOT / "Snakefile", tmp_path)
    monkeypatch.setattr(running, "WORKFLOW_ROOT", tmp_path)
    assert running.is_plain([])
    with (tmp_path / edited).open("a") as file:
        print("print('Mine')", file=file)
    assert not running.is_plain([])


def test_a_cluster_is_always_left_to_snakemake(in_empty_folder, monkeypatch):
    monkeypatch.setattr(os, "execv", lambda _, command: sys.exit(command))
    with pytest.raises(SystemExit) as ending:
        running.run(STUDY, find_study, [], slurm=True)
    assert str(WORKFLOW_ROOT / "workflow/profiles/slurm") in ending.value.code


def alter_summary(folder):
    path = folder / "results/latest/summary.csv"
    path.write_bytes(path.read_bytes()[::-1])


def force_and_stop_early(folder):
    shutil.move(folder / "results/studies", folder / "kept")
    force(folder, STUDY, ["regress"])
    shutil.rmtree(folder / "results/studies")
    shutil.move(folder / "kept", folder / "results/studies")


@pytest.mark.parametrize(
    ("change", "is_done"),
    [
        (lambda folder: shutil.rmtree(folder / "results/imported"), True),
        (lambda folder: (folder / "results/latest/report.html").unlink(), False),
        (lambda folder: save_domains(folder / "arrays", n_domains=3, seed=1), False),
        (alter_summary, False),
        (force_and_stop_early, False),
    ],
)
def test_a_study_is_done_just_when_no_job_is_due(folder, change, is_done):
    change(folder)
    with chdir(folder):
        assert Schedule.of(plan_study(STUDY, find_study)).is_done() == is_done
    assert bool(planned_jobs(folder, *STUDY)) != is_done


@pytest.mark.journey
def test_a_run_logs_its_study_and_the_next_only_publishes_it(folder):
    study = (folder / "results/latest").resolve()
    (study / "report.html").unlink()
    (folder / ".snakemake/locks").mkdir(parents=True)
    (folder / ".snakemake/locks/0.output.lock").write_text(
        f"results/studies/{study.name}/stage.json"
    )
    (folder / "hydra.py").write_text("raise SystemExit('This shadows a package.')")
    first = launch(folder, "run", *TRACKED)
    assert first.stdout.count("Report:") == 1
    assert (study / "report.html").exists()
    runs = stored_runs(folder / "results", "transfer", study.name.rpartition("-")[2])
    assert [run.status for run in runs] == ["FINISHED"]

    (folder / "results/latest").unlink()
    second, imported = launch_for_imports(folder, "run", *TRACKED)
    assert second.stdout == first.stdout
    assert (folder / "results/latest").resolve() == study
    assert not imported & {"snakemake", "mlflow", "pandas", "ml_dtypes"}


@pytest.mark.journey
def test_a_job_that_fails_ends_the_run_with_its_cause_and_publishes_nothing(folder):
    before = (folder / "results/latest").resolve()
    (path,) = folder.glob("results/compare/*/comparison.safetensors")
    path.write_bytes(path.read_bytes()[::-1])
    done = launch(folder, "run", *STUDY, "study.weak_auroc=0.7", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{path.name} is missing or damaged" in done.stderr.splitlines()[-1]
    assert (folder / "results/latest").resolve() == before


@pytest.mark.journey
@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_a_run_that_is_stopped_fails_and_publishes_nothing(folder, send, number):
    before = (folder / "results/latest").resolve()
    command = [sys.executable, "-m", "probegeom", "run", *STUDY, "seed=1"]
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    # A shell's background job ignores SIGINT, and so would its children.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=folder, **options) as run:
        while not any(folder.glob("results/logs/*/probe-*.log")):
            assert run.poll() is None
            time.sleep(0.01)
        send(run.pid, number)
        assert "Report:" not in run.communicate()[0]
    assert run.returncode
    assert (folder / "results/latest").resolve() == before
    assert not any(folder.glob(".snakemake/locks/*"))


@pytest.mark.journey
def test_a_command_whose_reader_has_gone_ends_quietly(tiny_llama, tmp_path):
    command = [sys.executable, "-m", "probegeom", "check", f"model.name={tiny_llama}", *SMALL_DATA]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", 141)
