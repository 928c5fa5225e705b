"""The budget study's report and tables."""

from typing import Any

import pandas as pd
from tabulate import tabulate

from probegeom.geometry.few_labels.calibration import LEVEL
from probegeom.geometry.probes.regression import MIN_DOMAINS_FOR_INTERVAL
from probegeom.pipeline.gathering import Findings, point_columns
from probegeom.pipeline.points import Point
from probegeom.pipeline.report import Report, shown, with_interval
from probegeom.pipeline.sweep_figures import draw_sweep
from probegeom.studies.budget import figures
from probegeom.studies.budget.few_labels import DIRECT, SHIPPED
from probegeom.studies.budget.tables import METHOD_NAMES, METRICS, Budgets

HEADLINE_LABELS = 16
COVERAGE_SLACK = 0.05


def write_report(report: Report, points: list[Point]) -> Findings:
    outcomes = [Budgets.read(point) for point in points]
    summaries = []
    for found in outcomes:
        keys = point_columns(found.point, points) | {
            "model": found.point.facts["model"],
            "pooling": found.point.facts["pooling"],
            "probe": found.point.config["probe"]["kind"],
            "layer": found.layer,
        }
        report.csv("targets.csv", pd.DataFrame(keys | dict(found.targets.items())))
        if len(found.few_rows):
            report.csv("covariance_rows.csv", pd.DataFrame(keys | dict(found.few_rows.items())))
        summaries.append(pd.DataFrame(keys | dict(found.summary.items())))
    summary = pd.concat(summaries, ignore_index=True)
    budgets = {found.point.label: _headline_budget(found) for found in outcomes}
    leading = summary[summary["labels"] == summary["point"].map(budgets)]

    first = outcomes[0]
    sentence = _finding(first)
    if len(points) > 1:
        report.heading("The sweep")
        rows = leading.assign(series=leading["method"].map(METHOD_NAMES))
        draw_sweep(report, points, rows, {"mae_held_out": "Held-out error", "coverage": "Coverage"})
        report.table({"Point": one.point.label, "Finding": _finding(one)} for one in outcomes)
        report.paragraph(f"The first point, {first.point.label}, follows in full.")
        sentence = f"First of {len(points)} points ({first.point.label}). {sentence}"
    _describe(report, first)

    table = first.by_budget("mae_held_out")[list(METHOD_NAMES)].rename(columns=METHOD_NAMES)
    lines = tabulate(table.reset_index().to_dict("records"), "keys", floatfmt=".3f").splitlines()
    main_rows = leading.index[leading["method"] == SHIPPED].tolist()
    printed = ["", "Mean absolute error in AUROC:", *lines]
    return Findings(sentence, summary, ["method", "labels"], METRICS, main_rows, printed)


def _headline_budget(found: Budgets) -> int:
    return int(min(found.summary["labels"], key=lambda labels: abs(labels - HEADLINE_LABELS)))


def _finding(found: Budgets) -> str:
    budget = _headline_budget(found)
    errors, coverage = found.by_budget("mae_held_out"), found.by_budget("coverage")
    return (
        f"With {budget} labels on a held-out domain, probegeom predicts a probe's AUROC with a "
        f"mean error of {errors[SHIPPED][budget]:.3f}, against {errors[DIRECT][budget]:.3f} for "
        f"measuring it on the same rows. Its {LEVEL:.0%} intervals cover "
        f"{coverage[SHIPPED][budget]:.0%}."
    )


def _describe(report: Report, found: Budgets) -> None:
    config = found.point.config
    report.heading("Error")
    for warning in _warnings(found):
        report.warning(warning)
    report.figure(
        "error-by-labels",
        figures.error_and_regret(found),
        f"At layer {found.layer}, over {config['study']['draws']} draws of rows in each of "
        f"{config['splits']} splits. Labels come from a target's fit half, and the AUROC to "
        "predict from its other half. Bands are 95% intervals from resampling families, given "
        "from six families on.",
    )
    report.table(_error_rows(found))
    report.paragraph(
        "Every method is calibrated in the same way, without the target's family, except that "
        "probegeom's slope stays from 1 to 2 where it has labels. The sources are all other "
        "domains, a twin included. Direct AUROC has the same rows as probegeom, and counts as 0.5 "
        "if they hold one class. Chosen rows are those that predict --next would list, among a "
        "random half. The cosine is to the target's own probe, so it has all the fit half's "
        "labels at every budget."
    )

    report.heading("Intervals")
    report.figure(
        "intervals",
        figures.intervals(found),
        "Grey lines are single targets under probegeom. The level holds on average over domains, "
        "not for each one.",
    )
    report.table(_interval_rows(found))

    if len(found.few_rows):
        report.heading("Rows for the covariance")
        report.figure(
            "r2-by-rows",
            figures.r2_by_rows(found),
            "R² of AUROC on the Mahalanobis cosine, when the target's total covariance comes from "
            "a few unlabelled rows. The probes keep all their fit rows.",
        )
        table = found.few_rows.pivot(index="rows", columns="covariance", values="r2")
        report.table(table.rename_axis("Rows").reset_index().to_dict("records"))


def _warnings(found: Budgets) -> list[str]:
    errors, coverage = found.by_budget("mae_held_out"), found.by_budget("coverage")[SHIPPED]
    warnings = []
    if (n_families := found.targets["family"].nunique()) < MIN_DOMAINS_FOR_INTERVAL:
        warnings.append(
            f"With {n_families} families, each line is fitted on a few pairs. That can ruin the "
            "baselines more than probegeom, so do not quote this comparison."
        )
    if lost := errors.index[errors[DIRECT] < errors[SHIPPED]].tolist():
        warnings.append(f"Direct measurement does better with {', '.join(map(str, lost))} labels.")
    if len(short := coverage[coverage < LEVEL - COVERAGE_SLACK]):
        listed = ", ".join(f"{share:.0%} with {labels}" for labels, share in short.items())
        warnings.append(f"The intervals cover too little: {listed} labels.")
    if errors.index.max() > found.fewest_rows:
        warnings.append(
            f"A target has only {found.fewest_rows} fit rows. Larger budgets label all of them, "
            "and so use fewer labels than they say."
        )
    return warnings


def _error_rows(found: Budgets) -> list[dict[str, Any]]:
    rows: dict[int, dict[str, Any]] = {}
    for row in found.summary.to_dict("records"):
        error = with_interval(row["mae_held_out"], row["mae_low"], row["mae_high"])
        cells = rows.setdefault(row["labels"], {"Labels": row["labels"]})
        is_rival = row["method"] in (SHIPPED, DIRECT)
        cells[METHOD_NAMES[row["method"]]] = error if is_rival else row["mae_held_out"]
    errors = found.by_budget("mae_held_out")
    change = errors[SHIPPED] / errors[DIRECT] - 1
    return [cells | {"Against direct": f"{change[labels]:+.0%}"} for labels, cells in rows.items()]


def _interval_rows(found: Budgets) -> list[dict[str, Any]]:
    targets = found.targets[found.targets["method"] == SHIPPED].sort_values("coverage")
    worst = targets.groupby("labels")["target"].first()
    return [
        {
            "Labels": row["labels"],
            "Coverage": f"{row['coverage']:.0%}",
            "Mean width": shown(row["width"], 2),
            "Coverage of the top-ranked probe": f"{row['top_coverage']:.0%}",
            "Worst target": f"{worst[row['labels']]}, {row['worst_coverage']:.0%}",
        }
        for row in found.summary.to_dict("records")
        if row["method"] == SHIPPED
    ]
