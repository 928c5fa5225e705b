"""`probegeom run`: hand the settings to Snakemake."""

import os
import shlex
import sys
from argparse import ArgumentParser, Namespace

from probegeom.cli import add_overrides
from probegeom.pipeline.adapter.command import VERBOSE_VARIABLE, snakemake_command


def add_arguments(command: ArgumentParser) -> None:
    command.usage = "%(prog)s [OPTIONS] [KEY=VALUE ...] [-- SNAKEMAKE_FLAGS]"
    command.epilog = "Example: probegeom run model=gpt2 probe=logistic,lda 'layers=[6,8]' -- -n"
    add_overrides(command)
    command.add_argument("--slurm", action="store_true", help="submit the jobs to a SLURM cluster")
    command.add_argument("--verbose", action="store_true", help="show all that the jobs print")


def main(arguments: Namespace) -> None:
    if arguments.verbose:
        os.environ[VERBOSE_VARIABLE] = "1"
    flags = [*arguments.snakemake_flags, "--config", f"hydra={shlex.join(arguments.overrides)}"]
    # Snakemake replaces this process, so that signals and the exit status are its own.
    os.execv(sys.executable, snakemake_command(flags, slurm=arguments.slurm))
