"""`probegeom inspect`: how files are read, before any model runs."""

import json
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from probegeom.cli.arguments import read_options
from probegeom.data.arrays import find_array_files
from probegeom.data.domain import Domain
from probegeom.data.given_activations import Contents, near_copies_in_files, read_contents
from probegeom.data.groups import find_groups, grouped
from probegeom.data.reading.domains import domains_in
from probegeom.data.reading.finding import find_tables
from probegeom.data.reading.options import ReadOptions
from probegeom.data.reading.rows import Reading
from probegeom.data.reading.table import listed, quoted
from probegeom.errors import printable

_ROWS_SHOWN = 5
_PATH_WIDTH = 80
_CONTENT_ROLES = ("system", "tools", "prompt", "reasoning", "text", "true", "false", "span")
_ROLES = (*_CONTENT_ROLES, "label", "group", "task", "domain", "id", "epoch", "conversation")


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("path", metavar="FILE", help="a file, folder or glob")
    command.add_argument("overrides", nargs="*", metavar="data.KEY=VALUE", help="how to read it")
    command.add_argument("--jsonl", action="store_true", help="print every row as JSON")


def main(arguments: Namespace) -> None:
    # End quietly when piped into `head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    options = read_options(arguments.overrides)
    if files := find_array_files(arguments.path):
        lines = _lines_of_arrays(files, options, as_rows=arguments.jsonl)
    elif arguments.jsonl:
        lines = _rows_as_jsonl(arguments.path, options)
    else:
        lines = [describe(arguments.path, options)]
    for line in lines:
        print(line)


def _lines_of_arrays(files: list[Path], options: ReadOptions, *, as_rows: bool) -> Iterable[str]:
    contents = [(file, read_contents(file, need_labels=False)) for file in files]
    domains = [found.as_domain(file) for file, found in contents]
    searches = options.find_groups is not False
    domains = find_groups(domains, near_copies_in_files(domains, contents) if searches else None)
    if as_rows:
        return as_jsonl(domains)
    return [_describe_arrays(*one, domain) for one, domain in zip(contents, domains, strict=True)]


def _rows_as_jsonl(path: str, options: ReadOptions) -> Iterator[str]:
    _, found = domains_in(find_tables(path, options), options, need_labels=False, is_one_input=True)
    domains = grouped(found, options.find_groups)
    for domain in domains:
        for note in filter(None, [*domain.notes, domain.grouping]):
            print(printable(f"note: {domain.name}: {note}"), file=sys.stderr)
    return as_jsonl(domains)


def _describe_arrays(file: Path, found: Contents, domain: Domain) -> str:
    counts = Counter(found.labels)
    return (
        f"{file}: {len(found.labels)} rows ({counts[1]} positive, {counts[0]} negative, "
        f"{counts[None]} unlabelled) in {len(set(domain.groups))} groups; layers {found.layers} "
        f"of {max(found.widths)} features"
        + (f"\n  note: {domain.grouping}" if domain.grouping else "")
    )


def describe(path: str | Path, options: ReadOptions) -> str:
    """Each file's format, columns and labels, then each domain's counts, notes and first rows."""
    readings, domains = domains_in(find_tables(path, options), options, need_labels=False)
    domains = grouped(domains, options.find_groups)
    blocks = [*map(_describe_reading, readings), *map(_describe_domain, domains)]
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks)


def as_jsonl(domains: Sequence[Domain]) -> Iterator[str]:
    """A line of JSON for each row, without its line end."""
    for domain in domains:
        named = {"domain": domain.name} if len(domains) > 1 else {}
        skips = any(row.number != place for place, row in enumerate(domain.rows))
        for row in domain.rows:
            chat = row.chat
            more = {
                "id": row.id,
                "epoch": row.epoch,
                "turns": chat.turns,
                "tools": chat.tools,
                "span": row.span,
            }
            shown = {"text": row.text, "label": row.label, "group": row.group} | named
            shown |= {"row": row.number} if skips else {}
            yield json.dumps(shown | {key: value for key, value in more.items() if value})


def _describe_reading(reading: Reading) -> Iterator[str]:
    table, roles = reading.table, reading.roles
    yield table.source
    yield f"  format: {table.format}"
    is_chat = any(row.messages for rows in reading.parts.values() for row in rows)
    meanings = {"text": "the reply" if "prompt" in roles else "the prompt and the reply"}
    for role in (role for role in _ROLES if role in roles):
        names = listed((table.columns[index] for index in roles[role]), width=_PATH_WIDTH)
        meaning = f" ({meanings[role]})" if is_chat and role in meanings else ""
        yield f"  {'group' if role == 'task' else role} column: {names}{meaning}"
    if not roles.keys() & {"group", "task"}:
        yield "  no group column: rows are grouped by their contexts and their wording"
    used = {index for indices in roles.values() for index in indices} | table.parents
    if ignored := [name for index, name in enumerate(table.columns) if index not in used]:
        yield f"  ignored columns: {listed(ignored)}"
    if not roles.keys() & {"label", "true"}:
        yield "  no label column: to train on this file, set data.label_column=..."
    for label in (1, 0):
        if spellings := [spelling for spelling, to in reading.labels.items() if to == label]:
            yield f"  label {label}: {listed(spellings)}"


def _describe_domain(domain: Domain) -> Iterator[str]:
    labels = Counter(row.label for row in domain.rows)
    groups = len({row.group for row in domain.rows})
    yield f"domain {domain.name} (family {domain.family})"
    yield (
        f"  {len(domain.rows):,} rows in {groups:,} groups: {labels[1]:,} positive, "
        f"{labels[0]:,} negative, {labels[None]:,} unlabelled"
    )
    for note in filter(None, [*domain.notes, domain.grouping]):
        yield f"  note: {note}"
    for row in domain.rows[:_ROWS_SHOWN]:
        turns = f"  turns: {', '.join(role for role, _ in row.messages)}" if row.messages else ""
        span = f"  span: {quoted(row.text[slice(*row.span)])}" if row.span else ""
        yield f"  {'-' if row.label is None else row.label}  {quoted(row.text, 80)}{turns}{span}"
