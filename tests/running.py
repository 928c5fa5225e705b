"""Running the command as a user would: in this process, unless the process matters."""

import csv
import io
import logging
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import time
import warnings
from collections import Counter
from contextlib import chdir, contextmanager, nullcontext, redirect_stderr, redirect_stdout
from unittest.mock import patch

from fixed_inputs import unrendered_figures

from probegeom import cli
from probegeom.data.builtin.catalogue import builtin_domain
from probegeom.data.domain import limit_rows
from probegeom.pipeline.adapter.schedule import Schedule
from probegeom.pipeline.adapter.worker import run_in_process
from probegeom.pipeline.locations import CONFIG_DIR_VARIABLE
from probegeom.pipeline.publishing import publish
from probegeom.pipeline.study import plan_study
from probegeom.studies import find_study

SMALL_DATA = ["data.domains=[cities,neg_cities,larger_than]", "data.max_rows=80"]


def probegeom(folder, *arguments, check=True, draw=True, **options):
    """The command in this process, where `run` computes its jobs without Snakemake. What only a
    process or Snakemake can do, such as `env=` or flags after `--`, is left to `launch`.
    `draw=False` leaves the figures' files empty, which saves most of a small study's time."""
    words = list(map(str, arguments))
    if options or words[:1] == ["ui"] or {"--", "--slurm", "--verbose"} & set(words):
        return launch(folder, *words, check=check, **options)
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    with (
        chdir(folder),
        redirect_stdout(streams[0]),
        redirect_stderr(streams[1]),
        _as_in_a_new_process(),
        patch("probegeom.cli.run.main", _run_without_snakemake),
        nullcontext() if draw else unrendered_figures(),
    ):
        status = _status_of(words)
    printed = [stream.buffer.getvalue().decode().replace("\r\n", "\n") for stream in streams]
    return _checked(subprocess.CompletedProcess(words, status, *printed), check)


def launch(folder, *arguments, **options):
    """The command in a process of its own."""
    return _module("probegeom", folder, *arguments, **options)


def launch_for_imports(folder, *arguments):
    """Also gives the modules that the process imported."""
    done = launch(folder, *arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"^import time:.*\| +(\S+)$", done.stderr, re.MULTILINE))
    assert "numpy" in imported
    return done, imported


def snakemake(folder, *arguments, **options):
    return _module("snakemake", folder, *arguments, **options)


def _module(name, folder, *arguments, check=True, **options):
    command = [sys.executable, "-m", name, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)
    return _checked(done, check)


def _checked(done, check):
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def _status_of(words):
    try:
        cli.main(words)
    except SystemExit as ending:
        if not isinstance(ending.code, str):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
        return 1
    return 0


@contextmanager
def _as_in_a_new_process():
    """Warnings and logs go to standard error, and what a command sets for its process is undone."""
    logger, handler = logging.getLogger("probegeom"), logging.StreamHandler()
    presets = os.environ.get(CONFIG_DIR_VARIABLE)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            for category in (UserWarning, RuntimeWarning):
                warnings.simplefilter("default", category)
            warnings.showwarning = lambda text, *_: print(f"warning: {text}", file=sys.stderr)
            yield
    finally:
        logger.removeHandler(handler)
        os.environ.pop(CONFIG_DIR_VARIABLE, None)
        if presets is not None:
            os.environ[CONFIG_DIR_VARIABLE] = presets


def _schedule(overrides, forced=()):
    schedule = Schedule.of(plan_study(overrides, find_study))
    schedule.find_due(one for one, task in schedule.tasks.items() if task.stage.rule in forced)
    return pickle.loads(pickle.dumps(schedule))  # As it reaches Snakemake's jobs.


def _run_without_snakemake(arguments):
    schedule = _schedule(arguments.overrides)
    run_in_process(schedule)
    publish(schedule.study, schedule.tracking)


def force(folder, overrides, rules):
    """Compute what `-R` with these rules would."""
    with chdir(folder), unrendered_figures():
        run_in_process(_schedule(overrides, rules))


def planned_jobs(folder, *overrides):
    """How many jobs of each rule a run would start."""
    with chdir(folder):
        return dict(Counter(job.stage.rule for job in _schedule(overrides).due_jobs()))


def jobs_of(done):
    """The jobs in Snakemake's table, but for the final one, which always runs."""
    table = (done.stdout + done.stderr).split("Job stats:")[1].split("total")[0]
    counts = {rule: int(n) for rule, n in re.findall(r"^(\w+) +(\d+)$", table, re.MULTILINE)}
    assert counts.pop("all") == 1
    return counts


def save_text_domain(folder, name, max_rows=80):
    """A built-in domain as a user's CSV file."""
    folder.mkdir(exist_ok=True)
    with (folder / f"{name}.csv").open("w", newline="") as file:
        rows = limit_rows(builtin_domain(name), max_rows).rows
        csv.writer(file).writerows(
            [("text", "label", "group"), *((r.text, r.label, r.group) for r in rows)]
        )


@contextmanager
def serving(command, folder, **options):
    """Start a server on a free loopback port, and give its address and process once it answers."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", *command, "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, start_new_session=True, **options) as server:
        try:
            deadline = time.monotonic() + 120
            while not _answers(port):
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.3)
            yield f"http://127.0.0.1:{port}", server
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def _answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
