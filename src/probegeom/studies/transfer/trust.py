"""The report's section on the checks of each target, and on the controls."""

from itertools import compress
from typing import Any

import numpy as np

from probegeom.geometry.arrays import Flags
from probegeom.geometry.probes.regression import r2_among
from probegeom.pipeline.reporting.page import Report, shown
from probegeom.pipeline.reporting.style import AMBER, GREEN, GREY, name_marks, new_figure
from probegeom.probing.confounds import SURFACES
from probegeom.studies.transfer.baselines import CONTROL_AUROCS, CONTROL_KINDS
from probegeom.studies.transfer.domain_figures import pair_names
from probegeom.studies.transfer.outcome import Outcome

CONTROL_TITLES = ("Shuffled labels", "Bag of words", "Length", "Prompt")


def describe_trust(report: Report, outcome: Outcome) -> None:
    report.heading("Trust")
    table, failures = outcome.checks, _failures(outcome)
    n_failing = sum(map(bool, failures.values()))
    report.paragraph(
        "In theory, similarity predicts AUROC where a target's labels are well separated, neither "
        "is rare, and scores are Gaussian. Each target is checked for that, and against controls, "
        "which try to tell its labels without the concept. "
        + (
            f"Checks fail on {n_failing:,} of {len(failures):,}, as the column “Fails” says."
            if n_failing
            else "No target fails a condition, and no control beats chance."
        )
    )
    has_text = table["length_auroc"].notna().any()
    titles = zip(CONTROL_TITLES[1:], SURFACES, strict=True)
    wording = {title: column for title, column in titles if table[column].notna().any()}
    report.table(
        {
            "Target": name,
            "Separation": shown(row["separation"], 1),
            "Positive": f"{row['positive_share']:.0%}",
            "Skew": shown(row["skew"], 1),
            "Excess kurtosis": shown(row["kurtosis"], 1),
            "Shuffled labels": shown(row["shuffled_auroc"], 2),
        }
        | {title: shown(row[column], 2) for title, column in wording.items()}
        | ({"Fails": "; ".join(failures[str(name)])} if n_failing else {})
        for name, row in table.iterrows()
    )
    report.paragraph(
        "The first columns describe the cross-validated scores of the target's own probe. "
        "Separation is the gap between the two labels' means, in standard deviations, and skew and "
        "excess kurtosis are 0 for Gaussian scores. The controls, from shuffled labels on, are "
        "AUROCs, which should not be much above 0.5. "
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
        found = [(f"Outlier, at {size:,.0f} times", row) for row, size in flaws.huge]
        if flaws.dead_features:
            found.append(("Dead features", ", ".join(map(str, flaws.dead_features))))
        rows += [{"Domain": name, "Flaw": flaw, "Where": where} for flaw, where in found]
    if rows:
        report.table(rows, folded=f"Rows and features that are not fitted on ({len(rows)})")


def _failures(outcome: Outcome) -> dict[str, list[str]]:
    is_above = outcome.checks[list(CONTROL_AUROCS)].gt(outcome.controls.limits, axis=0)
    failures = {}
    for (name, failed), is_weak, above in zip(
        outcome.failed.items(), outcome.is_weak, is_above.to_numpy(), strict=True
    ):
        failures[name] = ["Weak target"] if is_weak else []
        failures[name] += [condition.cause for condition in failed]
        failures[name] += [f"{title} above chance" for title in compress(CONTROL_TITLES, above)]
    return failures


def _describe_controls(report: Report, outcome: Outcome) -> None:
    figure, axes = new_figure(10, 3.8, columns=2, sharex=True, sharey=True)
    controls, different = outcome.controls, outcome.comparison.different
    real = outcome.values(outcome.leading)[:, different], outcome.auroc[:, different]
    for kind, (axis, colour) in enumerate(zip(axes, (AMBER, GREEN), strict=True)):
        similarity, auroc = controls.similarity[kind], controls.auroc[kind]
        # A domain's own control saw its training rows.
        others = ~np.eye(auroc.shape[-1], dtype=bool)
        axis.axhline(0.5, color=GREY, linewidth=0.7, linestyle=":")
        dots = axis.scatter(*real, color="0.8", s=10, linewidth=0, label="The study's probes")
        name_marks(dots, _marks(outcome, different))
        points = similarity[:, others], auroc[:, others]
        dots = axis.scatter(*points, color=colour, s=12, alpha=0.6, lw=0, label=CONTROL_KINDS[kind])
        name_marks(dots, _marks(outcome, others))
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


def _marks(outcome: Outcome, pairs: Flags) -> dict[str, Any]:
    split, source, target = np.nonzero(np.broadcast_to(pairs, (len(outcome.auroc), *pairs.shape)))
    return pair_names(outcome, source, target) | {"Split": split}
