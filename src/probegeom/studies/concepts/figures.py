"""The concepts study's figures."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from probegeom.pipeline.reporting import style
from probegeom.pipeline.reporting.style import AMBER, BLUE, GREEN, GREY, PINK

METRIC_NAMES = {
    "euclidean": "Euclidean",
    "causal": "Causal (Σ⁻¹)",
    "input": "Input (C)",
    "random": "Random metric",
}
VECTOR_NAMES = {"euclidean": "δ", "causal": "Σ⁻¹δ", "input": "Cδ"}
CONTROL_NAMES = {
    "related_abs_cosine": "Related concepts",
    "separable_abs_cosine": "Separable concepts",
    "shuffled_abs_cosine": "Shuffled pairs",
    "random_abs_cosine": "Random directions",
}
MAX_LABELLED = 60


def subspace_figure(projections: pd.DataFrame) -> Figure:
    names = list(dict.fromkeys(projections["concept"]))
    figure, (axis,) = style.new_figure(8, min(1.3 + 0.24 * len(names), 40))
    null = projections[projections["random"]].groupby("concept")["projection"]
    low, high = (null.quantile(share)[names] for share in (0.025, 0.975))
    axis.barh(range(len(names)), high - low, left=low, color="0.85", label="Random pairs, 95%")
    own = projections[~projections["random"]]
    rows = own["concept"].map(names.index)
    axis.scatter(own["projection"], rows, s=12, color=BLUE, alpha=0.5, lw=0, label="Its own pairs")
    axis.set_yticks(range(len(names)), map(style.shorten, names))
    axis.set(xlabel="Whitened difference along the other pairs' mean", ylim=(len(names), -1))
    axis.use_sticky_edges = False
    style.legend_above(figure, axis)
    return figure


def cosine_figure(cosines: pd.DataFrame) -> Figure:
    names = list(dict.fromkeys([*cosines["first"], *cosines["second"]]))
    labels = [style.shorten(name) for name in names] if len(names) <= MAX_LABELLED else []
    figure, axes = style.new_figure(11, 10.3, 2, 2, sharex=True, sharey=True)
    for axis, (metric, title) in zip(axes, METRIC_NAMES.items(), strict=True):
        sizes = cosines.loc[cosines["metric"] == metric, "cosine"].abs()
        grid = np.full((len(names), len(names)), np.nan)
        above = np.triu_indices(len(names), 1)
        grid[above] = grid.T[above] = sizes
        image = axis.imshow(grid, vmin=0, vmax=1, cmap="mako_r", aspect="auto")
        size = min(9, 220 / len(names))
        axis.set_xticks(range(len(labels)), labels, rotation=90, size=size)
        axis.set_yticks(range(len(labels)), labels, size=size)
        axis.set_title(f"{title}: mean {sizes.mean():.3f}")
    figure.colorbar(image, ax=axes, label="|cosine|", shrink=0.4)
    return figure


def measurement_figure(measurement: pd.DataFrame, scores: pd.DataFrame) -> Figure:
    names = list(dict.fromkeys(measurement["contexts"]))
    figure, (left, right) = style.new_figure(10, 1.6 + 0.5 * len(names), columns=2, sharey=True)
    for is_target, label, colour in (False, "Base side", GREY), (True, "Target side", AMBER):
        side = scores[scores["is_target"] == is_target]
        rows = side["contexts"].map(names.index) + (0.12 if is_target else -0.12)
        left.scatter(side["score"], rows, s=16, color=colour, alpha=0.7, lw=0, label=label)
    roles = [("separable", PINK, "|", 70), ("related", GREEN, "x", 25), ("own", BLUE, "D", 45)]
    for role, colour, marker, size in roles:
        found = measurement[measurement["role"] == role]
        look = {"color": colour, "marker": marker, "s": size, "label": f"{role.title()} concept"}
        right.scatter(found["auroc"], found["contexts"].map(names.index), **look)
    right.axvline(0.5, color=GREY, lw=0.8, zorder=0)
    right.set(xlabel="AUROC of each concept's direction", xlim=(-0.03, 1.03))
    left.set_yticks(range(len(names)), names)
    left.set(xlabel="Score along the own concept", ylabel="Contexts", ylim=(len(names) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=5)
    return figure


def intervention_figure(paths: pd.DataFrame) -> Figure:
    n_panels = paths["concept"].nunique()
    figure, axes = style.new_figure(
        0.6 + 3.3 * n_panels, 3.8, columns=n_panels, sharex=True, sharey=True
    )
    for axis, (name, rows) in zip(axes, paths.groupby("concept", sort=False), strict=True):
        for _, path in rows.groupby("prompt"):
            x, y = path["queen_log_odds"].to_numpy(), path["upper_log_odds"].to_numpy()
            axis.plot(x, y, color=BLUE, lw=0.9, alpha=0.7)
            axis.scatter(x[[0, -1]], y[[0, -1]], color=[GREY, BLUE], s=16, zorder=3)
        axis.axhline(0, color=GREY, lw=0.6)
        axis.axvline(0, color=GREY, lw=0.6)
        axis.set(title=name, xlabel="log P(queen)/P(king)")
    axes[0].set_ylabel("log P(King)/P(king)")
    return figure


def controls_figure(metrics: pd.DataFrame) -> Figure:
    rows = metrics[metrics["metric"].isin(list(METRIC_NAMES))].replace({"metric": METRIC_NAMES})
    long = rows.rename(columns=CONTROL_NAMES).melt("metric", list(CONTROL_NAMES.values()))
    figure, (axis,) = style.new_figure(8.5, 3.6)
    sns.barplot(
        long, x="metric", y="value", hue="variable", palette=[GREEN, BLUE, AMBER, GREY], ax=axis
    )
    axis.set(xlabel="", ylabel="Mean |cosine|")
    style.legend_above(figure, axis)
    return figure


def spread_figure(causal: dict[str, Any]) -> Figure:
    bars = {
        "Noise floor: two halves of the text": causal["spread_floor"],
        "Σ with C": causal["spread"],
        "Σ with a randomly rotated C": causal["spread_rotated"],
        "Σ with the identity": causal["spread_identity"],
    }
    figure, (axis,) = style.new_figure(7.5, 2.3)
    drawn = axis.barh(list(bars), list(bars.values()), color=[GREY, BLUE, GREY, GREY])
    axis.bar_label(drawn, fmt="%.2f", padding=3)
    axis.invert_yaxis()
    axis.set_xlabel("Standard deviation of the log-eigenvalues")
    return figure


def steering_figure(steering: pd.DataFrame) -> Figure:
    figure, axes = style.new_figure(9, 3.7, columns=2)
    labels = {"off_target": "Off-target change of log-odds", "kl": "KL divergence (nats)"}
    for axis, (column, label) in zip(axes, labels.items(), strict=True):
        values = steering.pivot(index="concept", columns="metric", values=column)
        values = values[list(VECTOR_NAMES)].rename(columns=VECTOR_NAMES)
        axis.plot(values.columns, values.T.to_numpy(), color=GREY, lw=0.7, alpha=0.6, marker=".")
        axis.plot(values.columns, values.median(), color=BLUE, lw=2.2, marker="D")
        axis.set_ylabel(label)
        if 0 < 30 * steering[column].min() < steering[column].max():
            axis.set_yscale("log")
    return figure
