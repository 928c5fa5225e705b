"""The budget study's report, tables and figures."""

from collections.abc import Iterator
from typing import Any, ClassVar

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from probegeom.geometry.few_labels.calibration import LEVEL
from probegeom.geometry.probes.regression import MIN_FAMILIES_FOR_INTERVAL
from probegeom.pipeline.reporting import style
from probegeom.pipeline.reporting.findings import Findings
from probegeom.pipeline.reporting.page import Report, as_lines, shown, with_interval
from probegeom.pipeline.reporting.style import AMBER, BLUE, GREEN, GREY, PINK, VERMILION
from probegeom.stages.probe import origin_columns
from probegeom.studies.budget.adaptation import METHODS
from probegeom.studies.budget.few_labels import CHOSEN, DIRECT, METHOD_NAMES, SHIPPED, STATED
from probegeom.studies.budget.plan import BudgetPoint
from probegeom.studies.budget.tables import Budgets

HEADLINE_LABELS = 16
COVERAGE_SLACK = 0.05
MIN_RARE_ROWS = 0.8
LOOKS = {
    SHIPPED: (BLUE, "o-"),
    CHOSEN: (PINK, "^-"),
    STATED: (BLUE, "v--"),
    DIRECT: (GREEN, "D-"),
    "mahalanobis": (VERMILION, "P-"),
    "ssme": ("black", "*-"),
    "summa": ("black", "--"),
    "cosine": (AMBER, "s--"),
    "constant": (GREY, "x:"),
}
CHOSEN_TITLE = "Adapted, rows chosen"
ADAPTATION_LOOKS = {
    "adapted": (BLUE, "o-"),
    "picked": (AMBER, "s-"),
    "scratch": (GREEN, "D-"),
    "own": (GREY, ":"),
}


class BudgetFindings(Findings[BudgetPoint]):
    KEYS: ClassVar = ["method", "labels"]
    COMPARED: ClassVar = {"mae_held_out": "Held-out error", "coverage": "Coverage"}
    BEST = ("mae_held_out", "lowest")
    SWEEP_NOTE = f"Each point is shown at its budget nearest to {HEADLINE_LABELS} labels."

    def __init__(self, point: BudgetPoint) -> None:
        super().__init__(point)
        self.found = Budgets(point)
        self.summary = self.found.summary
        self.budget = min(self.summary["labels"], key=lambda labels: abs(labels - HEADLINE_LABELS))

    def finding(self) -> str:
        error, coverage = (self.found.by_budget(one).loc[self.budget] for one in self.COMPARED)
        intervals = f"Its {LEVEL:.0%} intervals cover {coverage[SHIPPED]:.0%}."
        return (
            f"With {self.budget} labels on a held-out domain{_conditions(self.found)}, probegeom "
            f"predicts a probe's AUROC with a mean error of {error[SHIPPED]:.3f}, against "
            f"{error[DIRECT]:.3f} for measuring it on the same rows. "
            + (intervals if self.budget else "Without labels it gives no interval.")
        )

    def warnings(self) -> list[str]:
        return _warnings(self.found)

    def describe(self, report: Report) -> None:
        _describe(report, self.found)

    def columns(self) -> dict[str, Any]:
        return origin_columns(self.point) | {"layer": self.found.layer}

    def tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        yield "targets", self.found.targets
        yield "adaptation", self.found.adaptation
        if len(self.found.few_rows):
            yield "covariance_rows", self.found.few_rows

    def main_row(self) -> int:
        return int(self.series().query(f"method == '{SHIPPED}'").index[0])

    def printed(self) -> list[str]:
        lines = as_lines(_error_rows(self.found, with_intervals=False))
        errors = ["", "Mean absolute error in AUROC:", *lines[1:]]
        aurocs = as_lines(_adaptation_rows(self.found))
        return [*errors, "", "AUROC of the probe that the labels buy:", *aurocs[1:]]

    def overview(self) -> dict[str, Any]:
        direct = self.found.by_budget("mae_held_out")[DIRECT][self.budget]
        return {"Labels": self.budget} | super().overview() | {"Direct AUROC's error": direct}

    def series(self) -> pd.DataFrame:
        rows = self.summary.query(f"labels == {self.budget}")
        return rows.assign(series=rows["method"].map(METHOD_NAMES))


def _conditions(found: Budgets) -> str:
    study = found.point.settings.study
    shares = {"positive": study.positive_share, "of labels wrong": study.wrong_labels}
    named = [f"{100 * share:g}% {what}" for what, share in shares.items() if share]
    if study.by_class:
        named.append("labels picked by class")
    return f" ({', '.join(named)})" if named else ""


def _describe(report: Report, found: Budgets) -> None:
    settings = found.point.settings
    report.heading("Error")
    caption = (
        f"At layer {found.layer}, over {settings.study.draws} draws of rows in each of "
        f"{settings.splits} splits. Labels come from a target's fit half, and the AUROC to "
        "predict from its other half."
    )
    if found.summary["mae_low"].notna().any():
        caption += " Bands are 95% intervals from resampling families."
    report.figure("error-by-labels", _error_and_regret(found), caption)
    report.table(_error_rows(found, with_intervals=True))
    chosen = " Chosen rows are those that predict --next would list, among a random half."
    report.paragraph(
        "The sources are all other domains, a twin included. All methods have the same labelled "
        "rows, and none sees the target's family while it is calibrated. probegeom is calibrated "
        "as predict does it, on the other domains as they are. Each rival gets a line to the "
        "AUROC, fitted under this study's share of positives and wrong labels. Direct AUROC "
        "counts as 0.5 if the labels hold one class. The Mahalanobis cosine is to a ridge probe on "
        "the labelled rows. The plain cosine is to the target's own probe, so it has all the fit "
        f"half's labels at every budget.{chosen if CHOSEN in found.methods() else ''}"
    )

    if found.summary["labels"].any():
        report.heading("Intervals")
        report.figure(
            "intervals",
            _intervals(found),
            "Grey lines are single targets under probegeom, which gives no interval without "
            "labels. The level holds on average over domains, not for each one.",
        )
        report.table(_interval_rows(found))

    report.heading("A probe from few labels")
    report.figure(
        "adaptation",
        _adaptation(found),
        "Mean AUROC on the targets' evaluation halves, with no source from a target's family. "
        "Adapted is the probe of `probegeom fit`. Picked is the single domain's probe that "
        "`probegeom predict` ranks first. From scratch is the study's kind of probe on the "
        "labelled rows alone, and counts as 0.5 where they hold one class. The labelled rows are "
        "those above, but for the chosen ones, which are those that predict --next lists.",
    )
    report.table(_adaptation_rows(found))

    if len(found.few_rows):
        report.heading("Rows for the covariance")
        report.figure(
            "r2-by-rows",
            _r2_by_rows(found),
            "R² of AUROC on the Mahalanobis cosine, when the target's total covariance comes from "
            "a few unlabelled rows. The probes keep all their fit rows.",
        )
        table = found.few_rows.pivot(index="rows", columns="covariance", values="r2")
        report.table(table.rename_axis("Rows").reset_index().to_dict("records"))


def _warnings(found: Budgets) -> list[str]:
    errors, coverage = found.by_budget("mae_held_out"), found.by_budget("coverage")[SHIPPED]
    warnings = []
    if (n_families := found.targets["family"].nunique()) < MIN_FAMILIES_FOR_INTERVAL:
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
    return warnings + _rare_row_warnings(found)


def _rare_row_warnings(found: Budgets) -> list[str]:
    """Where a target has too few of them for what was asked."""
    study, domains = found.point.settings.study, found.point.facts.domains
    rare = min(min(one.positive, one.rows - one.positive) for one in domains) / 2
    if share := study.positive_share:
        rare = found.fewest_rows * min(share, 1 - share)
    warnings = []
    if rare < MIN_RARE_ROWS:
        warnings.append(
            f"A target keeps one row of the rare class among {found.fewest_rows}, which is more "
            "than study.positive_share asks for. Add rows, or make the class less rare."
        )
    if study.by_class and found.summary["labels"].max() > 2 * (count := max(round(rare), 1)):
        warnings.append(
            f"A target has only about {count} fit rows of the rarer class. Above {2 * count} "
            "labels, its further ones are all of the other class."
        )
    return warnings


def _error_rows(found: Budgets, *, with_intervals: bool) -> list[dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {}
    for row in found.summary.to_dict("records"):
        error = with_interval(row | {"mae": row["mae_held_out"]}, "mae")
        cells = rows.setdefault(row["method"], {"Method": METHOD_NAMES[row["method"]]})
        cells[f"{row['labels']} labels"] = error if with_intervals else row["mae_held_out"]
    return list(rows.values())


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
        if row["method"] == SHIPPED and row["labels"]
    ]


def _adaptation_rows(found: Budgets) -> list[dict[Any, Any]]:
    table = found.adaptation.pivot(index="labels", columns="method", values="auroc")
    table = table[list(METHODS)].rename(columns=METHODS)
    table.insert(1, CHOSEN_TITLE, _adapted_on_chosen_rows(found))
    return table.reset_index().to_dict("records")


def _adapted_on_chosen_rows(found: Budgets) -> list[float]:
    return list(found.adaptation.query("method == 'adapted'")["auroc_chosen"])


def _adaptation(found: Budgets) -> Figure:
    figure, (axis,) = style.new_figure(9, 4.8)
    for method, (colour, line) in ADAPTATION_LOOKS.items():
        rows = found.adaptation[found.adaptation["method"] == method]
        axis.plot(range(len(rows)), rows["auroc"], line, color=colour, label=METHODS[method])
    axis.plot(_adapted_on_chosen_rows(found), "^-", color=PINK, label=CHOSEN_TITLE, zorder=1)
    axis.set_xticks(range(len(rows)), rows["labels"])
    axis.set(xlabel="Labels on the target", ylabel="AUROC on the target", ylim=(None, 1))
    style.legend_above(figure, axis, 5)
    return figure


def _error_and_regret(found: Budgets) -> Figure:
    figure, (left, right) = style.new_figure(10, 4.8, columns=2)
    low, high = found.by_budget("mae_low"), found.by_budget("mae_high")
    for method in (SHIPPED, DIRECT):
        band = low[method], high[method]
        left.fill_between(range(len(low)), *band, color=LOOKS[method][0], alpha=0.13, linewidth=0)
    _draw(left, found, "mae_held_out", found.methods(), "Mean absolute error in AUROC")
    _draw(right, found, "regret", found.methods(), "AUROC lost with the top-ranked probe")
    style.legend_above(figure, left, 5)
    return figure


def _intervals(found: Budgets) -> Figure:
    figure, (left, right) = style.new_figure(10, 4.2, columns=2)
    own = found.targets[found.targets["method"] == SHIPPED]
    for _, target in own.groupby("target"):
        left.plot(range(len(target)), target["coverage"], ".-", color="0.8", linewidth=0.6)
    left.axhline(LEVEL, color="black", linewidth=0.8, linestyle=":")
    methods = [one for one in found.methods() if one in (SHIPPED, CHOSEN, STATED, DIRECT)]
    _draw(left, found, "coverage", methods, f"Coverage of the {LEVEL:.0%} intervals")
    left.set_ylim(0, 1.02)
    left.yaxis.set_major_formatter(PercentFormatter(1))
    _draw(right, found, "width", methods, "Mean width, in AUROC")
    style.legend_above(figure, left, 5)
    return figure


def _r2_by_rows(found: Budgets) -> Figure:
    figure, (axis,) = style.new_figure(7.5, 4.6)
    series = {"hue": "covariance", "style": "covariance", "markers": True}
    sns.lineplot(found.few_rows, x="rows", y="r2", **series, ax=axis)
    axis.set(xscale="log", xlabel="Rows for the covariance", ylabel="R²")
    axis.set_xticks(found.few_rows["rows"].unique())
    axis.minorticks_off()
    style.plain_log_ticks(axis.xaxis)
    style.legend_above(figure, axis)
    return figure


def _draw(axis: Any, found: Budgets, metric: str, methods: list[str], label: str) -> None:
    table = found.by_budget(metric)
    for method in methods:
        colour, line = LOOKS[method]
        name = METHOD_NAMES[method]
        axis.plot(range(len(table)), table[method], line, color=colour, label=name, markersize=5)
    axis.set_xticks(range(len(table)), table.index)
    axis.set(xlabel="Labels on the target", ylabel=label, ylim=(0, None))
