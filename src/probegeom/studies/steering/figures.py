"""The steering report's figures."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from probegeom.pipeline.reporting import style
from probegeom.pipeline.reporting.heat_maps import Shading, heat_map
from probegeom.pipeline.reporting.style import AMBER, BLUE, GREEN, GREY
from probegeom.probing.similarities import SIMILARITIES
from probegeom.studies.steering.directions import RANDOM, TITLES

LOOKS = {
    "mean_difference": {"color": BLUE, "marker": "o"},
    "weights": {"color": AMBER, "marker": "s"},
    "covariance_weights": {"color": GREEN, "marker": "^"},
}
EFFECT = "Effect on the log-odds, in nats"


def effects_by_strength(overall: pd.DataFrame) -> Figure:
    rows = overall.sort_values("kl")
    return _effects(rows, rows["kl"].map("{:g}".format), "KL divergence on neutral text, in nats")


def effects_by_domain(summary: pd.DataFrame) -> Figure:
    return _effects(summary, summary["domain"], "")


def _effects(table: pd.DataFrame, by: "pd.Series[str]", label: str) -> Figure:
    places, names = pd.factorize(by)
    table = table.assign(place=places)
    figure, (axis,) = style.new_figure(8, np.clip(1.8 + 0.36 * len(names), 3.6, 24))
    axis.use_sticky_edges = False
    random = table[table["direction"] == RANDOM]
    band = {"color": "0.85", "label": "Random, either way"}
    axis.barh(random["place"], 2 * random["effect"], 0.85, -random["effect"], **band)
    for shift, (name, look) in enumerate(LOOKS.items(), start=-1):
        rows = table[table["direction"] == name]
        bars = {"xerr": rows["effect_high"] - rows["effect"], "elinewidth": 1, "markersize": 4}
        beside = rows["place"] + 0.25 * shift
        axis.errorbar(rows["effect"], beside, ls="", label=TITLES[name], **bars, **look)
    axis.axvline(0, color=GREY, linewidth=0.8)
    axis.set_yticks(range(len(names)), list(map(style.shorten, names)))
    axis.set(xlabel=EFFECT, ylabel=label, ylim=(len(names) - 0.5, -0.5))
    style.legend_above(figure, axis, 2)
    return figure


def effect_matrix(across: pd.DataFrame) -> Figure:
    table = across.pivot_table("effect", "domain", "prompts", sort=False, dropna=False)
    size = min(4 + 0.5 * table.shape[1], 11), min(2 + 0.3 * len(table), 16)
    limit = across["effect"].abs().max() or 1
    figure, axis = heat_map(table, Shading(-limit, limit), EFFECT, *size)
    for domain, name in across[across["at_home"]][["domain", "prompts"]].to_numpy():
        corner = list(table.columns).index(name), list(table.index).index(domain)
        axis.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="0.1", clip_on=False))
    axis.set(xlabel="Prompts", ylabel="Domain of the direction")
    return figure


def similarity_against_effect(pairs: pd.DataFrame) -> Figure:
    figure, axes = style.new_figure(11, 4, columns=3, sharey=True)
    for axis, (name, title) in zip(axes, SIMILARITIES.items(), strict=True):
        axis.axhline(0, color=GREY, linestyle=":", linewidth=1)
        axis.scatter(pairs[name], pairs["effect"], 24, color=BLUE, alpha=0.6, lw=0)
        axis.set_xlabel(title)
    axes[0].set_ylabel(EFFECT)
    return figure
