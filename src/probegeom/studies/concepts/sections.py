"""The report's sections, with their figures. Every claim in them is computed."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns

from probegeom.pipeline.reporting import style
from probegeom.pipeline.reporting.page import Report, shown, with_interval
from probegeom.pipeline.reporting.style import AMBER, BLUE, GREEN, GREY, PINK
from probegeom.studies.concepts.steering import CASE, GENDER, TARGET_LOG_ODDS, comparable
from probegeom.studies.concepts.stored import Results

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
SIDE_EFFECTS = {
    "off_target": ("off-target change", "Off-target change of log-odds"),
    "kl": ("KL divergence", "KL divergence (nats)"),
}
MAX_LABELLED = 60
CLEAR_AUROC = 0.8
SMALL_GAIN = 0.02
QUOTED_ALPHA = 0.4
# A side effect under this share of the intended one is called little.
LITTLE = 1 / 3


def _heading_and_omissions(report: Report, results: Results, experiment: str) -> None:
    report.heading(experiment.capitalize())
    for reason, rows in results.omitted.query("experiment == @experiment").groupby("reason"):
        report.warning(f"Left out, since {reason}: {', '.join(rows['name'])}.")


def metric_row(results: Results, metric: str) -> dict[Any, Any]:
    return results.metrics.set_index("metric").loc[[metric]].to_dict("records")[0]


def describe_pairs(report: Report, results: Results, ignored_files: list[str]) -> None:
    facts = results.facts
    concepts, causal = results.concepts, metric_row(results, "causal")
    report.heading("Concepts")
    report.paragraph(
        f"Kept: {causal['n_concepts']} of {len(concepts)} concepts, with {causal['n_pairs']} of "
        f"{concepts['n_listed'].sum()} listed pairs. Σ is the {causal['covariance']} covariance of "
        f"{facts.n_tokens:,} rows of the output matrix, in {facts.n_features} dimensions. "
        f"The model ran in {facts.dtype} on {facts.device}."
    )
    for reason, rows in concepts[concepts["skipped"] != ""].groupby("skipped"):
        report.warning(f"Skipped ({reason}): {', '.join(rows['concept'])}.")
    if ignored_files:
        report.warning(f"Not read, as not .txt, .tsv or .csv files: {', '.join(ignored_files)}.")
    if len(results.dropped):
        report.table(
            {"Lines dropped": len(rows), "Reason": reason, "For example": rows["text"].iloc[0]}
            for reason, rows in results.dropped.groupby("reason")
        )
        report.paragraph("dropped.csv lists each of these lines.")
    columns = {"concept": "Concept", "provenance": "Source", "n_listed": "Listed"}
    columns |= {"n_pairs": "Usable", "subspace_auroc": "Subspace AUROC"}
    report.table(_renamed(concepts, columns), folded="Every concept")


def describe_subspace(report: Report, results: Results) -> None:
    kept, projections = results.concepts.query("skipped == ''"), results.projections
    report.heading("Subspace")
    weak = kept[~(kept["subspace_auroc"] >= CLEAR_AUROC)]
    listed = ", ".join(
        f"{row['concept']} ({shown(row['subspace_auroc'], 2)})" for row in weak.to_dict("records")
    )
    report.paragraph(
        f"For {len(kept) - len(weak)} of {len(kept)} concepts, held-out pairs project further than "
        f"random pairs with an AUROC of {CLEAR_AUROC} or more. The mean is "
        f"{shown(kept['subspace_auroc'].mean(), 2)}, against "
        f"{shown(kept['shuffled_auroc'].mean(), 2)} with the same words paired at random."
        + (f" No clear shared direction appears for {listed}." if listed else "")
    )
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
    caption = "Each pair is projected on the mean of the pairs that share no word with it."
    report.figure("subspace", figure, caption)


def describe_orthogonality(report: Report, results: Results) -> None:
    report.heading("Orthogonality")
    report.paragraph(finding(results))
    if (cosines := results.cosines).empty:
        return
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
    caption = (
        "|Cosine| between concepts. C is the covariance of final hidden states on text; the "
        "random metric is AᵀA for a Gaussian matrix A."
    )
    report.figure("orthogonality", figure, caption)


def finding(results: Results) -> str:
    causal, euclidean = metric_row(results, "causal"), metric_row(results, "euclidean")
    if causal["n_concepts"] == 1:
        return "Only one concept was kept, so there are no cosines between concepts."
    closer = causal["mean_abs_cosine"] < euclidean["mean_abs_cosine"]
    return (
        f"The {causal['n_concepts']} concepts are {'nearer' if closer else 'no nearer'} to "
        f"orthogonal under the causal inner product: mean |cosine| "
        f"{causal['mean_abs_cosine']:.3f}, against {euclidean['mean_abs_cosine']:.3f} under the "
        f"Euclidean one. Random directions have {causal['random_abs_cosine']:.3f}."
    )


def describe_measurement(report: Report, results: Results) -> None:
    measurement = results.measurement
    _heading_and_omissions(report, results, "measurement")
    if measurement.empty:
        return
    table, n_above_chance, n_specific = [], 0, 0
    for name, rows in measurement.groupby("contexts", sort=False):
        own = rows[rows["role"] == "own"].iloc[0]
        # A direction that ranks the contexts backwards separates them too.
        others = (rows.loc[rows["role"] == "separable", "auroc"] - 0.5).abs() + 0.5
        rivals = int((others >= own["auroc"]).sum())
        n_above_chance += own["auroc_low"] > 0.5
        n_specific += own["auroc_low"] > 0.5 and len(others) > 0 and not rivals
        table.append(
            {
                "Contexts": f"{name} ({own['n_contexts']})",
                "Own AUROC [95%]": with_interval(own, "auroc", 2),
                "Separable concepts: median, either sign": shown(float(others.median()), 2),
                "As good as the own": f"{rivals} of {len(others)}",
            }
        )
    report.paragraph(
        f"A concept's own direction separates its contexts above chance in {n_above_chance} of "
        f"{len(table)} sets, and in {n_specific} it also beats every separable concept's. The "
        "contexts are model-written twins; intervals resample the twins. Σ does not affect AUROC."
    )
    report.table(table)
    _draw_measurement(report, measurement, results.scores)


def _draw_measurement(report: Report, measurement: pd.DataFrame, scores: pd.DataFrame) -> None:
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
    caption = "Left: each context's score. Right: how well every concept's direction ranks them."
    report.figure("measurement", figure, caption)


def describe_intervention(
    report: Report, results: Results, paths: pd.DataFrame, tops: pd.DataFrame
) -> None:
    _heading_and_omissions(report, results, "intervention")
    if paths.empty:
        return
    for name, rows in paths.groupby("concept", sort=False):
        report.paragraph(_effect_sentence(str(name), rows))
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
    caption = (
        f"Each prompt's path from α = 0 (grey) to {paths['alpha'].max()} (blue). No direction was "
        "built from a pair with king or queen."
    )
    report.figure("intervention", figure, caption)
    report.paragraph(f"The likeliest tokens after “{tops['prompt'].iloc[0]}”:")
    report.table(
        {"α": shown(alpha, 1)} | dict(zip(rows["concept"], rows["tokens"], strict=True))
        for alpha, rows in list(tops.groupby("alpha"))[::2]
    )


def _effect_sentence(name: str, paths: pd.DataFrame) -> str:
    means = paths.groupby("alpha")[["queen_log_odds", "upper_log_odds"]].mean()
    gender, case = means.loc[[QUOTED_ALPHA]].to_numpy()[0] - means.to_numpy()[0]
    moved = (
        f"At α = {QUOTED_ALPHA}, {name} moves log P(queen)/P(king) by {gender:+.2f} and "
        f"log P(King)/P(king) by {case:+.2f}"
    )
    if name not in (GENDER, CASE):
        return f"{moved}. It is a control, and should move neither."
    intended, side, word, column = (
        (gender, case, "queen", "queen_log_odds")
        if name == GENDER
        else (case, gender, "King", "upper_log_odds")
    )
    if intended <= 0:
        verdict = "the intended effect does not appear"
    else:
        size = "little" if abs(side) < LITTLE * intended else "a large"
        verdict = f"{size} side effect, {abs(side) / intended:.0%} of the intended one"
    ahead = (paths[column] > 0).groupby(paths["alpha"]).sum()
    return (
        f"{moved}: {verdict}. “{word}” is likelier than “king” after {ahead.iloc[0]} of "
        f"{paths['prompt'].nunique()} prompts unsteered, {ahead[QUOTED_ALPHA]} at that α, and "
        f"{ahead.iloc[-1]} at α = {ahead.index[-1]}."
    )


def describe_controls(report: Report, results: Results) -> None:
    _heading_and_omissions(report, results, "controls")
    if results.cosines.empty:
        report.paragraph("The controls need two concepts or more.")
        return
    causal, euclidean = metric_row(results, "causal"), metric_row(results, "euclidean")
    related = results.cosines.loc[results.cosines["metric"] == "causal", "related"]
    if np.isnan(causal["related_auroc"]):
        verdict = "Without couples of both kinds, the metrics cannot be scored."
    else:
        gain = causal["related_auroc"] - euclidean["related_auroc"]
        how = "better than" if gain > 0 else "worse than"
        how = "about as well as" if abs(gain) < SMALL_GAIN else how
        verdict = (
            f"The causal |cosine| tells the two kinds apart {how} the Euclidean one: AUROC "
            f"{causal['related_auroc']:.3f} against {euclidean['related_auroc']:.3f}. Related "
            "concepts often share words, which helps every metric."
        )
    report.paragraph(
        "Small cosines alone prove little, since meaningless directions are nearly orthogonal too. "
        f"Two concepts count as related if their names share a side ({related.sum()} of "
        f"{len(related)} couples), and otherwise as separable. {verdict}"
    )
    rows = results.metrics.query("metric in @METRIC_NAMES").replace({"metric": METRIC_NAMES})
    long = rows.rename(columns=CONTROL_NAMES).melt("metric", list(CONTROL_NAMES.values()))
    figure, (axis,) = style.new_figure(8.5, 3.6)
    sns.barplot(
        long, x="metric", y="value", hue="variable", palette=[GREEN, BLUE, AMBER, GREY], ax=axis
    )
    axis.set(xlabel="", ylabel="Mean |cosine|")
    style.legend_above(figure, axis)
    caption = (
        "Shuffled pairs are the same words, dealt out at random over all concepts. Random "
        "directions are isotropic in the whitened space."
    )
    report.figure("controls", figure, caption)
    columns = {"metric": "Metric", "covariance": "Estimator", "mean_abs_cosine": "Mean |cosine|"}
    columns |= CONTROL_NAMES | {"related_auroc": "AUROC"}
    report.table(_renamed(results.metrics, columns))


def _renamed(table: pd.DataFrame, columns: dict[str, str]) -> list[dict[Any, Any]]:
    return table[list(columns)].rename(columns=columns).to_dict("records")


def describe_input_statistics(report: Report, results: Results) -> None:
    facts, causal = results.facts, metric_row(results, "causal")
    report.heading("Input or output statistics?")
    source = "text that the model sampled" if facts.is_sampled else "the start of study.text"
    report.paragraph(
        "The covariance C of final hidden states gives the same inner product as Σ⁻¹ exactly when "
        "ΣC is a multiple of the identity, so that its log-eigenvalues have no spread. C comes "
        f"from {facts.n_states:,} tokens of {source}, without position 0. Directions that the "
        f"final norm holds constant are left out ({facts.n_constant} here). The answer holds at "
        "the output layer only, and for this text."
    )
    if facts.n_states < facts.n_states_wanted:
        report.warning(f"The text is shorter than the {facts.n_states_wanted:,} tokens wanted.")
    report.paragraph(answer(results))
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
    caption = (
        "Zero would mean the same correction. The floor compares two half-size estimates of C, "
        "so it overstates the noise in C itself. The identity stands for no correction."
    )
    report.figure("input-spread", figure, caption)
    if len(results.cosines):
        under_c = metric_row(results, "input")
        report.paragraph(
            f"Under C, the concepts' mean |cosine| is {under_c['mean_abs_cosine']:.3f} (causal: "
            f"{causal['mean_abs_cosine']:.3f}), and related concepts are told from separable ones "
            f"with an AUROC of {shown(under_c['related_auroc'])} (causal: "
            f"{shown(causal['related_auroc'])})."
        )
    _describe_steering(report, results)


def answer(results: Results) -> str:
    causal = metric_row(results, "causal")
    spread, floor, rotated = causal["spread"], causal["spread_floor"], causal["spread_rotated"]
    if spread <= floor:
        verdict = "This much text cannot tell input from output statistics"
    else:
        verdict = "Input and output statistics are not the same correction"
    return (
        f"{verdict}: the spread is {spread:.2f}, against a noise floor of {floor:.2f}, "
        f"{rotated:.2f} for an unrelated C and {causal['spread_identity']:.2f} for no correction."
    )


def _describe_steering(report: Report, results: Results) -> None:
    every, steering = results.steering, comparable(results.steering)
    if failed := list(dict.fromkeys(every["concept"][every["kl"].isna()])):
        report.warning(
            "Left out of the steering comparison, since some vector did not raise the log-odds "
            f"of held-out pairs: {', '.join(failed)}."
        )
    if steering.empty:
        return
    report.paragraph(
        f"Each of {steering['concept'].nunique()} concepts is steered with a direction from half "
        f"of its pairs, until the other half's log-odds rise by {TARGET_LOG_ODDS:g} on average. "
        "Off-target change is the mean absolute change in the log-odds of separable concepts; "
        "the KL divergence of the next token is averaged over built-in contexts."
    )
    table = {name: {"Vector": name} for name in VECTOR_NAMES.values()}
    figure, axes = style.new_figure(9, 3.7, columns=2)
    for axis, (column, (label, on_axis)) in zip(axes, SIDE_EFFECTS.items(), strict=True):
        values = steering.pivot(index="concept", columns="metric", values=column)
        winners = values.dropna().idxmin(axis=1).map(VECTOR_NAMES)
        values = values[list(VECTOR_NAMES)].rename(columns=VECTOR_NAMES)
        for name, row in table.items():
            row[f"Median {label}"] = shown(float(values[name].median()))
            row[f"Concepts with least {label}"] = str((winners == name).sum())
        axis.plot(values.columns, values.T.to_numpy(), color=GREY, lw=0.7, alpha=0.6, marker=".")
        axis.plot(values.columns, values.median(), color=BLUE, lw=2.2, marker="D")
        is_wide = 0 < 30 * steering[column].min() < steering[column].max()
        axis.set(ylabel=on_axis, yscale="log" if is_wide else "linear")
    report.table(table.values())
    caption = "Side effects at an equal intended effect. Grey lines are concepts; blue, the median."
    report.figure("input-steering", figure, caption)
