"""Running the real command, as a user would."""

import csv
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from probegeom.data.builtin.catalogue import builtin_domain
from probegeom.data.domain import limit_rows

SMALL_DATA = ["data.domains=[cities,neg_cities,larger_than]", "data.max_rows=80"]


def probegeom(folder, *arguments, **options):
    return _module("probegeom", folder, *arguments, **options)


def snakemake(folder, *arguments, **options):
    return _module("snakemake", folder, *arguments, **options)


def _module(name, folder, *arguments, check=True, **options):
    command = [sys.executable, "-m", name, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def jobs_of(done):
    """The jobs in Snakemake's table, but for the final one, which always runs."""
    table = (done.stdout + done.stderr).split("Job stats:")[1].split("total")[0]
    counts = {rule: int(n) for rule, n in re.findall(r"^(\w+) +(\d+)$", table, re.MULTILINE)}
    assert counts.pop("all") == 1
    return counts


def planned_jobs(folder, *overrides):
    return jobs_of(probegeom(folder, "run", *overrides, "--", "--dry-run"))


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
