"""`probegeom score`: a row of scores for each row of a file, a summary, and pages and plots."""

import codecs
import csv
import io
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from tabulate import tabulate

from probegeom.cli.arguments import (
    add_model_options,
    add_scoring_options,
    as_paragraph,
    as_paragraphs,
    joined_files,
    open_detector,
)
from probegeom.detection.evaluation import COLUMNS, METRIC_COLUMNS, Evaluation
from probegeom.detection.score_plot import objection_to_plot, plot_file, plot_format
from probegeom.detection.token_page import objection_to_page
from probegeom.errors import InputError, printable
from probegeom.geometry.few_labels.calibration import LEVEL
from probegeom.outputs import claim
from probegeom.pipeline.reporting.cells import inert


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("detector", type=Path, metavar="DETECTOR", help="a file that `fit` wrote")
    command.add_argument("path", metavar="FILE", help="text or activations; labels are optional")
    add_scoring_options(command)
    add_model_options(command)
    command.add_argument("--out", type=Path, metavar="CSV", help="default: the standard output")
    command.add_argument("--metrics", type=Path, metavar="CSV", help="the figures for each file")
    command.add_argument(
        "--plot", type=Path, metavar="PDF", help="the scores' histogram and ROC; or PNG or SVG"
    )
    command.add_argument("--html", type=Path, metavar="PAGE", help="show the top rows' tokens")
    command.add_argument(
        "--top", type=int, default=50, metavar="N", help="rows on that page; default: 50"
    )


def main(arguments: Namespace) -> None:
    out, page, kind = arguments.out, arguments.html, arguments.plot and plot_format(arguments.plot)
    objections = {
        "out": _objection_to_table,
        "metrics": _objection_to_metrics,
        "plot": objection_to_plot,
        "html": objection_to_page,
    }
    taken, outputs = [arguments.path, arguments.detector, *joined_files(arguments)], {}
    for flag, objection in objections.items():
        if path := getattr(arguments, flag):
            outputs[flag] = claim(path, objection, taken)
            taken.append(path)
    if arguments.top < 1:
        raise InputError(f"--top counts the rows on the page. Give 1 or more, not {arguments.top}.")
    detector, options = open_detector(arguments)
    n_shown = arguments.top if page else 0
    found = detector.evaluate(arguments.path, n_shown=n_shown, **options)
    if out:
        with outputs["out"].writing() as file:
            _write_table(codecs.getwriter("utf-8")(file), found)
    if arguments.metrics:
        metrics = found.metrics.assign(file=lambda table: table["file"].map(inert))
        outputs["metrics"].write(metrics.to_csv(index=False).encode())
    if arguments.plot:
        outputs["plot"].write(plot_file(found, kind))
    if page:
        outputs["html"].write(found.token_page())
    if not out:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        _write_table(sys.stdout, found)
    summary = list(_summary(found))
    if written := [str(getattr(arguments, flag)) for flag in outputs]:
        names = [", ".join(written[:-1]), written[-1]]
        summary.append(f"Wrote {' and '.join(filter(None, names))}.")
    print(printable("\n\n".join(summary)), file=sys.stdout if out else sys.stderr)


def _header(path: Path) -> list[str]:
    with path.open("rb") as file:
        return file.readline(1000).decode(errors="replace").rstrip().split(",")


def _objection_to_metrics(path: Path) -> str | None:
    if _header(path) == list(METRIC_COLUMNS):
        return None
    return "exists and has no metrics that `score` wrote. Name another file, or delete it first."


def _objection_to_table(path: Path) -> str | None:
    """A table to which the user has added a column is theirs."""
    names = _header(path)
    if names == [name for name in COLUMNS if name in (*names, "row", "text", "score")]:
        return None
    return "exists and is no table that `score` wrote. Name another file, or delete it first."


def _write_table(file: TextIO | codecs.StreamWriter, found: Evaluation) -> None:
    writer, is_terminal = csv.writer(file), file.isatty()
    writer.writerow(found.columns)
    for cells in found.records():
        writer.writerow(
            printable(x) if is_terminal and isinstance(x, str) else inert(x) for x in cells
        )


def _summary(found: Evaluation) -> Iterator[str]:
    scored, about = found.scored, found.scored.file.about
    n_scored, n_flagged = len(scored.scores) - len(scored.problems), scored.flagged.sum()
    if scored.threshold:
        outcome = f"Flagged: {n_flagged:,} ({n_flagged / n_scored:.1%})"
    else:
        outcome = "`probegeom calibrate` sets a threshold, by which rows are flagged"
    yield as_paragraph(
        f"Rows scored: {n_scored:,}. {outcome}. A high score means label {about.flag_label}, where "
        f"label 1 is {about.label_1}."
    )
    if found.figures:
        rows = [
            [one.name, f"{one.value:.3f}", f"{one.low:.3f} to {one.high:.3f}", f"{one.n_rows:,}"]
            for one in found.figures
        ]
        headers = ["On the labelled rows", "Value", f"{LEVEL:.0%} interval", "Rows"]
        yield tabulate(rows, headers, disable_numparse=True)
    yield from as_paragraphs(found.notes)
