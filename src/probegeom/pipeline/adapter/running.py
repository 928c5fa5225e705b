"""Running a study. A plain run plans and publishes in the command's own process, and starts
Snakemake there only if a job is due. Any other run is Snakemake's from start to end."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from probegeom.errors import InputError
from probegeom.hashing import digest
from probegeom.pipeline.adapter.command import (
    PROFILE_VARIABLE,
    PYTHON,
    SNAKEMAKE,
    VERBOSE_VARIABLE,
    snakemake_arguments,
)
from probegeom.pipeline.adapter.schedule import Schedule
from probegeom.pipeline.adapter.worker import explain
from probegeom.pipeline.locations import WORKFLOW_ROOT
from probegeom.pipeline.presence import live_run
from probegeom.pipeline.publishing import publish
from probegeom.pipeline.study import PlannedStudy, Study, plan_study
from probegeom.pipeline.tracking.database import DATABASE

# A plain run stands in for the rule `all`, which is right only while these files are as shipped.
FINAL_RULE_FILES = ("Snakefile", "workflow/Snakefile", "workflow/scripts/publish.py")
SHIPPED_DIGEST = "a17a3dd893d7"
# Any other flag may change the folder, the target or what is due.
PLAIN_FLAGS = re.compile(r"((--cores|-c)[ =]?(\d+|all))?")
CREATE_STORE = """
from pathlib import Path
from probegeom.pipeline.tracking.client import open_store
with open_store(Path({root!r})): pass
"""
# What a plain run has planned, for the Snakefile to take over.
PLANNED: list[PlannedStudy] = []


def run(
    overrides: Sequence[str],
    find_study: Callable[[str], Study],
    flags: Sequence[str],
    *,
    slurm: bool,
) -> None:
    arguments = [*flags, "--config", f"hydra={shlex.join(overrides)}"]
    if slurm or not is_plain(flags):
        # Snakemake replaces this process, so that signals and the exit status are its own.
        os.execv(sys.executable, [*SNAKEMAKE, *snakemake_arguments(arguments, slurm=slurm)])
    try:
        with live_run(Path(), unlock=True):
            planned = plan_study(overrides, find_study)
            if not Schedule.of(planned).is_done():
                _compute(planned, snakemake_arguments(arguments, slurm=False))
            publish(planned.report, planned.tracking)
    except OSError as error:
        raise InputError(explain(error)) from None


def is_plain(flags: Sequence[str]) -> bool:
    """Whether Snakemake would only compute what is due and publish the study."""
    if VERBOSE_VARIABLE in os.environ or os.environ.get(PROFILE_VARIABLE):
        return False
    return bool(PLAIN_FLAGS.fullmatch(" ".join(flags))) and final_rule_digest() == SHIPPED_DIGEST


def final_rule_digest() -> str:
    return digest([(WORKFLOW_ROOT / name).read_text("utf-8") for name in FINAL_RULE_FILES])[:12]


def _compute(planned: PlannedStudy, arguments: list[str]) -> None:
    """If a job fails or the run is stopped, the process ends with Snakemake's status."""
    with _creating_store(planned):
        from snakemake.cli import main  # Slow to import.

        PLANNED.append(planned)
        sys.argv = ["snakemake", "outputs", *arguments]  # Its log shows these.
        try:
            main()
        except SystemExit as ending:
            if ending.code:
                raise


def _creating_store(planned: PlannedStudy) -> AbstractContextManager[object]:
    """MLflow takes seconds to create its database, and all cores but one are idle until the data
    are stored. If this fails, publishing tries again and says why."""
    root, tracking = planned.plan.root, planned.tracking
    if not tracking.enabled or tracking.uri or (root / DATABASE).exists():
        return nullcontext()
    command = [*PYTHON, "-c", CREATE_STORE.format(root=str(root))]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
