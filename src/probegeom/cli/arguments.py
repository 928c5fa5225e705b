"""What several commands share: their arguments, and the way to name the next command."""

import shlex
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from probegeom.activations.settings import ModelSettings
from probegeom.data.reading.options import ReadOptions
from probegeom.errors import InputError, suggest
from probegeom.pipeline.adapter.command import Slurm
from probegeom.pipeline.overrides import read_overrides

WIDTH = 100
READING_KEYS = [f"data.{name}" for name in ReadOptions.model_fields]
SCORING_KEYS = [
    *READING_KEYS,
    "data.prompt",
    *(f"model.{name}" for name in ModelSettings.model_fields),
]


def read_options(overrides: Sequence[str]) -> ReadOptions:
    return ReadOptions.checked(_read_settings(overrides, READING_KEYS, "reading files")["data"])


def _read_settings(
    overrides: Sequence[str], known: list[str], purpose: str
) -> dict[str, dict[str, Any]]:
    values: dict[str, dict[str, Any]] = {"data": {}, "model": {}}
    for key, choices in read_overrides(overrides, {}).items():
        if key not in known:
            raise InputError(f"'{key}' is no setting for {purpose}. {suggest(key, known)}")
        if len(choices) > 1:
            raise InputError(f"'{key}' has several values. Give one, quoted if it holds a comma.")
        section, _, name = key.partition(".")
        values[section][name] = choices[0]
    return values


def add_new_domain_options(command: ArgumentParser) -> None:
    command.add_argument("overrides", nargs="*", metavar="data.KEY=VALUE")
    command.add_argument("--labels", metavar="SHEET", help="a sheet of `predict`, filled in")
    command.add_argument("--domain", metavar="NAME", help="one of several domains in FILE")
    command.add_argument("--model", metavar="DIR", help="the study's model folder, if it has moved")
    command.add_argument("--base", metavar="DIR", help="likewise, the base model of an adapter")
    add_slurm_option(command)


def add_slurm_option(command: ArgumentParser) -> None:
    about = "run the model on a SLURM cluster; Snakemake's flags may follow `--`"
    command.add_argument("--slurm", action="store_true", help=about)


def slurm_of(arguments: Namespace) -> Slurm:
    return (arguments.snakemake_flags or True) if arguments.slurm else False


def add_scoring_options(command: ArgumentParser) -> None:
    command.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="data. and model. keys")
    command.add_argument(
        "--aggregate",
        choices=["last", "mean", "max", "window"],
        help="how tokens' scores combine; default: as the threshold was set, or the study pooled",
    )
    command.add_argument("--window", type=int, metavar="N", help="tokens in a window; default: 10")
    command.add_argument(
        "--model", metavar="NAME", help="the model's folder or Hub id, if it has moved"
    )
    command.add_argument("--base", metavar="NAME", help="likewise, the base model of an adapter")
    command.add_argument(
        "--allow-other-model", action="store_true", help="try a model with other weights"
    )


def scoring_settings(arguments: Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `data.` and the `model.` settings."""
    found = _read_settings(arguments.overrides, SCORING_KEYS, "scoring")
    named = {"name": arguments.model, "base": arguments.base}
    return found["data"], found["model"] | {key: one for key, one in named.items() if one}


def repeated(arguments: Namespace, *flags: str) -> list[str]:
    """Those of these flags that were given, for a command that follows."""
    values = {flag: getattr(arguments, flag.replace("-", "_")) for flag in flags}
    return [f"--{flag}" + f"={one}" * (one is not True) for flag, one in values.items() if one]


def as_command(*words: object, flags: Sequence[str] = ()) -> str:
    """`flags` are Snakemake's."""
    return f"  {shlex.join(['probegeom', *map(str, words), *['--'] * bool(flags), *flags])}"


def as_paragraph(text: str) -> str:
    return textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False)
