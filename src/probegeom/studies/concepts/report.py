"""The concepts study's folder: its tables, and the order of its report."""

from typing import Any

import pandas as pd
from tabulate import tabulate

from probegeom.pipeline.gathering import Findings, point_columns
from probegeom.pipeline.points import Point
from probegeom.pipeline.report import Report, shown
from probegeom.pipeline.sweep_figures import draw_sweep
from probegeom.studies.concepts import sections
from probegeom.studies.concepts.figures import METRIC_NAMES
from probegeom.studies.concepts.input_section import answer, describe_input_statistics
from probegeom.studies.concepts.sections import Page, finding, metric_row
from probegeom.studies.concepts.stored import Results

KEYS = ["metric", "covariance"]
TABLES = ("concepts", "dropped", "cosines", "measurement", "intervention", "steering")
MAX_DETAILED_POINTS = 4
MAX_PRINTED_POINTS = 12


def write_report(report: Report, points: list[Point]) -> Findings:
    found = [Results.read(point.results["concepts"]) for point in points]
    summaries = []
    for point, results in zip(points, found, strict=True):
        keys = point_columns(point, points) | {"model": point.facts["model"]}
        summaries.append(_with_keys(results.metrics, keys))
        for name in TABLES:
            if len(table := getattr(results, name)):
                report.csv(f"{name}.csv", _with_keys(table, keys))
    summary = pd.concat(summaries, ignore_index=True)
    if len(points) == 1:
        sentence, printed = _describe_alone(report, points[0], found[0])
    else:
        sentence, printed = _describe_sweep(report, points, found, summary)
    return Findings(
        sentence,
        summary,
        keys=KEYS,
        metrics=[column for column in found[0].metrics.columns if column not in KEYS],
        main_rows=summary.index[summary["metric"] == "causal"].tolist(),
        printed=printed,
    )


def _with_keys(table: pd.DataFrame, keys: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(keys | dict(table.items()))


def _describe_point(page: Page, point: Point) -> None:
    sections.describe_pairs(page, point.facts["ignored_files"])
    sections.describe_subspace(page)
    sections.describe_orthogonality(page)
    sections.describe_measurement(page)
    sections.describe_intervention(page)
    sections.describe_controls(page)
    describe_input_statistics(page)


def _describe_alone(report: Report, point: Point, results: Results) -> tuple[str, list[str]]:
    _describe_point(Page(report, results, prefix="", level=2), point)
    rows = {name: metric_row(results, metric) for metric, name in METRIC_NAMES.items()}
    table = [
        {"Metric": name, "Mean |cosine|": row["mean_abs_cosine"]}
        | {"AUROC, related from separable": row["related_auroc"]}
        for name, row in rows.items()
    ]
    left_out = (
        f"Concepts skipped: {(results.concepts['skipped'] != '').sum()}. Lines dropped: "
        f"{len(results.dropped)}. Files not read: {len(point.facts['ignored_files'])}. "
        "The report gives the reasons."
    )
    return finding(results), [*_lines(table), "", answer(results), left_out]


def _describe_sweep(
    report: Report, points: list[Point], found: list[Results], summary: pd.DataFrame
) -> tuple[str, list[str]]:
    report.heading("The sweep")
    rows = summary.assign(series=summary["metric"].map(METRIC_NAMES)).dropna(subset="series")
    labels = {"mean_abs_cosine": "Mean |cosine|", "related_auroc": "AUROC, related from separable"}
    if defined := {key: label for key, label in labels.items() if rows[key].notna().any()}:
        draw_sweep(report, points, rows, defined)
    table = []
    for point, results in zip(points, found, strict=True):
        causal, euclidean = metric_row(results, "causal"), metric_row(results, "euclidean")
        table.append(
            {"Point": point.label, "Concepts": causal["n_concepts"], "Pairs": causal["n_pairs"]}
            | {"Euclidean": euclidean["mean_abs_cosine"], "Causal": causal["mean_abs_cosine"]}
            | {"Spread of ΣC": causal["spread"], "Noise floor": causal["spread_floor"]}
        )
    report.table(table)
    report.paragraph("Each point keeps the pairs that are single tokens of its own model.")
    n_detailed = len(points) if len(points) <= MAX_DETAILED_POINTS else 1
    if n_detailed < len(points):
        report.paragraph(
            "The first point follows in full. For another's figures, run it alone: all but its "
            "report is cached."
        )
    for index in range(n_detailed):
        report.heading(points[index].label)
        _describe_point(Page(report, found[index], prefix=f"{index:03d}-", level=3), points[index])
    n_lower = sum(row["Causal"] < row["Euclidean"] for row in table)
    sentence = (
        f"At {n_lower} of {len(points)} points, the concepts' mean |cosine| is lower under the "
        "causal inner product than under the Euclidean one."
    )
    printed = _lines(table[:MAX_PRINTED_POINTS])
    if len(table) > MAX_PRINTED_POINTS:
        printed.append(f"... and {len(table) - MAX_PRINTED_POINTS} more in the report")
    return sentence, printed


def _lines(table: list[dict[str, Any]]) -> list[str]:
    cells = [{name: shown(cell) for name, cell in row.items()} for row in table]
    return ["", *tabulate(cells, "keys", disable_numparse=True).splitlines()]
