"""An invocation's tasks as the jobs, inputs and parameters of Snakemake's rules.

An ordinary task is one job, whose declared output is its record. The tasks of a batch share a job
that declares only a temporary receipt, because Snakemake deletes a failed job's outputs and reruns
every consumer of a shared one. A consumer waits for the receipt only while it lacks its input.
"""

import math
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probegeom.pipeline.locations import RESULTS, SCRATCH
from probegeom.pipeline.planning import Invocation, TrackingSettings
from probegeom.pipeline.storage import RECORD, Stored
from probegeom.pipeline.tasks import Task, slugify

STARTUP_MEMORY_MB = 1000
STARTUP_MINUTES = 5


@dataclass(frozen=True)
class Job:
    tasks: list[Task]
    needs: list[str]

    def resources(self, attempt: int) -> dict[str, int]:
        """Memory and minutes double with each attempt, in case the last one ran out of either."""
        costs = [task.cost for task in self.tasks]
        memory = STARTUP_MEMORY_MB + max(cost.memory_mb for cost in costs)
        seconds = max(cost.setup_seconds for cost in costs) + sum(cost.seconds for cost in costs)
        minutes = STARTUP_MINUTES + seconds / 60
        return {
            "mem_mb": math.ceil(memory * 2 ** (attempt - 1)),
            "runtime": math.ceil(minutes * 2 ** (attempt - 1)),
            "gpu": max(cost.gpus for cost in costs),
        }


@dataclass(frozen=True)
class Schedule:
    """`jobs` are found by stage and by the rule's wildcard `name`."""

    jobs: dict[str, dict[str, Job]]
    study: Stored
    tracking: TrackingSettings
    scratch: Path

    def record(self, stage: str) -> str:
        return f"{RESULTS}/{stage}/{{name}}/{RECORD}"

    def receipt(self, stage: str) -> str:
        return _receipt(self.scratch, stage, "{name}")

    def log(self, stage: str) -> str:
        return f"{RESULTS}/logs/{stage}/{{name}}.log"

    def needs(self, stage: str) -> Callable[[Any], list[str]]:
        return lambda wildcards: self.jobs[stage][wildcards.name].needs

    def resources(self, stage: str) -> dict[str, Callable[[Any, int], int]]:
        def of(kind: str) -> Callable[[Any, int], int]:
            return lambda wildcards, attempt: self.jobs[stage][wildcards.name].resources(attempt)[
                kind
            ]

        return {kind: of(kind) for kind in ("mem_mb", "runtime", "gpu")}

    def work(self, stage: str) -> Callable[[Any], "Work"]:
        return lambda wildcards: Work(self.jobs[stage][wildcards.name].tasks, self.scratch)


@dataclass(frozen=True, repr=False)
class Work:
    """What a job's script receives. Snakemake prints and stores its repr, so that is short."""

    tasks: list[Task]
    scratch: Path

    def __repr__(self) -> str:
        return f"{len(self.tasks)} task(s)"


def find_finished(invocation: Invocation, *, repair: bool) -> set[Stored]:
    """The outputs that are whole. To `repair` a damaged one, its record goes, so that it is made
    again."""
    finished = set()
    for output in invocation.tasks:
        if not output.record_path.exists():
            continue
        # Jobs verify what they read; nothing reads the study's folder but people, who may edit it.
        if repair and output == invocation.study:
            output.set_aside_changes()
        if output.is_whole():
            finished.add(output)
        elif repair:
            output.record_path.unlink(missing_ok=True)
    return finished


def build_schedule(invocation: Invocation, finished: set[Stored]) -> Schedule:
    scratch = SCRATCH / uuid.uuid4().hex
    members: dict[tuple[str, str], list[Task]] = defaultdict(list)
    awaited = {output: str(output.record_path) for output in invocation.tasks}
    for output, task in invocation.tasks.items():
        if task.batch is None:
            members[output.stage, output.name].append(task)
        elif output not in finished:
            members[output.stage, slugify(task.batch)].append(task)
            awaited[output] = _receipt(scratch, output.stage, slugify(task.batch))
    jobs: dict[str, dict[str, Job]] = defaultdict(dict)
    for (stage, name), tasks in members.items():
        needs = {awaited[source] for task in tasks for source in task.inputs.values()}
        jobs[stage][name] = Job(tasks, sorted(needs))
    return Schedule(dict(jobs), invocation.study, invocation.tracking, scratch)


def describe(invocation: Invocation, finished: set[Stored]) -> str:
    """How many points and jobs there are, and what is cached."""
    due: dict[Stored, Task] = {}
    pending = [invocation.study]
    while pending:
        if (output := pending.pop()) not in finished and output not in due:
            due[output] = invocation.tasks[output]
            pending.extend(due[output].inputs.values())
    n_jobs = len({(output.stage, task.batch or output.name) for output, task in due.items()})
    total = Counter(output.stage for output in invocation.tasks)
    cached = Counter(output.stage for output in finished)
    stages = ", ".join(f"{stage} {cached[stage]}/{count}" for stage, count in total.items())
    points = f"{invocation.n_points} point{'s' * (invocation.n_points != 1)}"
    return f"{points}, {n_jobs} job{'s' * (n_jobs != 1)} to run. Cached: {stages}."


def _receipt(scratch: Path, stage: str, name: str) -> str:
    return f"{scratch}/{stage}/{name}.done"
