"""What the report says about one point."""

from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from probegeom.geometry.probes.regression import MIN_FAMILIES_FOR_INTERVAL
from probegeom.geometry.probes.thresholds import controls_needed
from probegeom.pipeline.reporting.page import Report, shown, with_interval
from probegeom.probing.confounds import briefly
from probegeom.probing.evaluation import LOW_FPR
from probegeom.probing.fitting import chosen_by_split
from probegeom.probing.predictors import CLOSED_FORM
from probegeom.probing.protocol import MIN_DOMAINS
from probegeom.studies.transfer import domain_figures, fit_figures
from probegeom.studies.transfer.next_steps import describe_choice, describe_thresholds
from probegeom.studies.transfer.outcome import Outcome
from probegeom.studies.transfer.trust import describe_trust


def fit_row(row: dict[Any, Any]) -> dict[str, Any]:
    return {
        "R²": with_interval(row, "r2"),
        "Spearman": with_interval(row, "spearman"),
        "Held-out error": row["mae_held_out"],
        "Under a rising curve": row["mae_monotone"],
    }


def _statistics_row(row: dict[Any, Any]) -> dict[str, Any]:
    return fit_row(row) | {
        "R² without weak targets": _among(row, "without_weak"),
        "R² without twins": _among(row, "without_twins"),
        "Pairs": row["n_pairs"],
    }


def _among(row: dict[Any, Any], subset: str) -> str:
    """With its own count of pairs, where that is not the row's."""
    r2, n_pairs = shown(row[f"r2_{subset}"]), row[f"n_pairs_{subset}"]
    return r2 if n_pairs in (0, row["n_pairs"]) else f"{r2} ({n_pairs:,} pairs)"


def describe_point(report: Report, outcome: Outcome, address: Path) -> None:
    averaged = "" if outcome.in_sample else f", averaged over {len(outcome.auroc)} splits"
    has_pairs = outcome.comparison.different.any()

    for warning in _warnings(outcome):
        report.warning(warning)
    if outcome.is_regressed:
        _describe_regression(report, outcome, averaged)
    else:
        report.paragraph(
            f"With fewer than {MIN_DOMAINS} domains, AUROC is not regressed on anything."
        )
    describe_choice(report, outcome, address)
    if has_pairs:
        domain_figures.describe_pairs(report, outcome, averaged)
    else:
        report.heading("The domain")
    _describe_domains(report, outcome, is_folded=bool(has_pairs))
    if len(outcome.comparison.domains) > 1:
        describe_thresholds(report, outcome)
    report.heading("Trust")
    describe_trust(report, outcome)
    if outcome.is_regressed:
        fit_figures.describe_estimators(report, outcome)
        report.table(_estimator_rows(outcome), folded="Every predictor")
    fit_figures.describe_layers(report, outcome)
    domain_figures.describe_spectra(report, outcome)
    if has_pairs:
        domain_figures.describe_eigendirections(report, outcome)


def _describe_regression(report: Report, outcome: Outcome, averaged: str) -> None:
    fit_figures.describe_line(report, outcome, averaged)
    report.table(
        {"Predictor": one.title} | _statistics_row(outcome.row(one)) for one in outcome.contenders
    )
    report.paragraph(
        "A high R² is largely mathematics, not a fact about the concept: AUROC and the Mahalanobis "
        "cosine both follow from a probe's signal-to-noise ratio, for any direction. It also takes "
        "a labelled probe on the target, and with those labels one could measure the source's "
        "AUROC directly, so that is the yardstick. The held-out error is the mean absolute error "
        "in AUROC when the line is fitted without the target's family. A rising curve in place of "
        "the line is fairer to the cosine, whose relation to AUROC is an S. A constant errs by "
        f"{shown(outcome.row(outcome.leading)['mae_constant'])}."
    )
    if len(set(outcome.point.facts.families)) < MIN_FAMILIES_FOR_INTERVAL:
        report.paragraph(
            f"R² has no interval, because one from under {MIN_FAMILIES_FOR_INTERVAL} families of "
            "domains would not hold."
        )


def _describe_domains(report: Report, outcome: Outcome, *, is_folded: bool) -> None:
    report.table(_domain_rows(outcome), folded="Domains" if is_folded else None)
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
            "taken at the layer that each split's fit rows choose alone: "
            f"{briefly(map(str, chosen))}."
        )
    if notes := [{"Domain": one.domain, "Note": note} for one in domains for note in one.notes]:
        report.table(notes, folded=f"Notes on reading the data ({len(notes)})")


def _warnings(outcome: Outcome) -> list[str]:
    comparison, threshold = outcome.comparison, outcome.point.settings.study.weak_auroc
    warnings = []
    is_weak = comparison.cv_auroc[comparison.headline].min(axis=0) < threshold
    if weak := list(compress(comparison.domains, is_weak)):
        kept = (
            " They stay in the headline; the table also gives R² without them, if "
            f"{MIN_DOMAINS} targets remain."
        )
        warnings.append(
            f"Weak targets, whose own probe has a cross-validated AUROC under {threshold} in some "
            f"split: {', '.join(weak)}.{kept if outcome.is_regressed else ''}"
        )
    n_pairs = comparison.different.sum()
    statistics = outcome.statistics
    if outcome.is_regressed and len(short := statistics[statistics["n_pairs"] < n_pairs]):
        layers = ", ".join(map(str, sorted(set(short["layer"]))))
        warnings.append(
            f"At layer {layers}, some similarities are undefined and left out (see n_pairs): a "
            "probe's score does not vary on the target, or the target has too few distinct rows "
            "for the nonlinear estimator."
        )
    sources = zip(comparison.sources, comparison.different, strict=True)
    if unplaced := [name for name, elsewhere in sources if elsewhere.all()]:
        warnings.append(
            f"Your probes ({', '.join(unplaced)}) are further sources. If one was trained on a "
            "target's rows, its AUROC there is optimistic: name that domain in study.trained_on, "
            "and the pair is left out."
        )
    return warnings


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
