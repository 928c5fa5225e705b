"""The transfer study's folder: its tables, its probes, and the order of its report."""

import shutil
from itertools import groupby
from typing import Any

import pandas as pd
from tabulate import tabulate

from probegeom.pipeline.gathering import Findings, point_columns, point_name
from probegeom.pipeline.jobs import progress_bar
from probegeom.pipeline.points import Point
from probegeom.pipeline.report import Report, shown
from probegeom.pipeline.sweep_figures import draw_sweep
from probegeom.pipeline.tasks import slugify
from probegeom.studies.probe_files import PROBES_FILE, read_origin
from probegeom.studies.transfer.outcome import PREDICTOR_NAMES, Outcome, predictor_name
from probegeom.studies.transfer.sections import describe_point, finding, statistics_row
from probegeom.studies.transfer.settings import COSINE, DIRECT_AUROC
from probegeom.studies.transfer.statistics import METRICS
from probegeom.studies.transfer.tables import covariance_table, domain_table, pair_tables

MAX_DETAILED_POINTS = 4
MAX_PRINTED_POINTS = 12


def write_report(report: Report, points: list[Point]) -> Findings:
    outcomes = [Outcome.read(point) for point in points]
    summaries: list[pd.DataFrame] = []
    main_rows = []
    with progress_bar("Writing tables", len(points), "point") as progress:
        for index, outcome in enumerate(outcomes):
            keys = _keys(outcome.point, points)
            _write_tables(report, outcome, keys)
            _copy_probes(report, outcome, index)
            leading = outcome.by_layer(outcome.leading).index[outcome.comparison.headline]
            main_rows.append(sum(map(len, summaries)) + int(leading))
            summaries.append(_with_keys(outcome.statistics, keys))
            progress.update()

    if len(points) == 1:
        (outcome,) = outcomes
        describe_point(report, outcome, prefix="", level=2)
        sentence = finding(outcome)
        printed = [
            {"Predictor": predictor_name(one)}
            | dict(list(statistics_row(outcome.row(one)).items())[:3])
            for one in outcome.contenders
        ]
    else:
        sentence, printed = _describe_sweep(report, outcomes)
    _describe_extraction(report, outcomes)
    table = [{name: shown(cell) for name, cell in row.items()} for row in printed]
    lines = ["", *tabulate(table[:MAX_PRINTED_POINTS], "keys", disable_numparse=True).splitlines()]
    if len(table) > MAX_PRINTED_POINTS:
        lines.append(f"... and {len(table) - MAX_PRINTED_POINTS} more in the report")
    return Findings(
        sentence,
        pd.concat(summaries, ignore_index=True),
        keys=["predictor", "covariance", "scope", "layer"],
        metrics=METRICS,
        main_rows=main_rows,
        printed=lines,
    )


def _keys(point: Point, points: list[Point]) -> dict[str, Any]:
    return point_columns(point, points) | {
        "model": point.facts["model"],
        "pooling": point.facts["pooling"],
        "probe": point.config["probe"]["kind"],
        "protocol": point.config["protocol"],
    }


def _with_keys(table: pd.DataFrame, keys: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(keys | dict(table.reset_index(drop=True).items()))


def _write_tables(report: Report, outcome: Outcome, keys: dict[str, Any]) -> None:
    for pairs in pair_tables(outcome.comparison):
        report.csv("pairs.csv", _with_keys(pairs, keys))
    domains = domain_table(outcome.comparison)
    domains.loc[domains["headline"], "pooled_probe_auroc"] = outcome.pooled_auroc.ravel()
    report.csv("domains.csv", _with_keys(domains, keys))
    report.csv("covariances.csv", _with_keys(covariance_table(outcome.comparison), keys))


def _copy_probes(report: Report, outcome: Outcome, index: int) -> None:
    folder = report.folder / "probes" / point_name(index, outcome.point)
    folder.mkdir(parents=True)
    for number, name in enumerate(outcome.comparison.domains):
        source = outcome.point.results[f"{name}/probe"].file(PROBES_FILE)
        shutil.copyfile(source, folder / f"{number:03d}-{slugify(name)}.safetensors")


def _describe_sweep(report: Report, outcomes: list[Outcome]) -> tuple[str, list[dict[str, Any]]]:
    report.heading("The sweep")
    if any(outcome.in_sample for outcome in outcomes):
        report.warning("Points with protocol=in_sample are optimistic: they score their fit rows.")
    rows = pd.DataFrame(
        {"point": outcome.point.label, "series": PREDICTOR_NAMES[one.predictor]} | outcome.row(one)
        for outcome in outcomes
        for one in outcome.contenders
    )
    labels = {"r2": "R²", "mae_held_out": "Held-out error"}
    draw_sweep(report, [outcome.point for outcome in outcomes], rows, labels)
    table = [
        {"Point": outcome.point.label, "Layer": outcome.layer}
        | {"In-domain AUROC": outcome.row(COSINE)["in_domain_auroc"]}
        | {
            f"R², {name}": outcome.row(one)["r2"] if one in outcome.contenders else ""
            for name, one in zip(
                ["MCS", "cosine", "direct"], [outcome.leading, COSINE, DIRECT_AUROC], strict=True
            )
        }
        for outcome in outcomes
    ]
    report.table(table)
    report.paragraph(
        "Each point is shown at its own headline layer. The best of many points is flattered by "
        "having been picked; confirm it with another seed."
    )
    detailed = outcomes if len(outcomes) <= MAX_DETAILED_POINTS else outcomes[:1]
    if len(detailed) < len(outcomes):
        report.paragraph(
            "The first point follows in full. For another's figures, run it alone: all but its "
            "report is cached."
        )
    for index, outcome in enumerate(detailed):
        report.heading(outcome.point.label)
        report.paragraph(finding(outcome))
        describe_point(report, outcome, prefix=f"{index:03d}-", level=3)

    spans = {
        name: f"{shown(float(r2.min()), 2)} to {shown(float(r2.max()), 2)}"
        for name, r2 in rows.groupby("predictor")["r2"]
    }
    optimistic = " (in-sample points are optimistic)" * any(one.in_sample for one in outcomes)
    sentence = (
        f"Across {len(outcomes)} points, the Mahalanobis cosine of two probes explains transfer "
        f"with R² from {spans['mahalanobis']}, against {spans['cosine']} for the plain "
        f"cosine{optimistic}."
    )
    return sentence, table


def _describe_extraction(report: Report, outcomes: list[Outcome]) -> None:
    probes = {
        outcome.point.results[f"{name}/probe"]
        for outcome in outcomes
        for name in outcome.comparison.domains
    }
    origins = (read_origin(stored.file(PROBES_FILE)) for stored in probes)
    extractions = {
        (about["model"], about["dtype"], about["device"], about["fallback"] or "", about["domain"])
        for about in origins
        if "device" in about
    }
    if not extractions:
        return
    report.heading("Extraction")
    report.table(
        {
            "Model": model,
            "Computed in": f"{dtype} on {device}",
            "Layout": f"sorted batches, as {fallback}" if fallback else "prefix tree",
            "Domains": ", ".join(domain for *_, domain in alike),
        }
        for (model, dtype, device, fallback), alike in groupby(sorted(extractions), lambda x: x[:4])
    )
