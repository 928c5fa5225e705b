"""The report's sections on putting the study to use: which probe, and what a threshold is worth."""

import shlex
from pathlib import Path

import numpy as np

from probegeom.geometry.probes.thresholds import controls_needed
from probegeom.pipeline.reporting.heat_maps import Shading, heat_map_pair
from probegeom.pipeline.reporting.page import Report
from probegeom.probing.evaluation import SOURCE_FPR
from probegeom.studies.transfer.domain_figures import mean_by_pair
from probegeom.studies.transfer.outcome import Outcome

MIN_FAMILIES = 3
GOOD_AUROC = 0.85
USABLE_FPR = 0.15
USABLE_RECALL = 0.4


def next_command(outcome: Outcome, address: Path) -> str:
    best = _best_single(outcome)
    is_better = best is not None and best[1] > np.mean(outcome.pooled_auroc)
    named = [f"--domains={best[0]}"] if best and is_better else []
    return shlex.join(["probegeom", "fit", str(address), *named, "--out", "detector.safetensors"])


def describe_choice(report: Report, outcome: Outcome, address: Path) -> None:
    report.heading("Which probe to use")
    meaning = outcome.point.facts.label_1()
    report.paragraph(f"Label 1 is {meaning}, and every probe gives it the higher score.")
    if outcome.in_sample:
        report.paragraph("To choose a probe, run the study again with protocol=held_out.")
        return
    report.paragraph(f"{_recommendation(outcome)} This command writes it as a detector:")
    report.command(next_command(outcome, address))
    report.paragraph(
        "The detector flags label 1, unless you add --flag-label 0. If you have rows of the domain "
        "where it will be used, adapt it to those instead. This command picks 16 of them to label:"
    )
    command = ["probegeom", "predict", str(address), "NEW_FILE"]
    report.command(shlex.join([*command, "--next", "16", "--sheet", "labels.csv"]))


def _recommendation(outcome: Outcome) -> str:
    names = outcome.comparison.domains
    if (best := _best_single(outcome)) is None:
        which = f"the probe of {names[0]}" if len(names) == 1 else "the probe on all domains"
        return f"Use {which}. The study has too few families to say how far that carries."
    pooled = outcome.pooled_auroc.mean(axis=0)
    pooled_has = (
        f"a mean AUROC of {pooled.mean():.2f} on a family that it was not trained on, and "
        f"{pooled.min():.2f} at worst ({names[pooled.argmin()]})"
    )
    best_has = (
        f"a mean of {best[1]:.2f} on other families, which is flattered by having been picked"
    )
    if best[1] > pooled.mean():
        return f"The probe on all domains has {pooled_has}. Use that of {best[0]}, with {best_has}."
    return (
        f"The best single probe is that of {best[0]}, with {best_has}. Use the probe on all "
        f"domains, which has {pooled_has}."
    )


def _best_single(outcome: Outcome) -> tuple[str, float] | None:
    """The domain whose probe has the best mean AUROC on other families, if they are enough.
    Of two families, the probe without one is the other's own, and no rival to it."""
    names = outcome.comparison.domains
    if len(set(outcome.point.facts.families)) < MIN_FAMILIES:
        return None
    elsewhere = ~outcome.twins[: len(names)]
    means = outcome.auroc.mean(axis=0)[: len(names)].mean(axis=1, where=elsewhere)
    return names[means.argmax()], float(means.max())


def describe_thresholds(report: Report, outcome: Outcome) -> None:
    comparison = outcome.comparison
    fpr = comparison.fpr_source_threshold[comparison.headline]
    recall = comparison.tpr_source_threshold[comparison.headline]
    report.heading("Thresholds")
    if np.isnan(fpr).all():
        report.paragraph(
            f"No domain has the {controls_needed(SOURCE_FPR)} scored groups with label 0 that a "
            f"threshold at {SOURCE_FPR:.0%} false positives needs."
        )
        return
    panels = [
        ("False positives, %", 100 * mean_by_pair(outcome, fpr), Shading(0, 100, "Oranges", 0)),
        ("Recall, %", 100 * mean_by_pair(outcome, recall), Shading(0, 100, "Blues", digits=0)),
    ]
    report.figure(
        "thresholds",
        heat_map_pair(panels),
        f"Each row's threshold is set to flag {SOURCE_FPR:.0%} of the scored rows of label 0 in "
        "its own domain, and then carried to each column's domain. Cells are percentages, averaged "
        "over splits; on the diagonal, false positives are low by construction. "
        "A row is empty for your own probes, and for a domain with fewer than "
        f"{controls_needed(SOURCE_FPR)} groups of such rows.",
    )
    good = (outcome.auroc >= GOOD_AUROC) & comparison.different & ~np.isnan(fpr)
    if good.any():
        usable = (fpr[good] <= USABLE_FPR) & (recall[good] >= USABLE_RECALL)
        report.paragraph(
            f"AUROC does not show that scores shift between domains. Among the pairs with an AUROC "
            f"of {GOOD_AUROC} or more, the source's threshold is usable on {usable.mean():.0%}: it "
            f"keeps false positives to {USABLE_FPR:.0%} with a recall of {USABLE_RECALL:.0%} or "
            "more."
        )
    report.paragraph("Set a threshold on harmless rows of the domain where it will be used:")
    report.command(f"probegeom calibrate detector.safetensors HARMLESS_FILE --fpr {SOURCE_FPR}")
