"""What several commands share: their arguments, and the way to name the next command."""

import shlex
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from probegeom.activations.settings import NEW_ROW_SETTINGS, ModelSettings
from probegeom.data.reading.options import ReadOptions
from probegeom.errors import InputError, suggest
from probegeom.notes import Note, with_severity
from probegeom.pipeline.adapter.command import Slurm

if TYPE_CHECKING:
    from probegeom import Detector

WIDTH = 100
READING_KEYS = [f"data.{name}" for name in ReadOptions.model_fields]
SCORING_KEYS = [
    *READING_KEYS,
    "data.prompt",
    *(f"model.{name}" for name in ModelSettings.model_fields),
]


def read_options(overrides: Sequence[str]) -> ReadOptions:
    return ReadOptions.checked(read_settings(overrides, READING_KEYS, "reading files")["data"])


def read_settings(
    overrides: Sequence[str], known: list[str], purpose: str
) -> dict[str, dict[str, Any]]:
    values: dict[str, dict[str, Any]] = {"data": {}, "model": {}}
    if not overrides:
        return values
    from probegeom.pipeline.overrides import read_overrides  # Hydra is slow to import.

    for key, choices in read_overrides(overrides, {}).items():
        if key not in known:
            raise InputError(f"'{key}' is no setting for {purpose}. {suggest(key, known)}")
        if len(choices) > 1:
            raise InputError(f"'{key}' has several values. Give one, quoted if it holds a comma.")
        section, _, name = key.partition(".")
        values[section][name] = choices[0]
    return values


def add_new_domain_options(command: ArgumentParser) -> None:
    command.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="data. keys, model.device"
    )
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
    add_slurm_option(command)
    command.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="data. and model. keys")
    command.add_argument(
        "--aggregate",
        choices=["last", "mean", "max", "window"],
        help="how tokens' scores combine; default: as the threshold was set, or the study pooled",
    )
    command.add_argument("--window", type=int, metavar="N", help="tokens in a window; default: 10")


def add_model_options(command: ArgumentParser) -> None:
    command.add_argument(
        "--model", metavar="NAME", help="the model's folder or Hub id, if it has moved"
    )
    command.add_argument("--base", metavar="NAME", help="likewise, the base model of an adapter")
    command.add_argument(
        "--allow-other-model", action="store_true", help="try a model with other weights"
    )


def joined_files(arguments: Namespace) -> list[str]:
    given = read_settings(arguments.overrides, SCORING_KEYS, "scoring")["data"]
    return ReadOptions.checked({"join": given.get("join")}).join or []


def open_detector(arguments: Namespace) -> "tuple[Detector, dict[str, Any]]":
    """With the options for scoring."""
    from probegeom import load_detector  # `inspect` shares this module, and needs no detector.

    found = read_settings(arguments.overrides, SCORING_KEYS, "scoring")
    model = found["model"] | ({"base": arguments.base} if arguments.base else {})
    detector = load_detector(
        arguments.detector,
        model=arguments.model,
        allow_other_model=arguments.allow_other_model,
        **model,
    )
    return detector, found["data"] | scoring_options(arguments)


def scoring_options(arguments: Namespace) -> dict[str, Any]:
    return {
        "aggregate": arguments.aggregate,
        "window": arguments.window,
        "slurm": slurm_of(arguments),
    }


def new_domain_options(arguments: Namespace, overrides: Sequence[str]) -> dict[str, Any]:
    named = {name: getattr(arguments, name) for name in ("domain", "model", "base")}
    known = [*READING_KEYS, *(f"model.{name}" for name in NEW_ROW_SETTINGS)]
    given = read_settings(overrides, known, "reading files")
    reading = ReadOptions.checked(given["data"]).model_dump(exclude_none=True) | given["model"]
    return named | {"slurm": slurm_of(arguments)} | reading


def repeated(arguments: Namespace, *flags: str) -> list[str]:
    """Those of these flags that were given, for a command that follows."""
    values = {flag: getattr(arguments, flag.replace("-", "_")) for flag in flags}
    return [
        f"--{flag}" if one is True else f"--{flag}={one}" for flag, one in values.items() if one
    ]


def as_command(*words: object, flags: Sequence[str] = ()) -> str:
    """`flags` are Snakemake's."""
    after = ["--", *flags] if flags else []
    return f"  {shlex.join(['probegeom', *map(str, words), *after])}"


def as_paragraphs(notes: Sequence[Note]) -> list[str]:
    """The warnings, and then the other notes."""
    return [
        as_paragraph(f"{severity.capitalize()}: {text}")
        for severity in ("warning", "note")
        for text in with_severity(notes, severity)
    ]


def as_paragraph(text: str) -> str:
    return textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False)
