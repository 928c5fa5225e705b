"""The steering report's sections, with their figures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from probegeom.errors import without_control_codes
from probegeom.pipeline.reporting import style
from probegeom.pipeline.reporting.heat_maps import Shading, heat_map
from probegeom.pipeline.reporting.page import Report, shown, with_interval
from probegeom.probing.similarities import SIMILARITIES
from probegeom.studies.steering.directions import RANDOM, TITLES
from probegeom.studies.steering.plan import SteeringFacts
from probegeom.studies.steering.stages import WAYS, Vector

LOOKS = {
    "mean_difference": {"color": style.BLUE, "marker": "o"},
    "weights": {"color": style.AMBER, "marker": "s"},
    "covariance_weights": {"color": style.GREEN, "marker": "^"},
}
EFFECT = "Effect on the log-odds"
MAX_SHOWN_CHARACTERS = 200


def overall_rows(overall: pd.DataFrame) -> list[dict[str, Any]]:
    cells = {(row["direction"], row["kl"]): _effect(row) for row in overall.to_dict("records")}
    return [
        {"Direction": title}
        | {f"KL {kl:g}": cells.get((name, kl), "undefined") for kl in sorted(set(overall["kl"]))}
        for name, title in TITLES.items()
    ]


def given_rows(given: pd.DataFrame) -> list[dict[str, Any]]:
    """From the summary's rows of the probes in study.probes, at one strength."""
    return [
        {"Probe": name, "KL": f"{rows['kl'].iloc[0]:g}"}
        | {TITLES[row["direction"]]: _effect(row) for row in rows.to_dict("records")}
        for name, rows in given.groupby("domain", sort=False)
    ]


def _effect(row: Mapping[Any, Any]) -> str:
    return with_interval(row, "effect", 2)


def describe_effects(report: Report, overall: pd.DataFrame, layer: int) -> None:
    report.heading("What each direction does")
    report.paragraph(
        "Each prompt has a positive continuation, which should go with label 1, and a negative "
        "one. Its log-odds are the natural logarithm of how many times likelier the model finds "
        f"the positive one. A vector is added to layer {layer}, and then subtracted, and its "
        "effect is half the difference in log-odds. An effect of 0.69 doubles the odds."
    )
    report.paragraph(
        "A domain is one labelled data set, and gives three directions: the difference δ between "
        "its classes' means, the weights w of the linear probe that tells the classes apart, and "
        "those weights times the activations' covariance Σ. Each is scaled to a given strength: "
        "the KL divergence, which measures how much it changes the model's predictions on neutral "
        "text. Random directions of the same strength are the yardstick."
    )
    draw_effects(report, overall)
    report.table(overall_rows(overall))
    report.paragraph(
        "The brackets are 95% intervals over prompts, and do not cover other training rows or "
        "random draws. An effect counts as clear if its interval lies beyond the random "
        "directions' mean, and it is larger than that of every one of them."
    )


def draw_effects(report: Report, overall: pd.DataFrame) -> None:
    strengths = overall.sort_values("kl")
    report.figure(
        "effects",
        _effects_figure(strengths, strengths["kl"].map("KL {:g}".format), "Strength"),
        "The mean effect at each strength, with its 95% interval over prompts. The grey band is "
        "how far a random direction moves one domain's prompts on average, either way.",
    )


def describe_domains(report: Report, summary: pd.DataFrame, kl: float) -> None:
    report.heading("Each domain")
    report.paragraph(
        "A domain's directions are tried on its own prompts, or on all prompts if it has none."
    )
    main = summary[summary["kl"] == kl]
    report.figure(
        "domains",
        _effects_figure(main, main["domain"], "Domain"),
        f"Each domain at a strength of {kl:g}, with 95% intervals over its prompts. The grey bars "
        "are how far a random direction moves those prompts on average, either way.",
    )


def _effects_figure(table: pd.DataFrame, by: "pd.Series[str]", label: str) -> Figure:
    places, names = pd.factorize(by)
    table = table.assign(place=places, name=by)
    # As narrow as the names allow, so that a phone shows the effects beside the grey band.
    width = 4.2 + 0.07 * max(len(style.shorten(name)) for name in names)
    figure, (axis,) = style.new_figure(width, np.clip(1.8 + 0.36 * len(names), 3.6, 24))
    axis.use_sticky_edges = False
    random = table[table["direction"] == RANDOM]
    band = {"color": "0.85", "label": "Random, either way"}
    bands = axis.barh(random["place"], 2 * random["effect"], 0.85, -random["effect"], **band)
    style.name_marks(bands, {label: random["name"]})
    for shift, (name, look) in enumerate(LOOKS.items(), start=-1):
        rows = table[table["direction"] == name]
        bars = {"xerr": rows["effect_high"] - rows["effect"], "elinewidth": 1, "markersize": 4}
        beside = rows["place"] + 0.25 * shift
        marks = axis.errorbar(rows["effect"], beside, ls="", label=TITLES[name], **bars, **look)
        style.name_marks(marks, {label: rows["name"]})
    axis.axvline(0, color=style.GREY, linewidth=0.8)
    axis.set_yticks(range(len(names)), list(map(style.shorten, names)))
    axis.set(xlabel=EFFECT, ylabel=label, ylim=(len(names) - 0.5, -0.5))
    style.legend_above(figure, axis, 2, fontsize=9, columnspacing=0.6, handletextpad=0.4)
    return figure


def describe_given(report: Report, given: pd.DataFrame) -> None:
    if len(given):
        report.heading("Your probes")
        report.paragraph(
            "These belong to no domain, so each is tried on all prompts, and its Σ is the mean of "
            "the domains' covariances."
        )
        report.table(given_rows(given))


def describe_inputs(
    report: Report, prompts: pd.DataFrame, facts: SteeringFacts, n_tokens: int, n_huge: int
) -> None:
    report.heading("The prompts")
    odds = prompts["log_odds"].dropna()
    left_out = f" The directions leave out {n_huge} outliers." if n_huge else ""
    report.paragraph(
        f"These are {facts.prompts}. Unsteered, the model prefers the positive continuation in "
        f"{(odds > 0).sum()} of {len(odds)}, with mean log-odds of {shown(odds.mean(), 2)}. "
        f"Strengths were measured on {n_tokens} tokens of neutral text.{left_out}"
    )
    for note in facts.prompt_notes:
        report.paragraph(note)


def describe_across(
    report: Report, across: pd.DataFrame, predictors: pd.DataFrame, kl: float
) -> None:
    report.heading("On other domains' prompts")
    if across.empty:
        report.paragraph(
            "That takes prompts for two or more domains, and a direction in study.across. In a "
            "file of prompts, a column named domain says which domain each is for."
        )
        return
    for direction, rows in across.groupby("direction", sort=False):
        title = TITLES[str(direction)]
        report.figure(
            f"across-{direction}",
            _effect_matrix(rows),
            f"{title}: the effect of each row's direction on each column's prompts, at a "
            f"strength of {kl:g}. A domain's own prompts are outlined.",
        )
        fits = predictors[predictors["direction"] == direction] if len(predictors) else predictors
        if fits.empty or fits["r2"].isna().all():
            report.paragraph("To predict these effects takes three domains with their own prompts.")
            continue
        report.paragraph(
            "Does a direction do more to the prompts of a domain that is like its own? Each "
            "similarity is a cosine, 1 for directions that agree and 0 for unrelated ones. The "
            "Mahalanobis cosine weighs by the covariance Σ of the prompts' domain, and the Σ⁻¹ "
            "cosine by its inverse. R² is the share of the effects' variance that a straight line "
            "explains, and Spearman is the correlation of ranks. Some sets of prompts yield more "
            "to every direction, and the fits within sets take that out. Intervals need six "
            "families, which are groups of domains that share their material."
        )
        report.table(
            {
                "Similarity": SIMILARITIES[row["predictor"]],
                "Fit": "Within sets" if row["within_sets"] else "All pairs",
                "R²": with_interval(row, "r2", 2),
                "Spearman": with_interval(row, "spearman", 2),
            }
            for row in fits.to_dict("records")
        )
        if fits["r2_low"].isna().all():
            report.warning(
                f"These fits rest on {fits['n_pairs'].max()} pairs and have no intervals, so even "
                "a high R² may be luck."
            )
        away = rows[~rows["at_home"]].dropna(subset=[*SIMILARITIES])
        figure, axes = style.new_figure(11, 4, columns=3, sharey=True)
        for axis, (name, label) in zip(axes, SIMILARITIES.items(), strict=True):
            axis.axhline(0, color=style.GREY, linestyle=":", linewidth=1)
            dots = axis.scatter(away[name], away["effect"], 24, color=style.BLUE, alpha=0.6, lw=0)
            style.name_marks(dots, {"Direction of": away["domain"], "Prompts": away["prompts"]})
            axis.set_xlabel(label)
        axes[0].set_ylabel(EFFECT)
        caption = f"{title}: each point is one domain's direction on another's prompts."
        report.figure(f"similarity-and-{direction}", figure, caption)


def _effect_matrix(across: pd.DataFrame) -> Figure:
    table = across.pivot_table("effect", "domain", "prompts", sort=False, dropna=False)
    table = table.rename_axis(index="Domain of the direction", columns="Prompts")
    size = min(4 + 0.5 * table.shape[1], 11), min(2 + 0.3 * max(len(table), 6), 16)
    limit = across["effect"].abs().max() or 1
    figure, axis = heat_map(table, Shading(-limit, limit), EFFECT, *size)
    for domain, name in across[across["at_home"]][["domain", "prompts"]].to_numpy():
        corner = list(table.columns).index(name), list(table.index).index(domain)
        axis.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="0.1", clip_on=False))
    return figure


def describe_samples(report: Report, samples: pd.DataFrame) -> None:
    if samples.empty:
        return
    report.heading("What the model writes")
    report.paragraph(
        "The model continues the first prompts with its likeliest tokens, under a domain's mean "
        "difference at the greatest strength. These are not picked for how they read."
    )
    report.table(
        {"Prompt": _short(row["prompt"]), "Vector": f"{row['domain']}, KL {row['kl']:g}"}
        | {way.capitalize(): _short(row[way]) for way in WAYS}
        for row in samples.to_dict("records")
    )


def _short(text: str) -> str:
    cut = f"…{text[-MAX_SHOWN_CHARACTERS:]}" if len(text) > MAX_SHOWN_CHARACTERS else text
    return without_control_codes(cut).replace("\n", " ↵ ")


def describe_use(report: Report, lengths: pd.DataFrame, kl: float, layer: int) -> None:
    first = min(Vector.all_in(lengths.dropna()), key=lambda one: one.kl != kl)
    report.heading("Using a vector")
    report.paragraph(
        "The folder vectors has every vector at its final length, in vectors.safetensors, under a "
        f"name such as {first.name}. Add it to the "
        f"output of model.model.layers[{layer - 1}], or whatever the model calls that "
        "block, at every position but the first. docs/studies/steering.md has the code."
    )
