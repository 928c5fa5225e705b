"""The stage that reports on any study."""

from importlib import import_module

from probegeom.pipeline.gathering import gather
from probegeom.pipeline.tasks import Task


def report_stage(task: Task) -> None:
    gather(task, import_module(f"probegeom.studies.{task.settings['kind']}.report").write_report)
