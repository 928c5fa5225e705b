"""`probegeom cache`: what the store holds, and pruning it."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from tabulate import tabulate

from probegeom.pipeline.locations import RESULTS, STUDIES
from probegeom.pipeline.plan import Stage
from probegeom.pipeline.pruning import prune, survey
from probegeom.studies import KINDS, find_study


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--prune", action="store_true", help="remove what no kept study needs")


def main(arguments: Namespace) -> None:
    for kind in KINDS:
        find_study(kind)  # Defines its stages.
    folders = set(_folders(Stage)) - {""}
    usage = survey(folders)
    rows = [
        [stage, one.outputs, one.bytes / 1e6, one.unneeded_outputs, one.unneeded_bytes / 1e6]
        for stage, one in usage.items()
    ]
    print(tabulate(rows, ["Stage", "Outputs", "MB", "Unneeded", "Unneeded MB"], floatfmt=",.1f"))
    megabytes = sum(one.unneeded_bytes for one in usage.values()) / 1e6
    if arguments.prune:
        prune(folders)
        print(f"\nFreed {megabytes:,.1f} MB.")
    else:
        print(
            f"\n--prune would free {megabytes:,.1f} MB that no study in {RESULTS / STUDIES} needs."
        )


def _folders(base: type[Stage]) -> Iterator[str]:
    for stage in base.__subclasses__():
        yield stage.folder
        yield from _folders(stage)
