"""Figures of the domains: who transfers to whom, and the shape of their activations."""

import math
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from probegeom.geometry.arrays import Floats
from probegeom.pipeline.reporting import style
from probegeom.pipeline.reporting.page import shown
from probegeom.pipeline.reporting.style import AMBER, BLUE, DIVERGING, GREY, VERMILION
from probegeom.probing.predictors import COSINE
from probegeom.studies.transfer.stages import Outcome

POOLED_LABEL = "(all other families)"
MAX_ANNOTATED = 20
MAX_SIDE_BY_SIDE = 20
MAX_BACKGROUND_CURVES = 400
MAX_PANELS = 40
LEAST_SHARE = 1e-5


def transfer_matrix(outcome: Outcome) -> Figure:
    sources = list(map(style.shorten, outcome.comparison.sources))
    names = sources[: len(outcome.comparison.domains)]
    pooled = [outcome.pooled_auroc.mean(axis=0)] * outcome.has_other_families
    aurocs = np.vstack([outcome.auroc.mean(axis=0), *pooled])
    side = min(3.4 + 0.36 * len(sources), 10.5)
    figure, (axis,) = style.new_figure(side + 0.6, side - 0.3)
    sns.heatmap(
        pd.DataFrame(aurocs, index=[*sources, POOLED_LABEL][: len(aurocs)], columns=names),
        vmin=0,
        vmax=1,
        annot=len(sources) <= MAX_ANNOTATED,
        fmt=".2f",
        annot_kws={"size": 7.5 if len(names) > 8 else 10},
        cbar_kws={"label": "AUROC", "shrink": 0.6},
        ax=axis,
        **_heat_options(len(names)),
    )
    axis.axhline(len(sources), color="white", linewidth=4)
    _label_matrix(axis, len(sources))
    return figure


def threshold_matrices(outcome: Outcome) -> Figure:
    comparison = outcome.comparison
    sources = list(map(style.shorten, comparison.sources))
    names = sources[: len(comparison.domains)]
    figure, axes = _two_matrices(len(sources), len(names))
    panels = [
        ("False positives, %", comparison.fpr_source_threshold, "Oranges"),
        ("Recall, %", comparison.tpr_source_threshold, "Blues"),
    ]
    for axis, (title, rates, colours) in zip(axes, panels, strict=True):
        table = pd.DataFrame(100 * rates[comparison.headline].mean(axis=0), sources, names)
        options = _heat_options(len(names)) | {"cmap": colours, "fmt": ".0f"}
        options |= {"annot": len(sources) <= MAX_ANNOTATED, "cbar": len(sources) > MAX_ANNOTATED}
        sizes = {"size": 6.5 if len(names) > 8 else 10}
        sns.heatmap(table, vmin=0, vmax=100, annot_kws=sizes, ax=axis, **options)
        axis.set_title(title)
        _label_matrix(axis, len(sources))
    if len(names) <= MAX_SIDE_BY_SIDE:
        axes[1].set_ylabel("")
    return figure


def _two_matrices(n_sources: int, n_targets: int) -> tuple[Figure, list[Any]]:
    if n_targets > MAX_SIDE_BY_SIDE:
        return style.new_figure(9, 16, rows=2)
    side = min(3.4 + 0.14 * n_sources, 5.5)
    return style.new_figure(2 * side, side, columns=2, sharey=True)


def similarity_matrices(outcome: Outcome) -> Figure:
    sources = list(map(style.shorten, outcome.comparison.sources))
    names = sources[: len(outcome.comparison.domains)]
    figure, axes = _two_matrices(len(sources), len(names))
    for axis, predictor in zip(axes, [COSINE, outcome.leading], strict=True):
        table = pd.DataFrame(outcome.values(predictor).mean(axis=0), index=sources, columns=names)
        options = {"annot": len(names) <= 6, "fmt": ".2f"} | _heat_options(len(names))
        sns.heatmap(table, vmin=-1, vmax=1, cbar=False, ax=axis, **options)
        axis.set_title(predictor.title)
        _label_matrix(axis, len(sources))
    if len(names) <= MAX_SIDE_BY_SIDE:
        axes[1].set_ylabel("")
    figure.colorbar(axes[0].collections[0], ax=axes, shrink=0.6, label="Similarity")
    return figure


def spectra(outcome: Outcome) -> Figure:
    names, eigenvalues = outcome.comparison.domains, outcome.anatomy.spectra
    if len(names) > MAX_PANELS:
        return _spectra_together(eigenvalues)
    columns = min(len(names), 4 if len(names) <= 20 else 5)
    rows = math.ceil(len(names) / columns)
    figure, axes = style.new_figure(10, 0.9 + 1.55 * rows + (rows == 1), rows, columns)
    ranks = np.arange(1, eigenvalues.shape[1] + 1)
    for axis, name, spectrum in zip(axes, names, eigenvalues, strict=False):
        shares = spectrum[spectrum > 0] / spectrum.sum()
        dimension = 1 / (shares @ shares) if len(shares) else np.nan
        sns.lineplot(x=ranks[: len(shares)], y=shares, color=BLUE, estimator=None, ax=axis)
        axis.axvline(dimension, color=VERMILION, linestyle="--", linewidth=1)
        axis.set(xlim=(1, max(len(ranks), 2)), ylim=(LEAST_SHARE, 1), xscale="log", yscale="log")
        axis.set_yticks([1e-4, 1e-2, 1])
        axis.minorticks_off()
        axis.set_title(style.shorten(name), fontsize=9)
        corner = {"ha": "right", "va": "top", "transform": axis.transAxes}
        axis.text(1, 1, shown(float(dimension), 1), color=VERMILION, **corner)
        style.plain_log_ticks(axis.xaxis)
        style.plain_log_ticks(axis.yaxis)
        axis.tick_params(labelleft=axes.index(axis) % columns == 0)
    for unused in axes[len(names) :]:
        unused.remove()
    figure.supxlabel("Rank of the eigenvalue", fontsize=10)
    figure.supylabel("Share of the variance", fontsize=10)
    return figure


def _spectra_together(eigenvalues: Floats) -> Figure:
    figure, (axis,) = style.new_figure(7, 4.2)
    for spectrum in eigenvalues:
        shares = spectrum[spectrum > 0] / spectrum.sum()
        axis.plot(np.arange(1, len(shares) + 1), shares, color=BLUE, linewidth=0.6, alpha=0.3)
    axis.set(xscale="log", yscale="log", ylim=(LEAST_SHARE, 1))
    axis.set(xlabel="Rank of the eigenvalue", ylabel="Share of the variance")
    style.plain_log_ticks(axis.xaxis)
    style.plain_log_ticks(axis.yaxis)
    return figure


def eigendirections(outcome: Outcome) -> Figure:
    names, ranks = outcome.comparison.sources, outcome.anatomy.ranks
    sources, targets = np.nonzero(outcome.comparison.different)
    curves: Floats = outcome.anatomy.cumulative[sources, targets]
    defined = np.flatnonzero(~np.isnan(curves[:, -1]))
    ordered = defined[np.argsort(curves[defined, -1])]
    figure, (axis,) = style.new_figure(10, 4.2)
    step = len(ordered) // MAX_BACKGROUND_CURVES + 1
    axis.plot(ranks, curves[ordered[::step]].T, color=GREY, linewidth=0.5, alpha=0.3)
    picks = [
        ("Highest", 1, BLUE, "-"),
        ("Median", 0.5, AMBER, "--"),
        ("Lowest", 0, VERMILION, "-."),
    ]
    for role, quantile, colour, dashes in picks if len(ordered) else []:
        pair = ordered[round(quantile * (len(ordered) - 1))]
        label = (
            f"{role}: {style.shorten(names[sources[pair]])} → {style.shorten(names[targets[pair]])}"
        )
        line = {"color": colour, "linestyle": dashes, "linewidth": 2.4, "label": label}
        sns.lineplot(x=ranks, y=curves[pair], **line, ax=axis)
        axis.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axis.set(xlim=(1, max(ranks[-1], 2)), xscale="log", ylim=(-1.03, 1.03))
    axis.set_xlabel("Leading eigendirections of the target's covariance")
    axis.set_ylabel("Mahalanobis cosine carried so far")
    style.plain_log_ticks(axis.xaxis)
    return figure


def _heat_options(n_domains: int) -> dict[str, Any]:
    lines = 0.4 if n_domains <= 50 else 0
    return {"cmap": DIVERGING, "xticklabels": True, "yticklabels": True, "linewidths": lines}


def _label_matrix(axis: Any, n_domains: int) -> None:
    axis.set(xlabel="Target domain", ylabel="Source of the probe")
    axis.tick_params(length=0, labelsize=min(9, 330 / n_domains))
    axis.tick_params(axis="y", labelrotation=0)
    axis.tick_params(axis="x", labelrotation=90)
