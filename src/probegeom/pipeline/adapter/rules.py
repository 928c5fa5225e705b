"""What the rules under `workflow/` call. Snakemake's objects have no published types, and
`tests/pipeline/test_adapter.py` names each part of them that it does not document."""

import atexit
import itertools
import os
import shlex
import shutil
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, cast

from snakemake.io import ancient, local

from probegeom.errors import InputError
from probegeom.pipeline.adapter.command import REQUEST_VARIABLE, VERBOSE_VARIABLE
from probegeom.pipeline.adapter.running import PLANNED
from probegeom.pipeline.adapter.schedule import SCRATCH_VARIABLE, Job, Schedule
from probegeom.pipeline.adapter.terminal import Terminal, describe
from probegeom.pipeline.adapter.worker import FAILURES, explain, read_notes
from probegeom.pipeline.locations import LATEST, RESULTS, SCRATCH, STUDIES
from probegeom.pipeline.presence import live_run
from probegeom.pipeline.store import Stored
from probegeom.pipeline.study import Study, WriteReport, plan_study

REPORT_JOB = f"{WriteReport.rule}-1"
# A module's Snakefile is parsed once for each `use rule`, in the same order in every process.
_PARSES = itertools.count()
# Holds locks until Snakemake's process ends.
_HELD = ExitStack()


class Rules:
    """The paths, inputs and resources of a schedule's jobs. The wildcard `job` names one."""

    def __init__(self, workflow: Any, schedule: Schedule, path: Path) -> None:
        self._workflow, self._schedule, self._path = workflow, schedule, path
        self._study = schedule.study or Stored(schedule.root, STUDIES, "none")
        self.resources = {one: partial(self._resource, one) for one in ("mem_mb", "runtime", "gpu")}
        # One process cannot reach GPUs on two nodes. Only these rules say so: Snakemake would add
        # up the nodes of a group's jobs.
        self.gpu_resources = {**self.resources, "nodes": 1}

    def reads(self, *folders: str) -> Callable[[Any], list[str]]:
        """An input function: the receipts of the jobs that write what this one reads there."""
        names = [Path(folder).name for folder in folders]

        def receipts(wildcards: Any) -> list[str]:
            schedule, job = self._settled, self._job(wildcards)
            upstream = schedule.upstream(job)
            paths = [_path(one.receipt) for one in upstream if one.stage.folder in names]
            # The store alone says what is due, so newer receipts must not start a job.
            return paths if schedule.due_in(job) else list(map(ancient, paths))

        return receipts

    def writes(self, folder: str) -> str:
        """The receipt of a job that writes outputs in `folder`."""
        return _path(self._schedule.receipts / Path(folder).name / "{job}.txt")

    def targets(self, _wildcards: Any) -> list[str]:
        return [_path(self._settled.job_of[one].receipt) for one in self._schedule.targets]

    def study(self, name: str) -> str:
        return _path(self._study.folder / name)

    def study_files(self, pattern: str) -> list[str]:
        """Which files a study has beside its page and summary is known once it has been written."""
        names = set(self._study.files()) - {"summary.csv"}
        return [self.study(name) for name in sorted(names) if Path(name).match(pattern)]

    def latest(self, name: str) -> str:
        return _path(self._schedule.root / LATEST / name)

    def published(self, name: str) -> str:
        return _path(self._schedule.receipts / LATEST / f"{name}.txt")

    def for_latest(self, wildcards: Any) -> str:
        """A file of another study does not count as the one that is wanted."""
        if self._settled and Path(self.latest("")).resolve() != self._study.folder.resolve():
            self._workflow.dag.forcefiles.add(self.latest(wildcards.file))
        return self.published(wildcards.file)

    def log(self, name: str = "{job}") -> str:
        return _path(self._schedule.log(name))

    def _job(self, wildcards: Any) -> Job:
        return self._schedule.jobs[wildcards.get("job", REPORT_JOB)]

    def _resource(self, kind: str, wildcards: Any, attempt: int, rulename: str) -> int:
        # SLURM refuses `--gpus` beside a `--gres` that names the GPUs' type.
        rule = self._workflow.get_rule(rulename)
        gres = rule.resources.get("gres")
        if kind == "gpu" and "gpu" in str(gres.raw):
            return 0
        return self._settled.resources(self._job(wildcards), attempt)[kind]

    @cached_property
    def _settled(self) -> Schedule:
        """The schedule with what is due. What is forced is known only once the DAG is begun."""
        schedule, dag = self._schedule, self._workflow.dag
        if not self._workflow.is_main_process:
            return schedule

        forced = filter(self._is_forced, schedule.jobs.values())
        schedule.find_due(task.output for job in forced for task in job.tasks)
        schedule.save(self._path)
        for job in schedule.jobs.values():
            if schedule.due_in(job) and job.receipt.exists():
                dag.forcefiles.add(str(job.receipt))
            elif not schedule.due_in(job) and not job.receipt.exists():
                job.write_receipt()  # Its outputs come from another study, or another machine.
        dag.clean = partial(self._clean, dag.clean)
        return schedule

    def _is_forced(self, job: Job) -> bool:
        dag, receipt = self._workflow.dag, str(job.receipt)
        if receipt in dag.forcefiles or any(rule.is_producer(receipt) for rule in dag.forcerules):
            return True
        places = (self.study("") + "/", self.latest("") + "/")
        return job.name == REPORT_JOB and any(path.startswith(places) for path in dag.forcefiles)

    async def _clean(self, clean: Any, *, only_temp: bool, dryrun: bool) -> None:
        """`--delete-all-output` deletes what the receipts stand for, and not just the receipts."""
        declared = set()
        for step in self._workflow.dag.jobs:
            if any(path.startswith(self.latest("") + "/") for path in step.output):
                step.output.clear()  # The link may lead to another study, or to the user's file.
            declared.update(step.output)
        for output, job in self._schedule.job_of.items():
            if not only_temp and str(job.receipt) in declared and output.folder.exists():
                print(f"{'Would delete' if dryrun else 'Deleting'} {output.folder}")
                if not dryrun:
                    output.remove()
        await clean(only_temp=only_temp, dryrun=dryrun)
        if (latest := Path(self.latest(""))).is_symlink() and not (dryrun or latest.exists()):
            latest.unlink()


def connect(workflow: Any, config: Mapping[str, Any], find_study: Callable[[str], Study]) -> Rules:
    """Plan the run while the Snakefile is parsed. Bad input ends the process before any job."""
    name = f"{next(_PARSES)}.schedule"
    if not workflow.is_main_process:
        path = Path(os.environ[SCRATCH_VARIABLE], name)
        return Rules(workflow, Schedule.load(path), path)
    # In a module, the terminal and the locks are the other workflow's.
    is_ours, shown = workflow.modifier.is_main_snakefile(), workflow.output_settings
    is_verbose = shown.verbose or VERBOSE_VARIABLE in os.environ
    try:
        _HELD.enter_context(live_run(Path(), unlock=is_ours))
        if request := os.environ.get(REQUEST_VARIABLE):
            scratch, schedule = Path(request).parent, Schedule.load(Path(request))
        else:
            scratch, root = _scratch(), Path(workflow.modifier.modify_path(f"{RESULTS}/"))
            _HELD.enter_context(live_run(root.parent))  # Where `probegeom cache` looks for it.
            overrides = _overrides(workflow, config, is_ours)
            planned = PLANNED.pop() if PLANNED else plan_study(overrides, find_study, root)
            schedule = Schedule.of(planned)
            if shown.dryrun:
                atexit.register(describe, workflow, schedule, planned.n_points)
        schedule.is_quiet = is_ours and not is_verbose
        schedule.save(scratch / name)
    except (InputError, OSError) as error:
        sys.exit(f"error: {explain(error)}")
    os.environ[SCRATCH_VARIABLE] = str(scratch)
    if schedule.is_quiet and not shown.dryrun:
        Terminal(scratch, is_silent=bool(shown.quiet)).attach()
    return Rules(workflow, schedule, scratch / name)


@cache
def _scratch() -> Path:
    """This run's own folder. When the run ends, the causes of failures are its last lines."""
    scratch = SCRATCH.absolute() / uuid.uuid4().hex

    @atexit.register
    def finish() -> None:
        for cause in read_notes(scratch, FAILURES):
            print(f"error: {cause}", file=sys.stderr)
        shutil.rmtree(scratch, ignore_errors=True)

    return scratch


def _path(path: Path) -> str:
    """The schedule's paths have a module's prefix already, and must not get it again."""
    return cast(str, local(str(path)))


def _overrides(workflow: Any, config: Mapping[str, Any], is_ours: bool) -> list[str]:
    for key in config:
        if key != "hydra":
            raise InputError(
                f"The config key '{key}' is not read. Put all settings in one string under the "
                'key hydra, as in --config hydra="model=gpt2 seed=1".'
            )
    text = config.get("hydra") or ""
    arguments = workflow.config_settings.config_args
    if is_ours and (typed := [one for one in arguments if one.startswith("hydra=")]):
        # Snakemake strips quotes from the value's ends and retypes it, so take it as it was typed.
        text = " ".join(one.removeprefix("hydra=") for one in typed)
        # Snakemake would paste it into cluster jobs' commands, badly quoted and to no purpose.
        workflow.config_settings.config_args = []
    try:
        return shlex.split(str(text))
    except ValueError as error:
        raise InputError(f"Cannot split --config hydra={text}: {error}.") from None
