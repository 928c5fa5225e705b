"""Figures of the regression: its points, its estimators and its layers."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.ticker import MaxNLocator

from probegeom.geometry.arrays import Flags
from probegeom.pipeline.reporting import style
from probegeom.pipeline.reporting.page import Report, with_interval
from probegeom.pipeline.reporting.style import AMBER, BLUE, GREEN, GREY, VERMILION
from probegeom.probing.predictors import COSINE, DIRECT_AUROC, Predictor
from probegeom.probing.tables import domain_table
from probegeom.studies.transfer.domain_figures import pair_names
from probegeom.studies.transfer.outcome import Outcome

# Later markers are smaller, so that they hide none.
LOOKS = {"mahalanobis": (BLUE, "o", 11), "cosine": (AMBER, "s", 7), "direct_auroc": (GREEN, "D", 5)}
# A sweep's page holds the marks of all its points.
MAX_BRIEF_MARKS = 2000


def describe_line(report: Report, outcome: Outcome, averaged: str) -> None:
    report.heading("Similarity and transfer")
    figure, axes = style.new_figure(10, 4.4, columns=2, sharey=True)
    for axis, predictor in zip(axes, [COSINE, outcome.leading], strict=True):
        _draw_pairs(axis, outcome, predictor, np.ones(outcome.auroc.shape, bool))
    axes[1].set_ylabel("")
    if has_twins := (outcome.twins & outcome.comparison.different).any():
        axes[1].legend(loc="lower right")
    caption = (
        "Each point is one domain's probe scored on another domain, the target, in one split. "
        "Across is how alike that probe and the target's own are: by the cosine of their weights, "
        "and by the Mahalanobis cosine, which weights each direction by how much the target's "
        "activations vary along it. Up is AUROC, where 1 is perfect, 0.5 (dotted) is chance, and "
        f"less means that the probe is reversed. The line is fitted split by split{averaged}."
    )
    if outcome.has_intervals:
        caption += " Brackets are 95% intervals, from resampling families of related domains."
    if has_twins:
        caption += " Twins are two domains of one family, such as statements and their negations."
    report.figure("similarity-vs-auroc", figure, caption)


def describe_line_briefly(report: Report, outcome: Outcome) -> None:
    """One small panel, of the leading predictor. Fixed margins and few ticks keep it cheap."""
    figure, (axis,) = style.new_figure(4.6, 3.3, margins=(0.14, 0.15, 0.97, 0.91))
    marks = np.flatnonzero(np.broadcast_to(outcome.comparison.different, outcome.auroc.shape))
    is_drawn = np.zeros(outcome.auroc.shape, bool)
    is_drawn.flat[np.random.default_rng(0).permutation(marks)[:MAX_BRIEF_MARKS]] = True
    _draw_pairs(axis, outcome, outcome.leading, is_drawn)
    axis.set_yticks([0, 0.5, 1])
    axis.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    caption = "Each point is one domain's probe on another domain. The dotted line is chance."
    if (outcome.twins & outcome.comparison.different).any():
        caption += " Triangles are twins, two domains of one family."
    if len(marks) > MAX_BRIEF_MARKS:
        caption += f" A random {MAX_BRIEF_MARKS:,} of {len(marks):,} are drawn, and R² counts all."
    report.figure("similarity-vs-auroc", figure, caption)


def _draw_pairs(axis: Any, outcome: Outcome, predictor: Predictor, is_drawn: Flags) -> None:
    comparison, values, row = outcome.comparison, outcome.values(predictor), outcome.row(predictor)
    opacity = float(np.clip(15 / np.sqrt(is_drawn.sum()), 0.15, 0.85))
    kinds = [
        ("Other domains", ~outcome.twins & comparison.different, BLUE, "o", 18, opacity),
        ("Twin domains", outcome.twins & comparison.different, VERMILION, "^", 34, 0.85),
    ]
    has_twins = kinds[1][1].any()
    axis.axhline(0.5, color=GREY, linewidth=0.7, linestyle=":")
    for label, pairs, colour, marker, size, alpha in (one for one in kinds if one[1].any()):
        splits, sources, targets = at = np.nonzero(pairs & is_drawn)
        look = {"color": colour, "marker": marker, "alpha": alpha, "lw": 0, "label": label}
        dots = axis.scatter(values[at], outcome.auroc[at], size, **look)
        names = pair_names(outcome, sources, targets) | {"Split": splits}
        # The title is a result and no name, and the axis tells the panels apart.
        style.name_marks(dots, names | {"Panel": None, "Series": label if has_twins else None})
    if not np.isnan(row["slope"]):
        ends = np.nanpercentile(values[:, comparison.different], [0, 100])
        fitted = axis.plot(ends, row["slope"] * ends + row["intercept"], color="black", lw=1.3)
        style.name_marks(fitted, None)
    if outcome.is_regressed:
        axis.set_title(f"R² = {with_interval(row, 'r2', digits=2)}", y=1)
    protocol = "in sample" if outcome.in_sample else "held out"
    axis.set(xlabel=predictor.title, ylim=(-0.03, 1.03))
    axis.set_ylabel(f"AUROC on the target domain, {protocol}")


def describe_estimators(report: Report, outcome: Outcome) -> None:
    report.heading("Estimators")
    predictors = outcome.comparison.predictors
    if outcome.in_sample:
        predictors = [predictor for predictor in predictors if predictor != DIRECT_AUROC]
    names = [
        f"MCS, {one.covariance}" if one.predictor == "mahalanobis" else one.title
        for one in predictors
    ]
    rows = pd.DataFrame([outcome.row(predictor) for predictor in predictors])
    order = list(dict.fromkeys(names))
    is_mcs = rows["predictor"] == "mahalanobis"
    rows["series"] = rows["scope"].map("{} covariance".format).where(is_mcs, "other predictors")
    shifts = rows["scope"].map({"total": -0.16, "within": 0.16}).where(is_mcs, 0)
    rows["place"] = list(map(order.index, names)) + shifts * (rows["scope"][is_mcs].nunique() - 1)
    looks = {"total covariance": BLUE, "within covariance": VERMILION, "other predictors": "0.25"}

    figure, axes = style.new_figure(10, 1.3 + 0.34 * len(order), columns=3, sharey=True)
    labels = {
        "r2": "R²",
        "spearman": "Spearman",
        "mae_held_out": "Held-out error (lower is better)",
    }
    for axis, (metric, label) in zip(axes, labels.items(), strict=True):
        if f"{metric}_low" in rows:
            spans = rows["place"], rows[f"{metric}_low"], rows[f"{metric}_high"]
            axis.hlines(*spans, colors=list(rows["series"].map(looks)), linewidth=1.2)
        series = {"hue": "series", "style": "series", "palette": looks, "legend": axis is axes[0]}
        sns.scatterplot(rows, x=metric, y="place", **series, s=42, zorder=3, ax=axis)
        axis.set(xlabel=label, ylabel="")
        axis.grid(color="0.92")
    axes[0].set(yticks=range(len(order)), yticklabels=order, ylim=(len(order) - 0.4, -0.6))
    axes[0].set_ylabel("Predictor")
    axes[0].set_xlim(0, 1.02)
    axes[2].set_xlim(0, 1.05 * axes[2].get_xlim()[1])
    axes[2].xaxis.set_major_locator(MaxNLocator(4))
    style.legend_above(figure, axes[0])
    caption = (
        "How well each predictor foretells AUROC. MCS is the Mahalanobis cosine, under each way of "
        "estimating the target's covariance, from all rows (total) or within each class. R² and "
        "Spearman, the correlation of ranks, are 1 at best. The held-out error is the mean miss in "
        "AUROC of a line that was fitted without the target's family of domains. The closed form "
        "is the AUROC that the theory derives from MCS, for Gaussian scores."
    )
    if outcome.has_intervals:
        caption += (
            " Lines are 95% intervals; they share their draws, so overlap does not mean that two "
            "predictors are equal."
        )
    report.figure("estimators", figure, caption)


def describe_layers(report: Report, outcome: Outcome) -> None:
    if len(layers := outcome.comparison.layers) == 1:
        return
    report.heading("Layers")
    columns = 2 if outcome.is_regressed else 1
    figure, axes = style.new_figure(2 + 4 * columns, 3.9, columns=columns, sharex=True)
    if outcome.is_regressed:
        _r2_by_layer(axes[0], outcome)
    right = axes[-1]
    own = domain_table(outcome.comparison).groupby(["domain", "layer"], as_index=False).mean()
    each = own.pivot(index="layer", columns="domain", values="auroc")
    lines = right.plot(each.index, each.to_numpy(), color="0.75", marker=".", linewidth=0.7)
    style.name_marks(lines, {"Domain": each.columns})
    means = {"data": outcome.by_layer(COSINE), "x": "layer", "ax": right}
    scored = "Mean, in sample" if outcome.in_sample else "Mean, held out"
    sns.lineplot(**means, y="in_domain_auroc", label=scored, color="black", marker="o")
    validated = "Mean, cross-validated on training rows"
    sns.lineplot(**means, y="cv_auroc", label=validated, color=VERMILION, marker="^")
    right.set(xlabel="Layer", ylabel="In-domain AUROC")
    for axis in axes:
        axis.axvline(outcome.layer, color=GREY, linestyle=":", linewidth=1)
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
        if len(layers) <= 12:
            axis.set_xticks(layers)
    caption = (
        "In-domain AUROC is that of each probe on its own domain, and single domains are grey. The "
        f"report is about layer {outcome.layer} (dotted), where its mean is highest under "
        "cross-validation on the rows used for fitting. R² plays no part in that choice."
    )
    if outcome.has_intervals:
        caption += " Bands are 95% intervals."
    report.figure("layers", figure, caption)


def _r2_by_layer(axis: Any, outcome: Outcome) -> None:
    for predictor in outcome.contenders:
        rows = outcome.by_layer(predictor)
        colour, marker, size = LOOKS[predictor.predictor]
        look = {"color": colour, "marker": marker, "markersize": size, "label": predictor.title}
        sns.lineplot(rows, x="layer", y="r2", **look, ax=axis)
        axis.fill_between(rows["layer"], rows["r2_low"], rows["r2_high"], color=colour, alpha=0.13)
    axis.set(xlabel="Layer", ylabel="R²", ylim=(0, 1.03))
