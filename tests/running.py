"""Running the real command, as a user would."""

import re
import subprocess
import sys

SMALL_DATA = ["data.domains=[cities,neg_cities,larger_than]", "data.max_rows=80"]


def probegeom(folder, *arguments, check=True, **options):
    command = [sys.executable, "-m", "probegeom", *map(str, arguments)]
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
