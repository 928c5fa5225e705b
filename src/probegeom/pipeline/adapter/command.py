"""Starting Snakemake: for the command line, and for outputs that the library needs."""

import os
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from probegeom.errors import InputError
from probegeom.pipeline.adapter.schedule import Schedule
from probegeom.pipeline.adapter.worker import FAILURES, read_notes, run_in_process
from probegeom.pipeline.locations import SCRATCH, WORKFLOW_ROOT
from probegeom.pipeline.plan import Plan
from probegeom.pipeline.presence import live_run
from probegeom.pipeline.store import Stored

# -P keeps a file in the working folder from shadowing a package.
PYTHON = [sys.executable, "-P"]
SNAKEMAKE = [*PYTHON, "-m", "snakemake"]
PROFILE_VARIABLE = "SNAKEMAKE_PROFILE"
REQUEST_VARIABLE = "PROBEGEOM_REQUEST"
# Snakemake's own --verbose has the same effect, but adds its debugging messages.
VERBOSE_VARIABLE = "PROBEGEOM_VERBOSE"
# What profiles/default says. Snakemake would announce a profile at the start of every run.
LOCAL_FLAGS = ["--cores=all", "--rerun-triggers=mtime", "--rerun-incomplete", "--scheduler=greedy"]

# Whether to submit to a cluster, or the flags for Snakemake to submit with.
Slurm = bool | Sequence[str]


def snakemake_arguments(arguments: Sequence[str], *, slurm: bool) -> list[str]:
    """Of several profiles the last wins, and a workflow's profile comes after all. So ours is an
    ordinary one, and comes first."""
    _check_cache()
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--profile", action="append")
    named, others = parser.parse_known_args(arguments)
    own = named.profile or [os.environ.get(PROFILE_VARIABLE)]
    # `predict` starts Snakemake in the study's folder.
    profiles = [
        str(Path(x).absolute()) if Path(x).exists() else x for x in own if x and x != "none"
    ]
    has_workflow_profile = any(word.startswith("--workflow-profile") for word in others)
    if slurm or profiles or has_workflow_profile:
        ours = WORKFLOW_ROOT / ("workflow/profiles/slurm" if slurm else "profiles/default")
        defaults = [word for one in (ours, *profiles) for word in ("--profile", str(one))]
    else:
        defaults = ["--profile=none", *LOCAL_FLAGS]
    defaults += [] if has_workflow_profile else ["--workflow-profile=none"]
    return [*defaults, "--snakefile", str(WORKFLOW_ROOT / "Snakefile"), *others]


def make(plan: Plan, targets: list[Stored], *, slurm: Slurm) -> None:
    """Compute those of `targets` that are missing or damaged: in this process, or else on a
    cluster. The plan's paths must be absolute. `results/latest` is left alone."""
    if all(target.is_whole(thorough=True) for target in targets):
        return
    schedule = Schedule(plan.root, plan.tasks, targets)
    if slurm:
        _submit(schedule, flags=[] if slurm is True else slurm)
    else:
        with live_run(plan.root.parent):
            schedule.find_due()
            run_in_process(schedule)


def _submit(schedule: Schedule, flags: Sequence[str]) -> None:
    home = schedule.root.parent
    (home / SCRATCH).mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=home / SCRATCH) as scratch:
        request = Path(scratch, "request")
        schedule.save(request)
        environment = os.environ | {REQUEST_VARIABLE: str(request)}
        command = [*SNAKEMAKE, *snakemake_arguments(["outputs", *flags], slurm=True)]
        # Standard output is the caller's, so all that the workflow prints goes to standard error.
        if subprocess.run(command, cwd=home, env=environment, stdout=2, check=False).returncode:
            causes = read_notes(Path(scratch), FAILURES)
            raise InputError(" ".join(causes) or "The workflow failed, as shown above.")
    if not all(target.is_whole() for target in schedule.targets):
        raise InputError("Snakemake's flags kept its jobs from running, so there is no result.")


def _check_cache() -> None:
    from pooch import os_cache  # Slow to import, and the library's callers do not need it.

    with suppress(OSError):
        (cache := os_cache("snakemake")).mkdir(parents=True, exist_ok=True)
    if not os.access(cache, os.W_OK | os.X_OK):
        raise InputError(
            f"Snakemake cannot write its cache, {cache}. If your home folder is read-only, set "
            "XDG_CACHE_HOME to a folder that you can write to."
        )
