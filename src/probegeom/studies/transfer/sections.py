"""What the report says about one point."""

from pathlib import Path
from typing import Any

import numpy as np

from probegeom.geometry.probes.regression import MIN_FAMILIES_FOR_INTERVAL
from probegeom.geometry.probes.thresholds import controls_needed
from probegeom.pipeline.reporting.heat_maps import Shading, heat_map
from probegeom.pipeline.reporting.page import Report, shown, with_interval
from probegeom.probing.confounds import briefly
from probegeom.probing.evaluation import LOW_FPR
from probegeom.probing.fitting import chosen_by_split
from probegeom.probing.predictors import CLOSED_FORM
from probegeom.probing.protocol import MIN_DOMAINS
from probegeom.studies.transfer import domain_figures, fit_figures
from probegeom.studies.transfer.grading import Standing
from probegeom.studies.transfer.next_steps import describe_choice, describe_thresholds
from probegeom.studies.transfer.outcome import Outcome
from probegeom.studies.transfer.trust import describe_trust


def fit_row(row: dict[Any, Any]) -> dict[str, Any]:
    return {
        "R²": with_interval(row, "r2"),
        "Spearman": with_interval(row, "spearman"),
        "Held-out error": row["mae_held_out"],
    }


def _statistics_row(row: dict[Any, Any]) -> dict[str, Any]:
    return fit_row(row) | {
        "Under a rising curve": row["mae_monotone"],
        "R² without weak targets": _among(row, "without_weak"),
        "R² without twins": _among(row, "without_twins"),
        "Pairs": row["n_pairs"],
    }


def _among(row: dict[Any, Any], subset: str) -> str:
    """With its own count of pairs, where that is not the row's."""
    r2, n_pairs = shown(row[f"r2_{subset}"]), row[f"n_pairs_{subset}"]
    return r2 if n_pairs in (0, row["n_pairs"]) else f"{r2} ({n_pairs:,} pairs)"


def describe_point(report: Report, outcome: Outcome, standing: Standing, address: Path) -> None:
    """What happened, what to do about it, why it happened, and then how far to believe it."""
    n_splits = len(outcome.auroc)
    averaged = f", averaged over {n_splits} splits" if n_splits > 1 else ""
    has_pairs = outcome.comparison.different.any()

    _describe_domains(report, outcome, is_folded=bool(has_pairs))
    if has_pairs:
        domain_figures.describe_pairs(report, outcome, averaged)
    describe_choice(report, outcome, standing, address)
    if len(outcome.comparison.domains) > 1:
        describe_thresholds(report, outcome, standing)
    if outcome.is_regressed:
        _describe_regression(report, outcome, averaged)
    describe_trust(report, outcome)
    _describe_small_print(report, outcome)
    if outcome.is_regressed:
        fit_figures.describe_estimators(report, outcome)
        report.table(_estimator_rows(outcome), folded="Every predictor")
    fit_figures.describe_layers(report, outcome)
    domain_figures.describe_spectra(report, outcome)
    if has_pairs:
        domain_figures.describe_eigendirections(report, outcome)


def describe_main_figure(report: Report, outcome: Outcome) -> None:
    if outcome.is_regressed:
        fit_figures.describe_line_briefly(report, outcome)
        return
    table = domain_figures.mean_by_pair(outcome, outcome.auroc)
    figure, _ = heat_map(table, Shading(0, 1), "AUROC", 4.6, 3 + 0.2 * min(len(table), 30))
    report.figure("transfer-matrix", figure, "AUROC of each row's probe on each column's domain.")


def _describe_regression(report: Report, outcome: Outcome, averaged: str) -> None:
    fit_figures.describe_line(report, outcome, averaged)
    report.paragraph(
        "The table sets the predictors of AUROC side by side. R² is the share of AUROC's variance "
        "that a straight line through the pairs accounts for. Spearman asks only whether a "
        "predictor puts the pairs in the right order, and is 1 if it does. The word in brackets "
        "says how the target's covariance was estimated. Direct AUROC uses no similarity: it is "
        "the probe's AUROC on the rows that trained the target's own."
    )
    report.table(
        {"Predictor": one.title} | _statistics_row(outcome.row(one)) for one in outcome.contenders
    )
    guess = outcome.row(outcome.leading)["mae_constant"]
    report.paragraph(
        "The held-out error is how far that line misses a target's AUROC "
        "on average, when it is fitted without that target's family. "
        + (
            "The families are too few to measure it. "
            if np.isnan(guess)
            else f"Always guessing the mean AUROC would miss by {shown(guess)}. "
        )
        + "A rising curve in place of the line is fairer to the cosine, whose relation to AUROC is "
        "an S. Weak targets are those whose own probe does poorly, and R² without them needs "
        f"{MIN_DOMAINS} others."
    )
    report.paragraph(
        "A high R² does not say that probes transfer. It is largely mathematics, not a fact about "
        "the concept: AUROC and the Mahalanobis cosine both follow from a probe's signal-to-noise "
        "ratio, for any direction. It also takes a labelled probe on the target, and with those "
        "labels one could measure the source's AUROC directly, so that is the yardstick."
    )
    if len(set(outcome.point.facts.families)) < MIN_FAMILIES_FOR_INTERVAL:
        report.paragraph(
            f"R² has no interval, because one from under {MIN_FAMILIES_FOR_INTERVAL} families of "
            "domains would not hold."
        )


def _describe_domains(report: Report, outcome: Outcome, *, is_folded: bool) -> None:
    families = outcome.point.facts.families
    report.heading("The domains" if len(families) > 1 else "The domain")
    text = (
        "A domain is one set of labelled rows, and its probe is a linear classifier of their "
        "activations. "
    )
    if outcome.in_sample:
        text += "In sample, each probe is trained and scored on all rows."
    else:
        text += (
            "Each split divides the rows anew into a half that fits the probe and a half that "
            "is held out to score it. Rows that belong together, such as near-duplicates, form a "
            "group, and stay in one half."
        )
    if len(families) > 1:
        n_families = len(set(families))
        text += (
            " A pair is the probe of one domain, the source, scored on another, the target. Twins "
            "are domains about the same facts, such as a set and its negation, and a family is a "
            f"domain with its twins. Here {len(families):,} domains make "
            f"{'1 family' if n_families == 1 else f'{n_families:,} families'}."
        )
    if not outcome.is_regressed:
        text += f" It takes {MIN_DOMAINS} domains to ask whether similarity predicts transfer."
    report.paragraph(text)
    report.table(_domain_rows(outcome), folded="Each domain" if is_folded else None)


def _describe_small_print(report: Report, outcome: Outcome) -> None:
    domains = outcome.point.facts.domains
    if shared := [one for one in domains if one.shared_texts]:
        counts = ", ".join(f"{one.domain} ({one.shared_texts})" for one in shared)
        report.paragraph(
            f"Some texts stand in more than one domain: {counts}. All copies of a text fall on "
            "the same side of a split."
        )
    comparison = outcome.comparison
    recalls = comparison.tpr_at_1pct_fpr[comparison.headline, :, 0]
    if few := np.array(comparison.domains)[np.isnan(recalls).any(axis=0)].tolist():
        report.paragraph(
            f"A false-positive rate of {LOW_FPR:.0%} needs {controls_needed(LOW_FPR)} scored "
            "groups with label 0. So the column tpr_at_1pct_fpr is empty, in some splits or all, "
            f"for {briefly(few)}."
        )
    chosen = [comparison.layers[at] for at in chosen_by_split(comparison.cv_auroc)]
    if set(chosen) != {outcome.layer}:
        report.paragraph(
            "Choosing a layer would flatter its AUROC. So a probe's AUROC on its own domain is "
            "taken at the layer that each split's training rows choose alone: "
            f"{briefly(map(str, chosen))}."
        )
    if notes := [{"Domain": one.domain, "Note": note} for one in domains for note in one.notes]:
        report.table(notes, folded=f"Notes on reading the data ({len(notes)})")


def _domain_rows(outcome: Outcome) -> list[dict[str, Any]]:
    comparison = outcome.comparison
    sample = comparison.predictors.index(CLOSED_FORM)
    dimensions = comparison.effective_dimension[sample, comparison.headline]
    return [
        {
            "Domain": facts.domain,
            "Family": facts.family,
            "Rows": facts.rows,
            "Positive": facts.positive,
            "Groups": facts.groups,
            "Cross-validated AUROC": comparison.cv_auroc[comparison.headline, :, own].mean(),
            "AUROC": outcome.auroc[:, own, own].mean(),
            "Effective dimension": shown(dimensions[:, own].mean(), 1),
            "Source": facts.provenance,
        }
        for own, facts in enumerate(outcome.point.facts.domains)
    ]


def _estimator_rows(outcome: Outcome) -> list[dict[str, Any]]:
    comparison = outcome.comparison
    amounts = comparison.shrinkage[:, comparison.headline].mean(axis=(1, 2))
    return [
        {"Predictor": predictor.title}
        | _statistics_row(outcome.row(predictor))
        | {"Mean shrinkage": amount if amount > 0 else ""}
        for predictor, amount in zip(comparison.predictors, amounts, strict=True)
    ]
