"""What the Snakefile calls: plan while it is parsed, and tidy up when the run ends."""

import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from probegeom.errors import InputError
from probegeom.pipeline.jobs import read_failures
from probegeom.pipeline.planning import Invocation, Study, plan_invocation
from probegeom.pipeline.schedule import Schedule, build_schedule, describe, find_finished

GRAPH_FLAGS = ("--rulegraph", "--filegraph", "--dag", "--d3dag")


@dataclass(frozen=True)
class Launch:
    invocation: Invocation
    schedule: Schedule

    def finish(self) -> None:
        """Repeat the causes of any failure, which Snakemake's own report would bury."""
        for cause in read_failures(self.schedule.scratch):
            print(f"error: {cause}", file=sys.stderr)
        shutil.rmtree(self.schedule.scratch, ignore_errors=True)


def launch(workflow: Any, config: Mapping[str, Any], find_study: Callable[[str], Study]) -> Launch:
    """Plan the invocation. Bad input ends the process here, before any job starts."""
    try:
        invocation = plan_invocation(_overrides(workflow, config), find_study)
        finished = find_finished(invocation)
    except InputError as error:
        sys.exit(f"error: {error}")
    if any(argument.startswith(GRAPH_FLAGS) for argument in sys.argv):
        finished = set()  # Finished batches have no job, and would be missing from the picture.
    else:
        print(describe(invocation, finished), file=sys.stderr)
    return Launch(invocation, build_schedule(invocation, finished))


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
    try:
        return shlex.split(str(text))
    except ValueError as error:
        raise InputError(f"Cannot split --config hydra={text}: {error}.") from None
