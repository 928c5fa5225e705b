"""Reasons to distrust a prediction, each as a sentence."""

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from probegeom.geometry.arrays import Flags, Integers
from probegeom.geometry.few_labels.pool import Pool
from probegeom.geometry.few_labels.posterior import left_out_scores
from probegeom.geometry.probes import theory
from probegeom.geometry.probes.regression import MIN_FAMILIES_FOR_INTERVAL
from probegeom.prediction.source import SourceStudy

FLIPPED_BELOW = 0.4
MIN_LABELS_PER_CLASS = 3
MIN_LABELS_FOR_SHAPE = 50
FEW_ROWS = 32
UNEVEN_BELOW = 0.35
EFFECTS = {
    theory.WEAK: "The labels are hard to read from these activations, or still too few to learn "
    "from, so strong probes may be underrated.",
    theory.IMBALANCED: "Further labels of the rarer class narrow the intervals most.",
    theory.NOT_GAUSSIAN: "A few unusual rows may sway the prediction.",
}
NO_LABELS = (
    "Without labels, this trusts the probes' consensus. Where that is flipped, as under negation, "
    "the ranking is upside down. Label 8 rows or more."
)
UNRELATED_LABELS = (
    "These labels fit the rows no better than shuffled ones often do, so every interval includes "
    "chance. Label more rows before you rely on the ranking."
)
ONE_CLASS = (
    "Labels of one class cannot show that a probe tells the classes apart, so every interval "
    "includes chance. Label some rows of the other class."
)


def about_ranking(table: pd.DataFrame, names: list[str], pool: Pool) -> list[str]:
    """`names` follow the pool's probes."""
    warnings = []
    flipped = table["probe"][(table["auroc"] < FLIPPED_BELOW) | (table["auroc_high"] < 0.5)]
    if table["auroc"].nunique() == 1:
        warnings.append("Nothing here tells the probes apart, so their order means nothing.")
    elif len(flipped):
        warnings.append(
            f"Likely flipped, ranking negative rows above positive ones: {', '.join(flipped)}."
        )
    if table["auroc_low"].max() <= 0.5:
        warnings.append("No probe is clearly better than chance.")
    if constant := [names[index] for index in np.flatnonzero(np.ptp(pool.scores, axis=1) == 0)]:
        warnings.append(
            f"These give every row one score, so an AUROC of 0.5: {', '.join(constant)}."
        )
    return warnings


def about_labels(pool: Pool, picked: Integers, positive: Flags, *, is_measured: bool) -> list[str]:
    """The theory's conditions, as far as the labelled rows `picked` can show them."""
    n_positive, measures = int(positive.sum()), dict.fromkeys(("skew", "kurtosis"), np.nan)
    fewest = min(n_positive, len(picked) - n_positive)
    if not fewest:
        return []
    # A few labels from even classes often lean one way.
    leans = binomtest(n_positive, len(picked)).pvalue < 0.05
    share = n_positive / len(picked) if leans else 0.5
    warnings, separation = [], np.nan
    if fewest < MIN_LABELS_PER_CLASS:
        warnings.append(
            f"Separation and tails cannot be checked with under {MIN_LABELS_PER_CLASS} labels of "
            "each class."
        )
    else:
        scores = left_out_scores(pool, picked, positive, share)
        separation = theory.signal_to_noise(scores, positive)
        if len(picked) >= MIN_LABELS_FOR_SHAPE:
            measures["skew"], measures["kurtosis"] = theory.within_class_shape(scores, positive)
    for condition in theory.failed_conditions(
        separation=separation, positive_share=share, **measures
    ):
        effect = "A measured AUROC does not depend on that." if is_measured else EFFECTS[condition]
        warnings.append(f"{condition.cause} among the labelled rows. {effect}")
    return warnings


def about_estimated_share(share: float) -> list[str]:
    if min(share, 1 - share) >= UNEVEN_BELOW:
        return []
    return [
        f"The classes look uneven, with about {share:.0%} of the rows positive, and a few labels "
        "say little of that. If you know the share, state it with --positive-share."
    ]


def about_stated_share(share: float, positive: Flags) -> list[str]:
    """Labels of one class, or as many of each, were most likely picked by class."""
    count, n_labels = int(positive.sum()), len(positive)
    if 2 * count in (0, n_labels, 2 * n_labels) or binomtest(count, n_labels, share).pvalue > 0.01:
        return []
    return [
        f"{count:,} of the {n_labels:,} labels are positive, which is unlikely if {share:g} of all "
        "rows are. Unless you picked them by class, check the share: a wrong one biases the AUROCs."
    ]


def about_calibration(study: SourceStudy, n_rows: int) -> list[str]:
    warnings = []
    if (n_families := len(set(study.families))) < MIN_FAMILIES_FOR_INTERVAL:
        warnings.append(
            f"The study has only {n_families} unrelated domains to calibrate on, so little checks "
            "that the prediction holds for data like yours."
        )
    if n_rows < FEW_ROWS:
        warnings.append(f"{n_rows} rows say little of a domain. Add more; they need no labels.")
    return warnings
