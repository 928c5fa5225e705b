"""`probegeom inspect`: how files are read, before any model runs."""

import signal
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from probegeom.data.arrays import find_array_files
from probegeom.data.given_activations import read_contents
from probegeom.data.reading import read_domains
from probegeom.data.reading.inspection import as_jsonl, describe
from probegeom.data.reading.options import ReadOptions
from probegeom.errors import InputError, suggest
from probegeom.pipeline.overrides import read_overrides


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("path", metavar="FILE")
    command.add_argument("overrides", nargs="*", metavar="data.KEY=VALUE")
    command.add_argument("--jsonl", action="store_true", help="print every row as JSON")


def main(arguments: Namespace) -> None:
    # End quietly when piped into `head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for line in _lines(arguments.path, arguments.overrides, as_rows=arguments.jsonl):
        print(line)


def _lines(path: str, overrides: Sequence[str], *, as_rows: bool) -> Iterator[str]:
    options = read_options(overrides)
    if not (files := find_array_files(path)):
        yield from as_jsonl(read_domains(path, options)) if as_rows else [describe(path, options)]
    elif as_rows:
        yield from as_jsonl([read_contents(file).as_domain(file) for file in files])
    else:
        yield from map(_describe_arrays, files)


def _describe_arrays(file: Path) -> str:
    found = read_contents(file)
    counts = Counter(found.labels)
    return (
        f"{file}: {len(found.labels)} rows ({counts[1]} positive, {counts[0]} negative, "
        f"{counts[None]} unlabelled) in {len(set(found.groups))} groups; layers {found.layers} "
        f"of {max(found.widths)} features"
    )


def read_options(overrides: Sequence[str]) -> ReadOptions:
    known = [f"data.{name}" for name in ReadOptions.model_fields]
    values = {}
    for key, choices in read_overrides(overrides, {}).items():
        if key not in known:
            raise InputError(f"'{key}' is no setting for reading files. {suggest(key, known)}")
        if len(choices) > 1:
            raise InputError(f"'{key}' has several values. Give one, quoted if it holds a comma.")
        values[key.removeprefix("data.")] = choices[0]
    return ReadOptions.checked(values)
