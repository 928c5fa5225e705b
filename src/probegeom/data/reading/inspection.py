"""How files are read, shown to the user."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from probegeom.data.domain import Domain
from probegeom.data.reading.domains import read_path
from probegeom.data.reading.options import ReadOptions
from probegeom.data.reading.rows import Reading
from probegeom.data.reading.table import listed, quoted

_ROWS_SHOWN = 5


def describe(path: str | Path, options: ReadOptions) -> str:
    """Each file's format, columns and labels, then each domain's counts, notes and first rows."""
    readings, domains = read_path(path, options, need_labels=False)
    blocks = [*map(_describe_reading, readings), *map(_describe_domain, domains)]
    return "\n\n".join("\n".join(map(_escaped, block)) for block in blocks)


def as_jsonl(domains: Sequence[Domain]) -> Iterator[str]:
    """A line of JSON for each row, without its line end."""
    for domain in domains:
        named = {"domain": domain.name} if len(domains) > 1 else {}
        for row in domain.rows:
            yield json.dumps({"text": row.text, "label": row.label, "group": row.group, **named})


def _describe_reading(reading: Reading) -> Iterator[str]:
    table, roles = reading.table, reading.roles
    yield table.source
    yield f"  format: {table.format}"
    for role, index in roles.items():
        yield f"  {role} column: {quoted(table.columns[index])}"
    if ignored := [name for i, name in enumerate(table.columns) if i not in roles.values()]:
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
    for note in domain.notes:
        yield f"  note: {note}"
    for row in domain.rows[:_ROWS_SHOWN]:
        turns = f"  turns: {len(row.messages)}" if row.messages else ""
        span = f"  span: {quoted(row.text[slice(*row.span)])}" if row.span else ""
        yield f"  {'-' if row.label is None else row.label}  {quoted(row.text, 80)}{turns}{span}"


def _escaped(line: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)
