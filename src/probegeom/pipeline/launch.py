"""What the Snakefile calls while it is parsed."""

import atexit
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from probegeom.errors import InputError
from probegeom.files import write_whole
from probegeom.pipeline.jobs import DISK_FULL, is_disk_full, read_failures
from probegeom.pipeline.planning import Study, plan_invocation
from probegeom.pipeline.presence import announce_run
from probegeom.pipeline.schedule import Schedule, build_schedule, describe, find_finished
from probegeom.pipeline.terminal import shorten_output

SCHEDULE_VARIABLE = "PROBEGEOM_SCHEDULE"
DESCRIBING_FLAGS = (
    "--rulegraph",
    "--filegraph",
    "--dag",
    "--d3dag",
    "--lint",
    "--list",
    "--summary",
    "--unlock",
)
SCHEDULE_JSON = TypeAdapter(Schedule)


def launch(
    workflow: Any, config: Mapping[str, Any], find_study: Callable[[str], Study]
) -> Schedule:
    """Plan the invocation. Bad input ends the process here, before any job starts."""
    if not workflow.is_main_process:
        # A cluster job parses the Snakefile again, perhaps after the configs or data were edited.
        return SCHEDULE_JSON.validate_json(Path(os.environ[SCHEDULE_VARIABLE]).read_bytes())
    try:
        announce_run()
        invocation = plan_invocation(_overrides(workflow, config), find_study)
        drawing = any(argument.startswith(DESCRIBING_FLAGS) for argument in sys.argv)
        finished = find_finished(
            invocation, repair=not (drawing or workflow.output_settings.dryrun)
        )
        # A finished batch has no job, and would be missing from the picture.
        schedule = build_schedule(invocation, set() if drawing else finished)
        os.environ[SCHEDULE_VARIABLE] = str(schedule.scratch / "schedule.json")
        write_whole(schedule.scratch / "schedule.json", SCHEDULE_JSON.dump_json(schedule))
    except (InputError, OSError) as error:
        sys.exit(f"error: {DISK_FULL if is_disk_full(error) else error}")

    atexit.register(_finish, schedule.scratch)
    if workflow.output_settings.dryrun:
        atexit.register(print, describe(invocation, finished))  # Last, below the list of jobs.
    elif not drawing:
        print(describe(invocation, finished), file=sys.stderr)
        if not workflow.output_settings.verbose:
            shorten_output(lambda: bool(read_failures(schedule.scratch)))
    return schedule


def _finish(scratch: Path) -> None:
    for cause in read_failures(scratch):
        print(f"error: {cause}", file=sys.stderr)
    shutil.rmtree(scratch, ignore_errors=True)


def _overrides(workflow: Any, config: Mapping[str, Any]) -> list[str]:
    for key in config:
        if key != "hydra":
            raise InputError(
                f"--config {key} is not read. Put all settings in one string, as in "
                '--config hydra="model=gpt2 seed=1".'
            )
    # Snakemake strips quotes from the value's ends and retypes it, so take it as it was typed.
    typed = [text for text in workflow.config_settings.config_args if text.startswith("hydra=")]
    text = " ".join(entry.removeprefix("hydra=") for entry in typed) or config.get("hydra") or ""
    # Snakemake would paste it into cluster jobs' shell commands, badly quoted and to no purpose.
    workflow.config_settings.config_args = []
    try:
        return shlex.split(str(text))
    except ValueError as error:
        raise InputError(f"Cannot split --config hydra={text}: {error}.") from None
