"""A threshold that follows a row's length, since a longer row has more chances of a high maximum,
and a shorter one a noisier mean.

Controls of unlike lengths are calibrated in bins, as in Mondrian conformal prediction. The
differences between the bins' thresholds are taken off the scores, so that one threshold serves.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.probes.thresholds import conformal_threshold, controls_needed

# The ratio of mean lengths from which a bin is parted. Under a maximum the rate grows about as
# the length, so that within 1.5 the longer half has at most 1.2 times the rate of the whole.
UNLIKE_FOR_MAXIMA, UNLIKE_OTHERWISE = 1.5, 2.0
# The ratios from which a row is unlike the controls.
FAR_LONGER, SHORTER, FAR_SHORTER = 2, 1.5, 4


@dataclass(frozen=True)
class Bin:
    """The lengths of its controls, their number of groups, and how far its threshold lies above
    the detector's. `spread` is from their median score to that threshold, and `tail` the mean
    excess of the scores above the median."""

    shortest: int
    longest: int
    mean_length: float
    groups: int
    allowance: float
    spread: float
    tail: float


@dataclass(frozen=True)
class ByLength:
    """A row's score `is_maximum` over its tokens or windows, or else not. It is a mean over all of
    its tokens up to the length `is_mean_until`, which is None if it is so at any length."""

    bins: list[Bin]
    is_maximum: bool
    is_mean_until: int | None

    @classmethod
    def of(
        cls,
        scores: Floats,
        lengths: Integers,
        groups: Integers,
        fpr: float,
        *,
        is_maximum: bool,
        is_mean_until: int | None,
    ) -> tuple[float, Self]:
        """With the threshold of the bin that has the most groups."""
        unlike = UNLIKE_FOR_MAXIMA if is_maximum else UNLIKE_OTHERWISE
        order = np.argsort(lengths, kind="stable")
        parts = _parted(order, lengths, groups, controls_needed(fpr), unlike)
        counts = [len(np.unique(groups[part])) for part in parts]
        values = [conformal_threshold(scores[part], fpr, groups[part]) for part in parts]
        threshold, bins = values[int(np.argmax(counts))], []
        for part, count, value in zip(parts, counts, values, strict=True):
            own, median = lengths[part], float(np.median(scores[part]))
            tail = 2 * float(np.maximum(scores[part] - median, 0).mean())
            sizes = int(own.min()), int(own.max()), float(own.mean()), count
            bins.append(Bin(*sizes, value - threshold, max(value - median, 0), tail))
        return threshold, cls(bins, is_maximum, is_mean_until)

    def allowances(self, lengths: Integers) -> Floats:
        """What to take off each score. A length between two bins gets the stricter one's, and an
        unknown length, which is 0, the strictest."""
        last, known = self.bins[-1], np.maximum(lengths, 1)
        by_bin = np.array([one.allowance for one in self.bins])
        below = np.searchsorted([one.shortest for one in self.bins], lengths, "right") - 1
        above = np.searchsorted([one.longest for one in self.bins], lengths)
        found = np.maximum(by_bin.take(below, mode="clip"), by_bin.take(above, mode="clip"))
        if self.is_maximum:
            # With k times the chances, an exponential tail lifts every quantile by its scale
            # times ln k. A lighter tail, such as a Gaussian's, lifts them less.
            times = known / last.mean_length
            usual = np.where(lengths > last.longest, UNLIKE_FOR_MAXIMA, FAR_LONGER)
            found += np.where(times > usual, last.tail * np.log(times), 0)
        return np.asarray(np.where(lengths > 0, found, by_bin.max()))

    def is_uncovered(self, lengths: Integers, excess: Floats) -> Flags:
        """Whether the promise says nothing of a row whose score is `excess` above the threshold.
        It covers no maximum over far more tokens than any control had. A mean of a k-th of the
        controls' tokens strays up to √k times as far, and is flagged only beyond that."""
        first, fewer = self.bins[0], self.bins[0].mean_length / np.maximum(lengths, 1)
        is_mean = lengths < (np.inf if self.is_mean_until is None else self.is_mean_until)
        is_short = fewer > np.where(lengths < first.shortest, SHORTER, FAR_SHORTER)
        may_be_noise = (excess > 0) & (excess <= first.spread * (np.sqrt(fewer) - 1))
        is_long = (lengths > FAR_LONGER * self.bins[-1].longest) & self.is_maximum
        return np.asarray(is_long | ((lengths > 0) & is_mean & is_short & may_be_noise))


def _parted(
    order: Integers, lengths: Integers, groups: Integers, needed: int, unlike: float
) -> list[Integers]:
    """The rows in `order` of length, cut where their logarithms differ most (Otsu's rule) for as
    long as both sides have the `needed` groups. No score is read."""
    own, counts = lengths[order], np.arange(1, len(order))
    firsts, lasts = (
        np.sort(np.unique(one, return_index=True)[1])
        for one in (groups[order], groups[order[::-1]])
    )
    is_cut = (np.diff(own) > 0) & (counts > firsts[needed - 1])
    is_cut &= len(own) - counts > lasts[needed - 1]
    if not is_cut.any():
        return [order]
    logarithms = np.log(own) - np.log(own).mean()
    between = np.cumsum(logarithms)[:-1] ** 2 / (counts * counts[::-1])
    cut = counts[np.argmax(np.where(is_cut, between, -1))]
    if own[cut:].mean() < unlike * own[:cut].mean():
        return [order]
    halves = order[:cut], order[cut:]
    return [part for half in halves for part in _parted(half, lengths, groups, needed, unlike)]
