"""How well a detector's scores match the labels that came with the rows."""

from dataclasses import dataclass

import numpy as np

from probegeom.detection.calibrating import TRAINED
from probegeom.detection.detector_file import DetectorFile
from probegeom.detection.inputs import Inputs
from probegeom.detection.scoring import Scored
from probegeom.detection.training_groups import Grouping
from probegeom.geometry.arrays import Flags, Integers
from probegeom.geometry.few_labels.calibration import LEVEL, measure
from probegeom.geometry.probes.thresholds import rate_interval


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    low: float
    high: float
    n_rows: int


def evaluate(
    file: DetectorFile, inputs: Inputs, scored: Scored, grouping: Grouping
) -> tuple[list[Figure], list[str]]:
    """AUROC, recall and false positives, as far as the labels allow, and warnings. Groups that
    trained the probe or set its threshold would flatter these, and do not count. A row to flag
    that got no score or no decision counts as missed, and a harmless one not at all."""
    known, groups, trained = ~np.isnan(inputs.labels), grouping.groups, grouping.trained
    control = np.isin(groups, groups[np.isin(scored.fingerprints, file.control)])
    fresh, positive = known & ~trained, inputs.labels == file.about.flag_label
    negative, is_scored = fresh & ~positive, ~np.isnan(scored.scores)
    doubts = [
        f"{count:,} of the {known.sum():,} labelled rows {what}."
        for rows, what in [
            (known & trained, f"{TRAINED}, and are left out of every figure"),
            (negative & control, "set the threshold, and are left out of the false positives"),
            (fresh & positive & ~scored.is_decided, "were not decided on, and count as missed"),
        ]
        if (count := rows.sum())
    ]
    figures, ranked = [], fresh & (positive | is_scored)
    if len(set(positive[ranked])) == 2:
        scores = np.where(is_scored, scored.scores, -np.inf)
        found = measure(scores[None, ranked], positive[ranked], groups[ranked])
        figures.append(Figure("AUROC", found.auroc[0], found.low[0], found.high[0], ranked.sum()))
    rates = {"Recall": fresh & positive, "False positives": negative & ~control & scored.is_decided}
    for name, rows in rates.items() if scored.threshold is not None else ():
        if rows.any():
            figures.append(_rate(name, scored.flagged[rows], groups[rows]))
    return figures, doubts


def _rate(name: str, flagged: Flags, groups: Integers) -> Figure:
    low, high = rate_interval(flagged, groups, LEVEL)
    return Figure(name, float(flagged.mean()), low, high, len(flagged))
