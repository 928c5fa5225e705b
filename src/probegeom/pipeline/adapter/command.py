"""Starting Snakemake: for the command line, and for outputs that the library needs."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from probegeom.errors import InputError
from probegeom.pipeline.adapter.schedule import Schedule
from probegeom.pipeline.adapter.worker import FAILURES, read_notes, run_in_process
from probegeom.pipeline.locations import SCRATCH, WORKFLOW_ROOT
from probegeom.pipeline.plan import Plan
from probegeom.pipeline.presence import live_run
from probegeom.pipeline.store import Stored

REQUEST_VARIABLE = "PROBEGEOM_REQUEST"
# Snakemake's own --verbose has the same effect, but adds its debugging messages.
VERBOSE_VARIABLE = "PROBEGEOM_VERBOSE"

# Whether to submit to a cluster, or the flags for Snakemake to submit with.
Slurm = bool | Sequence[str]


def snakemake_command(arguments: Sequence[str], *, slurm: bool) -> list[str]:
    profile = "workflow/profiles/slurm" if slurm else "profiles/default"
    return [
        # -P keeps a file in the working folder from shadowing a package.
        *(sys.executable, "-P", "-m", __package__),
        *("--snakefile", str(WORKFLOW_ROOT / "Snakefile")),
        *("--workflow-profile", str(WORKFLOW_ROOT / profile)),
        *arguments,
    ]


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
            run_in_process(schedule)


def _submit(schedule: Schedule, flags: Sequence[str]) -> None:
    home = schedule.root.parent
    (home / SCRATCH).mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=home / SCRATCH) as scratch:
        request = Path(scratch, "request")
        schedule.save(request)
        environment = os.environ | {REQUEST_VARIABLE: str(request)}
        command = snakemake_command(["outputs", *flags], slurm=True)
        # Standard output is the caller's, so all that the workflow prints goes to standard error.
        if subprocess.run(command, cwd=home, env=environment, stdout=2, check=False).returncode:
            causes = read_notes(Path(scratch), FAILURES)
            raise InputError(" ".join(causes) or "The workflow failed, as shown above.")
    if not all(target.is_whole() for target in schedule.targets):
        raise InputError("Snakemake's flags kept its jobs from running, so there is no result.")
