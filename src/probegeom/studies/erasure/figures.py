"""The erasure report's figures."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from probegeom.pipeline.reporting import style
from probegeom.pipeline.reporting.heat_maps import Shading, heat_map, heat_map_pair
from probegeom.pipeline.reporting.style import BLUE, GREY, VERMILION
from probegeom.probing.similarities import SIMILARITIES

PROBES = {"frozen_auroc": "Frozen probe", "refit_auroc": "Refitted on fresh rows"}
UNERASED = {"frozen_auroc": "unerased_frozen_auroc", "refit_auroc": "auroc"}


def loss_matrices(summary: pd.DataFrame) -> Figure:
    names, panels = summary["target"].unique(), []
    erased, targets = pd.Index(names, name="Erased domain"), pd.Index(names, name="Target domain")
    for column, title in PROBES.items():
        losses = 100 * (summary[UNERASED[column]] - summary[column]).to_numpy()
        table = pd.DataFrame(losses.reshape(len(names), -1), erased, targets)
        panels.append((title, table, Shading(-50, 50, "vlag", digits=0)))
    return heat_map_pair(panels)


def leak_curves(leak: pd.DataFrame, own: pd.DataFrame) -> Figure:
    figure, axes = style.new_figure(10, 4.4, columns=2, sharey=True)
    grouped = leak.groupby(["covariance", "share"], sort=False)
    means = grouped[["rows", *PROBES]].mean()[grouped.size() == grouped.size().max()].reset_index()
    series = {"hue": "covariance", "style": "covariance", "markers": True, "dashes": False}
    for axis, (column, title) in zip(axes, PROBES.items(), strict=True):
        sns.lineplot(means, x="rows", y=column, **series, legend=axis is axes[0], ax=axis)
        axis.axhline(own[UNERASED[column]].mean(), color="0.2", linestyle="--", linewidth=1)
        axis.axhline(0.5, color=GREY, linestyle=":", linewidth=1)
        axis.set(xscale="log", title=title, xlabel="Rows that fit the eraser, on average")
        axis.set_xticks(means["rows"].round().unique())
        style.plain_log_ticks(axis.xaxis)
    axes[0].set_ylabel("AUROC after erasure")
    style.legend_above(figure, axes[0])
    return figure


def similarity_against_loss(summary: pd.DataFrame) -> Figure:
    figure, axes = style.new_figure(11, 4, columns=3, sharey=True)
    opacity = float(np.clip(10 / np.sqrt(len(summary)), 0.15, 0.85))
    kinds = [
        ("other", "Other domains", BLUE, "o", opacity),
        ("twin", "Twins", VERMILION, "^", 0.85),
    ]
    for axis, (name, title) in zip(axes, SIMILARITIES.items(), strict=True):
        axis.axhline(0, color=GREY, linestyle=":", linewidth=1)
        for relation, label, colour, marker, alpha in kinds:
            if len(pairs := summary[summary["relation"] == relation]):
                look = {"color": colour, "marker": marker, "alpha": alpha, "label": label}
                axis.scatter(pairs[name].abs(), pairs["loss"], 24, lw=0, **look)
        axis.set(xlabel=f"|{title}|", xlim=(0, None))
    axes[0].set_ylabel("AUROC that the refitted probe loses")
    axes[0].legend(frameon=False)
    return figure


def direction_matrix(directions: pd.DataFrame) -> Figure:
    aurocs = directions.pivot_table(
        "auroc", ["direction", "domain", "rank"], "target", sort=False
    ).reset_index()
    is_general = aurocs.pop("direction") == "general"
    ranks, homes = aurocs.pop("rank"), aurocs.pop("domain")
    aurocs.index = pd.Index(homes.mask(is_general, ranks.map("general {}".format)))
    size = min(4.4 + 0.34 * aurocs.shape[1], 11), min(2 + 0.25 * len(aurocs), 13)
    figure, axis = heat_map(aurocs, Shading(0, 1), "AUROC", *size)
    axis.axhline(is_general.sum(), color="white", linewidth=5)
    axis.set(xlabel="Target domain", ylabel="General directions, and then specific ones")
    return figure
