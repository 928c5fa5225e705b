"""The `probegeom` command. Each of COMMANDS is a module with `add_arguments` and `main`."""

import argparse
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from probegeom.errors import InputError, printable
from probegeom.pipeline.locations import CONFIG_DIR_VARIABLE
from probegeom.pipeline.process import collect_garbage_seldom

COMMANDS = {
    "run": "run a study in this folder",
    "predict": "rank a study's probes on a new domain",
    "fit": "write a detector from a study, or adapt one to a new domain",
    "calibrate": "set a detector's threshold on harmless rows",
    "score": "score rows with a detector, and show their tokens",
    "carry": "write a detector for another model, from unlabelled rows",
    "inspect": "show how a file or folder is read",
    "check": "show what is pooled, and test batching on a model",
    "ui": "open MLflow's UI on this folder's results",
    "track": "log finished studies to MLflow",
    "cache": "show what cached stages take on disk",
}


def main(argv: Sequence[str] | None = None) -> None:
    if argv is None:  # The process is ours.
        collect_garbage_seldom()
    words = list(sys.argv[1:] if argv is None else argv)
    starts_snakemake = words[:1] == ["run"] or "--slurm" in words
    cut = words.index("--") if starts_snakemake and "--" in words else len(words)
    parser = _parser(words[0] if words else "")
    arguments, unknown = parser.parse_known_args(words[:cut])
    if hasattr(arguments, "overrides") and not any(word.startswith("-") for word in unknown):
        arguments.overrides += unknown  # Those that follow an option.
    elif unknown:
        hint = " Snakemake's flags go after `--`." if starts_snakemake else ""
        parser.exit(2, f"error: Unknown arguments: {shlex.join(unknown)}.{hint}\n")
    arguments.snakemake_flags = words[cut + 1 :]
    if getattr(arguments, "config_dir", None):
        os.environ[CONFIG_DIR_VARIABLE] = str(arguments.config_dir.resolve())
    try:
        arguments.action(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python would flush once more as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (InputError, OSError) as error:
        sys.exit(printable(f"error: {error}"))
    except KeyboardInterrupt:
        sys.exit(130)


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="probegeom", description="Whether a linear probe will hold on another domain, and why."
    )
    parser.add_argument("--version", action="version", version=version("probegeom"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name == chosen:  # The others' imports would slow the start.
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(action=module.main)
    return parser


def add_overrides(command: argparse.ArgumentParser) -> None:
    command.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="commas sweep a key")
    command.add_argument("--config-dir", type=Path, metavar="DIR", help="a folder of your presets")
