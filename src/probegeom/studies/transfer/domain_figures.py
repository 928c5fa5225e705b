"""Figures of the domains: who transfers to whom, and the shape of their activations."""

import math

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from probegeom.geometry.arrays import Floats
from probegeom.pipeline.reporting import style
from probegeom.pipeline.reporting.heat_maps import Shading, heat_map, heat_map_pair
from probegeom.pipeline.reporting.page import shown
from probegeom.pipeline.reporting.style import AMBER, BLUE, GREY, VERMILION
from probegeom.probing.predictors import COSINE
from probegeom.studies.transfer.outcome import Outcome

POOLED_LABEL = "(all other families)"
MAX_BACKGROUND_CURVES = 400
MAX_PANELS = 40
LEAST_SHARE = 1e-5


def transfer_matrix(outcome: Outcome) -> Figure:
    table = _mean_by_pair(outcome, outcome.auroc)
    n_sources = len(table)
    if outcome.has_other_families:
        table.loc[POOLED_LABEL] = outcome.pooled_auroc.mean(axis=0)
    side = min(3.4 + 0.36 * n_sources, 10.5)
    figure, axis = heat_map(table, Shading(0, 1), "AUROC", side + 0.6, side - 0.3)
    axis.axhline(n_sources, color="white", linewidth=4)
    return figure


def threshold_matrices(outcome: Outcome) -> Figure:
    comparison = outcome.comparison
    fpr, recall = (
        100 * _mean_by_pair(outcome, rates[comparison.headline])
        for rates in (comparison.fpr_source_threshold, comparison.tpr_source_threshold)
    )
    return heat_map_pair(
        [
            ("False positives, %", fpr, Shading(0, 100, "Oranges", digits=0)),
            ("Recall, %", recall, Shading(0, 100, "Blues", digits=0)),
        ]
    )


def similarity_matrices(outcome: Outcome) -> Figure:
    panels = [
        (one.title, _mean_by_pair(outcome, outcome.values(one)), Shading(-1, 1, max_written=6))
        for one in (COSINE, outcome.leading)
    ]
    return heat_map_pair(panels, "Similarity")


def _mean_by_pair(outcome: Outcome, values: Floats) -> pd.DataFrame:
    sources = pd.Index(outcome.comparison.sources, name="Source of the probe")
    targets = pd.Index(outcome.comparison.domains, name="Target domain")
    return pd.DataFrame(values.mean(axis=0), sources, targets)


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
