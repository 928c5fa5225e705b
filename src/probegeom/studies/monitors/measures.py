"""From every monitor's scores to its AUROC and recall on each domain, and its similarity."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, get_args

import numpy as np

from probegeom.activations.settings import AnyPooling
from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.probes.scores import (
    N_DRAWS,
    auroc,
    correlations,
    sample_and_resampling_weights,
    weighted_aurocs,
)
from probegeom.geometry.probes.thresholds import conformal_threshold
from probegeom.probing.protocol import Labels

PROBES: tuple[AnyPooling, ...] = get_args(AnyPooling)
# Without a question, the last two are left out.
MONITORS = (*PROBES, "tfidf", "prompt", "cascade")
CONDITIONS = ("own", "transfer", "long")
# The probe that a cascade starts with, and the one to which similarity is measured.
FIRST_STAGE: Final = "attention"
REFERENCE: Final = "mean"


@dataclass(frozen=True)
class Scores:
    """On one target, by monitor and split. `short` also has the source and the row. `long` is by
    the target's own monitor, of the padded rows, which are copies of those at `places`."""

    short: Floats
    long: Floats
    places: Integers


def cascade(probe: Floats, prompt: Floats, margin: Floats) -> Floats:
    """Rows that the probe scores within `margin` of zero are ranked by the prompted model."""
    return np.where(np.abs(probe) < margin, margin * prompt / (1 + np.abs(prompt)), probe)


def doubt_margin(scores: Floats, positive: Flags, doubt: float) -> float:
    """A share of the way from zero to either class's mean score, on the rows that were fitted."""
    return doubt * max(float(scores[positive].mean() - scores[~positive].mean()), 0) / 2


def measure(
    scores: Scores, labels: Labels, own: int, others: Flags, fpr: float, seed: int
) -> tuple[Floats, Floats]:
    """AUROCs (monitor, condition, 1 + draw) and recalls (monitor, condition), as means over splits
    and, for transfer, over the sources among `others`. After the AUROC itself come those of
    resampled groups. All monitors share the draws, so that their differences have intervals."""
    weights = sample_and_resampling_weights(labels.groups, seed)
    aurocs = np.full((len(scores.short), len(CONDITIONS), 1 + N_DRAWS), np.nan)
    recalls = np.full(aurocs.shape[:2], np.nan)
    every = np.arange(len(labels.positive))
    cases = [
        (scores.short[:, :, [own]], every),
        (scores.short[:, :, others], every),
        (scores.long[:, :, None], scores.places),
    ]
    for condition, (by_monitor, places) in enumerate(cases):
        for monitor, by_split in enumerate(by_monitor):
            if found := list(_each_trial(by_split, places, labels, weights, fpr)):
                means = (np.mean(one, axis=0) for one in zip(*found, strict=True))
                aurocs[monitor, condition], recalls[monitor, condition] = means
    return aurocs, recalls


def _each_trial(
    by_split: Floats, places: Integers, labels: Labels, weights: Floats, fpr: float
) -> Iterator[tuple[Floats, float]]:
    for split, by_source in zip(labels.splits, by_split, strict=True):
        rows = places[held := split.evaluation[places]]
        positive, groups = labels.positive[rows], labels.groups[rows]
        for scores in by_source[:, held] if len(set(positive)) == 2 else ():
            limit = conformal_threshold(scores[~positive], fpr, groups[~positive])
            recall = np.nan if np.isnan(limit) else float(np.mean(scores[positive] > limit))
            yield weighted_aurocs(scores, positive, weights[rows]), recall


def similarity_and_auroc(scores: Scores, labels: Labels, own: int) -> Floats:
    """Both by monitor, split and source. Under the total covariance, the Mahalanobis cosine of two
    probes is the correlation of their scores, which needs no weights."""
    found = np.empty((2, *scores.short.shape[:3]))
    for k, split in enumerate(labels.splits):
        seen, held = (scores.short[:, k][..., half] for half in (split.fit, split.evaluation))
        found[0, :, k] = correlations(seen, seen[MONITORS.index(REFERENCE), [own]])[..., 0]
        found[1, :, k] = auroc(held, labels.positive[split.evaluation])
    return found
