"""`probegeom cache`: what the store holds, and pruning it."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import groupby
from math import fsum

from tabulate import tabulate

from probegeom.pipeline.locations import RESULTS, STUDIES
from probegeom.pipeline.plan import Stage
from probegeom.pipeline.pruning import prune, sizes, unneeded_outputs
from probegeom.studies import KINDS, find_study


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--prune", action="store_true", help="remove what no kept study needs")


def main(arguments: Namespace) -> None:
    for kind in KINDS:
        find_study(kind)  # Defines its stages.
    folders = set(_folders(Stage)) - {""}
    size, unneeded = sizes(folders), set(unneeded_outputs(folders))
    rows = []
    for stage, outputs in groupby(size, lambda output: output.parent.name):
        every = {output: size[output] for output in outputs}
        spare = [every[output] for output in every if output in unneeded]
        rows.append([stage, len(every), fsum(every.values()), len(spare), fsum(spare)])
    print(tabulate(rows, ["Stage", "Outputs", "MB", "Unneeded", "Unneeded MB"], floatfmt=",.1f"))
    megabytes = sum(size[output] for output in size.keys() & unneeded)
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
