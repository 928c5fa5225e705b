"""The report's section on where the line should not be believed, and on the controls."""

import numpy as np
import pandas as pd

from probegeom.geometry.probes.regression import r2_among
from probegeom.geometry.probes.theory import Condition, failed_conditions
from probegeom.pipeline.reporting.page import Report, shown
from probegeom.pipeline.reporting.style import AMBER, GREEN, GREY, new_figure
from probegeom.probing.confounds import SURFACES
from probegeom.studies.transfer.baselines import CONTROL_KINDS, DIAGNOSES, TRUST_MEASURES
from probegeom.studies.transfer.outcome import Outcome

CONTROLS = {
    "bag_of_words_auroc": "A bag of words predicts the labels, so a probe may read the wording",
    "length_auroc": "The text's length predicts the labels, so a probe may read that",
    "prompt_auroc": "The prompt predicts the labels, so a probe may read that",
    "shuffled_auroc": "A probe learns shuffled labels, so the scored rows are not new to it",
}


def describe_trust(report: Report, outcome: Outcome) -> None:
    means = outcome.controls.by_domain.mean(axis=1).T
    table = pd.DataFrame(means, index=outcome.comparison.domains, columns=TRUST_MEASURES)
    table["limit"] = outcome.controls.limits
    warnings = [*_setting_warnings(outcome), *_target_warnings(table), *_control_warnings(table)]
    for warning in warnings:
        report.warning(warning)
    if not warnings:
        report.paragraph("No target fails a condition of the theory, and no control beats chance.")

    has_text = table["length_auroc"].notna().any()
    titles = zip(("Bag of words", "Length", "Prompt"), SURFACES, strict=True)
    wording = {title: column for title, column in titles if table[column].notna().any()}
    report.table(
        {
            "Target": name,
            "Separation z": shown(row["separation"], 1),
            "Positive": f"{row['positive_share']:.0%}",
            "Skew": shown(row["skew"], 1),
            "Excess kurtosis": shown(row["kurtosis"], 1),
            "Shuffled labels": shown(row["shuffled_auroc"], 2),
        }
        | {title: shown(row[column], 2) for title, column in wording.items()}
        for name, row in table.iterrows()
    )
    report.paragraph(
        "Separation, skew and kurtosis describe the out-of-fold scores of the target's own probe, "
        "on its fit rows. The controls are AUROCs, which should not be much above 0.5. "
        + (
            "A bag of words falls below 0.5 where false rows reuse the true rows' answers; that is "
            "no fault."
            if has_text
            else "Imported activations have no text, so the wording was not checked."
        )
    )
    _describe_flaws(report, outcome)
    if outcome.is_regressed:
        _describe_controls(report, outcome)


def _describe_flaws(report: Report, outcome: Outcome) -> None:
    rows = []
    for name, flaws in outcome.flaws.items():
        found = [(f"Huge row, at {size:,.0f} times", row) for row, size in flaws.huge]
        if flaws.dead_features:
            found.append(("Dead features", ", ".join(map(str, flaws.dead_features))))
        rows += [{"Domain": name, "Flaw": flaw, "Where": where} for flaw, where in found]
    if rows:
        report.table(rows, folded=f"Rows and features that are not fitted on ({len(rows)})")


def _setting_warnings(outcome: Outcome) -> list[str]:
    if not outcome.is_regressed:
        return []
    warnings = []
    if outcome.leading.scope == "within":
        warnings.append(
            "The leading covariance is within classes. The line needs the total covariance: put "
            "it first in covariance.scopes."
        )
    if outcome.point.settings.probe.kind == "mean_difference":
        warnings.append(
            "The line needs a target probe that is near the optimum, and a mean difference may be "
            "far from it. Compare with probe=logistic or probe=lda."
        )
    return warnings


def _target_warnings(table: pd.DataFrame) -> list[str]:
    failing: dict[Condition, list[str]] = {}
    for name, row in table.iterrows():
        for condition in failed_conditions(**{k: row[k] for k in (*DIAGNOSES, "positive_share")}):
            failing.setdefault(condition, []).append(str(name))
    return [f"{one.cause}: {', '.join(names)}. {one.effect}" for one, names in failing.items()]


def _control_warnings(table: pd.DataFrame) -> list[str]:
    return [
        f"{meaning}: {', '.join(f'{name} ({value:.2f})' for name, value in above.items())}."
        for column, meaning in CONTROLS.items()
        if len(above := table[column][table[column] > table["limit"]])
    ]


def _describe_controls(report: Report, outcome: Outcome) -> None:
    figure, axes = new_figure(10, 3.8, columns=2, sharex=True, sharey=True)
    controls, different = outcome.controls, outcome.comparison.different
    real = outcome.values(outcome.leading)[:, different], outcome.auroc[:, different]
    for kind, (axis, colour) in enumerate(zip(axes, (AMBER, GREEN), strict=True)):
        similarity, auroc = controls.similarity[kind], controls.auroc[kind]
        others = ~np.eye(auroc.shape[-1], dtype=bool)  # A domain's own control saw its fit rows.
        axis.axhline(0.5, color=GREY, linewidth=0.7, linestyle=":")
        axis.scatter(*real, color="0.8", s=10, linewidth=0, label="The study's probes")
        points = similarity[:, others], auroc[:, others]
        axis.scatter(*points, color=colour, s=12, alpha=0.6, linewidth=0, label=CONTROL_KINDS[kind])
        r2 = shown(r2_among(similarity, auroc, others), 2)
        axis.set(xlabel="Mahalanobis cosine", title=f"Mean AUROC {points[1].mean():.2f}, R² = {r2}")
        axis.legend(loc="upper left", markerscale=1.6)
    axes[0].set(ylabel="AUROC on the target domain", ylim=(-0.03, 1.03))
    caption = (
        "Probes that know nothing, scored on each domain's true labels, under its sample "
        "covariance. Their AUROC centres on 0.5 but strays by luck, and the Mahalanobis cosine "
        "follows that luck too. So judge a control by its AUROC, never by its R²."
    )
    report.figure("controls", figure, caption)
