"""The steering report's sentences and sections, with their figures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from probegeom.data.reading.table import listed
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
EFFECT = "Effect on the log-odds, in nats"
MAX_SHOWN_CHARACTERS = 200


def finding(overall: pd.DataFrame, kl: float, layer: int) -> str:
    rows = {row["direction"]: row for row in overall[overall["kl"] == kl].to_dict("records")}
    own, random = rows.get("mean_difference"), rows.get(RANDOM)
    start = f"At layer {layer} and a KL divergence of {kl:g}"
    if not own or not random or not own["n_prompts"]:
        return f"{start}, the mean difference could not be compared with random directions."
    is_clear = own["effect_low"] > random["effect"] or own["effect_high"] < -random["effect"]
    verdict = "That is not clearly more than a random direction does."
    if is_clear:
        verdict = f"That is {abs(own['effect']) / random['effect']:.1f} times as far"
        verdict += "." if own["effect"] > 0 else ", but towards the negative continuation."
    return (
        f"{start}, the mean difference moves the log-odds by {_effect(own)} nats, and a random "
        f"direction by {random['effect']:.2f} either way. {verdict}"
    )


def warnings(lengths: pd.DataFrame, prompts: pd.DataFrame) -> list[str]:
    found = []
    if len(lacking := lengths[lengths["length"].isna()]):
        names = [vector.name for vector in Vector.all_in(lacking)]
        found.append(
            f"No length gave the KL divergence of {listed(names)}, so these have no effect in the "
            "tables. A direction may be zero, or study.kl too high or too low for this layer."
        )
    if len(unused := prompts[prompts["log_odds"].isna()]):
        found.append(
            "The first token is never steered, so a prompt needs two, and continuations whose "
            f"tokens differ. These were left out: {listed(unused['prompt'])}."
        )
    return found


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


def describe_effects(
    report: Report, overall: pd.DataFrame, summary: pd.DataFrame, kl: float, layer: int
) -> None:
    report.heading("What each direction does")
    report.paragraph(
        f"A vector is added to layer {layer} at every position but the first, and then "
        "subtracted. Its effect is half the difference that this makes to the log-odds of a "
        "prompt's positive continuation over its negative one. Each domain's directions are tried "
        "on its own prompts, or on all if it has none. The table has means over those prompts, in "
        "nats, with 95% intervals. These are over prompts, and do not cover other random draws."
    )
    report.table(overall_rows(overall))
    strengths, main = overall.sort_values("kl"), summary[summary["kl"] == kl]
    label = "KL divergence on neutral text, in nats"
    report.figure(
        "effects",
        _effects_figure(strengths, strengths["kl"].map("{:g}".format), label),
        "The mean effect at each strength, with its 95% interval over prompts. The grey band is "
        "how far a random direction moves one domain's prompts on average, either way.",
    )
    report.figure(
        "domains",
        _effects_figure(main, main["domain"], ""),
        f"Each domain at a KL divergence of {kl:g}, with 95% intervals over its "
        "prompts. The grey bars are the random directions' mean absolute effects.",
    )


def _effects_figure(table: pd.DataFrame, by: "pd.Series[str]", label: str) -> Figure:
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
    axis.axvline(0, color=style.GREY, linewidth=0.8)
    axis.set_yticks(range(len(names)), list(map(style.shorten, names)))
    axis.set(xlabel=EFFECT, ylabel=label, ylim=(len(names) - 0.5, -0.5))
    style.legend_above(figure, axis, 2)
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
    odds = prompts["log_odds"].dropna()
    left_out = f" The directions leave out {n_huge} rows with huge activations." if n_huge else ""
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
            f"{title}: the effect of each row's direction on each column's prompts, at a KL "
            f"divergence of {kl:g}. A domain's own prompts are outlined.",
        )
        fits = predictors[predictors["direction"] == direction] if len(predictors) else predictors
        if fits.empty or fits["r2"].isna().all():
            report.paragraph("To predict these effects takes three domains with their own prompts.")
            continue
        report.paragraph(
            "Does similarity predict the effect away from home? Each similarity is taken under the "
            "covariance of the prompts' domain. Some sets of prompts yield more to every "
            "direction, and the fits within sets take that out. Intervals are over families of "
            "domains, if there are six."
        )
        report.table(
            {
                "Fit": "Within sets" if row["within_sets"] else "All pairs",
                "Similarity": SIMILARITIES[row["predictor"]],
                "R²": with_interval(row, "r2", 2),
                "Spearman": with_interval(row, "spearman", 2),
            }
            for row in fits.to_dict("records")
        )
        away = rows[~rows["at_home"]].dropna(subset=[*SIMILARITIES])
        figure, axes = style.new_figure(11, 4, columns=3, sharey=True)
        for axis, (name, label) in zip(axes, SIMILARITIES.items(), strict=True):
            axis.axhline(0, color=style.GREY, linestyle=":", linewidth=1)
            axis.scatter(away[name], away["effect"], 24, color=style.BLUE, alpha=0.6, lw=0)
            axis.set_xlabel(label)
        axes[0].set_ylabel(EFFECT)
        caption = f"{title}: each point is one domain's direction on another's prompts."
        report.figure(f"similarity-and-{direction}", figure, caption)


def _effect_matrix(across: pd.DataFrame) -> Figure:
    table = across.pivot_table("effect", "domain", "prompts", sort=False, dropna=False)
    size = min(4 + 0.5 * table.shape[1], 11), min(2 + 0.3 * max(len(table), 6), 16)
    limit = across["effect"].abs().max() or 1
    figure, axis = heat_map(table, Shading(-limit, limit), EFFECT, *size)
    for domain, name in across[across["at_home"]][["domain", "prompts"]].to_numpy():
        corner = list(table.columns).index(name), list(table.index).index(domain)
        axis.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="0.1", clip_on=False))
    axis.set(xlabel="Prompts", ylabel="Domain of the direction")
    return figure


def describe_samples(report: Report, samples: pd.DataFrame) -> None:
    if samples.empty:
        return
    report.heading("What the model writes")
    report.paragraph(
        "These are greedy continuations of the first prompts, under a domain's mean difference at "
        "the greatest strength. They are not picked for how they read."
    )
    report.table(
        {
            "Prompt": _short(row["prompt"]),
            "Vector": f"{row['domain']}, KL {row['kl']:g}" if key != "unsteered" else "",
            "Steering": key if key != "unsteered" else "none",
            "Continuation": _short(row[key]),
        }
        for row in samples.to_dict("records")
        for key in WAYS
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
        "block, at every position but the first. docs/steering.md has the code."
    )
