"""`probegeom score`: a row of scores for each row of a file, a summary, and the token page."""

import codecs
import csv
import io
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from tabulate import tabulate

from probegeom.cli.arguments import (
    add_scoring_options,
    add_slurm_option,
    as_paragraph,
    scoring_settings,
    slurm_of,
)
from probegeom.detection.cluster_scoring import score_on_cluster
from probegeom.detection.detector_file import DetectorFile
from probegeom.detection.evaluation import Figure, evaluate
from probegeom.detection.inputs import Inputs, read_inputs
from probegeom.detection.outputs import claim
from probegeom.detection.scoring import Scored, Scorer
from probegeom.detection.token_page import objection_to_page, token_page
from probegeom.errors import InputError, printable
from probegeom.geometry.few_labels.calibration import LEVEL
from probegeom.pipeline.reporting.cells import inert

COLUMNS = ("row", "file", "id", "span", "text", "score", "allowance", "flagged", "label", "problem")


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("detector", type=Path, metavar="DETECTOR", help="a file that `fit` wrote")
    command.add_argument("path", metavar="FILE", help="text or activations; labels are optional")
    add_scoring_options(command)
    add_slurm_option(command)
    command.add_argument("--out", type=Path, metavar="CSV", help="default: the standard output")
    command.add_argument("--html", type=Path, metavar="PAGE", help="show the top rows' tokens")
    command.add_argument(
        "--top", type=int, default=50, metavar="N", help="rows on that page; default: 50"
    )


def main(arguments: Namespace) -> None:
    out, page, (data, model) = arguments.out, arguments.html, scoring_settings(arguments)
    read = [arguments.path, arguments.detector]
    table_output = out and claim(out, _objection_to_table, read)
    page_output = page and claim(page, objection_to_page, [*read, out])
    if arguments.top < 1:
        raise InputError(f"--top counts the rows on the page. Give 1 or more, not {arguments.top}.")
    scorer = Scorer(DetectorFile.read(arguments.detector), model, arguments.allow_other_model)
    combining = scorer.combining(arguments.aggregate, arguments.window)
    inputs = read_inputs(arguments.path, scorer.file.about, data)
    if page and not inputs.rows:
        raise InputError(f"{arguments.path} holds activations, which have no tokens. Drop --html.")
    if on_cluster := arguments.slurm and inputs.rows:  # Activations need no model.
        n_shown, slurm = arguments.top * bool(page), slurm_of(arguments)
        scored, written_page = score_on_cluster(scorer, inputs, combining, n_shown, slurm)
    else:
        scored = scorer.run(inputs, combining, strict=False, sketch=inputs.has_labels)
    if out:
        with table_output.writing() as file:
            _write_table(codecs.getwriter("utf-8")(file), inputs, scored)
    warnings = scorer.warnings_of(inputs, scored)
    if page and on_cluster:
        page_output.write(written_page)
    elif page:
        page_output.write(token_page(scorer, inputs, scored, arguments.top))
    if not out:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # End quietly when piped into `head`.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        _write_table(sys.stdout, inputs, scored)
    written = [f"Wrote {' and '.join(map(str, filter(None, [out, page])))}."] * bool(out or page)
    summary = "\n\n".join([*_summary(scorer, inputs, scored, warnings), *written])
    print(printable(summary), file=sys.stdout if out else sys.stderr)


def _objection_to_table(path: Path) -> str | None:
    """A table to which the user has added a column is theirs."""
    with path.open("rb") as file:
        names = file.readline(1000).decode(errors="replace").rstrip().split(",")
    if names == [name for name in COLUMNS if name in (*names, "row", "text", "score")]:
        return None
    return "exists and is no table that `score` wrote. Name another file, or delete it first."


def _write_table(file: TextIO | codecs.StreamWriter, inputs: Inputs, scored: Scored) -> None:
    n_rows, is_scored = len(scored.scores), ~np.isnan(scored.scores)
    columns: dict[str, Any] = dict(inputs.columns)
    columns["text"] = [row.text for row in inputs.rows] or [None] * n_rows
    columns["score"] = np.ma.array(scored.scores, mask=~is_scored).tolist()
    if scored.allowances.any():
        columns["allowance"] = np.ma.array(scored.allowances, mask=~is_scored).tolist()
    if scored.threshold is not None:
        columns["flagged"] = np.ma.array(scored.flagged, mask=~scored.is_decided).tolist()
    if inputs.has_labels:
        columns["label"] = [None if np.isnan(label) else int(label) for label in inputs.labels]
    if scored.undecided:
        columns["problem"] = [scored.undecided.get(index) for index in range(n_rows)]
    columns = {name: columns[name] for name in sorted(columns, key=COLUMNS.index)}
    writer, is_terminal = csv.writer(file), file.isatty()
    writer.writerow(columns)
    for cells in zip(*columns.values(), strict=True):
        writer.writerow(
            printable(x) if is_terminal and isinstance(x, str) else inert(x) for x in cells
        )


def _summary(scorer: Scorer, inputs: Inputs, scored: Scored, warnings: list[str]) -> Iterator[str]:
    about, n_scored = scorer.file.about, len(scored.scores) - len(scored.problems)
    if scored.threshold is None:
        outcome = "`probegeom calibrate` sets a threshold, by which rows are flagged"
    else:
        outcome = f"Flagged: {scored.flagged.sum():,} ({scored.flagged.sum() / n_scored:.1%})"
    yield as_paragraph(
        f"Rows scored: {n_scored:,}. {outcome}. A high score means label {about.flag_label}, where "
        f"label 1 is {about.label_1}."
    )
    figures: list[Figure] = []
    doubts: list[str] = []
    notes = [str(note) for note in inputs.notes if note not in warnings]
    if inputs.has_labels:
        grouping = scorer.grouping(inputs, scored)
        figures, doubts = evaluate(scorer.file, inputs, scored, grouping)
        notes += filter(None, [grouping.domain.grouping])
    if figures:
        rows = [
            [one.name, f"{one.value:.3f}", f"{one.low:.3f} to {one.high:.3f}", f"{one.n_rows:,}"]
            for one in figures
        ]
        headers = ["On the labelled rows", "Value", f"{LEVEL:.0%} interval", "Rows"]
        yield tabulate(rows, headers, disable_numparse=True)
    yield from (as_paragraph(f"Warning: {warning}") for warning in [*warnings, *doubts])
    yield from (as_paragraph(f"Note: {note}") for note in notes)
