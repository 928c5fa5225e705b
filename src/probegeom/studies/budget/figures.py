"""What labels and rows are worth."""

from typing import Any

import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from probegeom.geometry.few_labels.calibration import LEVEL
from probegeom.pipeline.reporting import style
from probegeom.pipeline.reporting.style import AMBER, BLUE, GREEN, GREY, PINK
from probegeom.studies.budget.few_labels import CHOSEN, DIRECT, SHIPPED
from probegeom.studies.budget.stages import METHOD_NAMES, Budgets

LOOKS = {
    SHIPPED: (BLUE, "o-"),
    CHOSEN: (PINK, "^-"),
    DIRECT: (GREEN, "D-"),
    "cosine": (AMBER, "s--"),
    "constant": (GREY, "x:"),
}


def error_and_regret(found: Budgets) -> Figure:
    figure, (left, right) = style.new_figure(10, 4.2, columns=2)
    low, high = found.by_budget("mae_low"), found.by_budget("mae_high")
    for method in (SHIPPED, DIRECT):
        band = low[method], high[method]
        left.fill_between(range(len(low)), *band, color=LOOKS[method][0], alpha=0.13, linewidth=0)
    _draw(left, found, "mae_held_out", list(LOOKS), "Mean absolute error in AUROC")
    _draw(right, found, "regret", list(LOOKS), "AUROC lost with the top-ranked probe")
    _legend(figure, left)
    return figure


def intervals(found: Budgets) -> Figure:
    figure, (left, right) = style.new_figure(10, 4.2, columns=2)
    own = found.targets[found.targets["method"] == SHIPPED]
    for _, target in own.groupby("target"):
        left.plot(range(len(target)), target["coverage"], ".-", color="0.8", linewidth=0.6)
    left.axhline(LEVEL, color="black", linewidth=0.8, linestyle=":")
    methods = [SHIPPED, CHOSEN, DIRECT]
    _draw(left, found, "coverage", methods, f"Coverage of the {LEVEL:.0%} intervals")
    left.set_ylim(0, 1.02)
    left.yaxis.set_major_formatter(PercentFormatter(1))
    _draw(right, found, "width", methods, "Mean width, in AUROC")
    _legend(figure, left)
    return figure


def r2_by_rows(found: Budgets) -> Figure:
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


def _legend(figure: Figure, axis: Any) -> None:
    handles = axis.get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=len(LOOKS), frameon=False)
