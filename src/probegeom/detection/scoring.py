"""One pass of a detector over its inputs, which keeps a few numbers for each row and no more."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from probegeom.activations.model_record import UNKNOWN
from probegeom.detection.detector_file import Combining, DetectorFile, Threshold
from probegeom.detection.detector_model import DetectorModel, ReadBy
from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.near_copies.positions import project
from probegeom.geometry.probes.thresholds import FAR_SHARE, conformal_threshold
from probegeom.intake.conventions import form_warnings
from probegeom.intake.fingerprints import Fingerprints, fingerprint_arrays, fingerprint_rows
from probegeom.intake.inputs import Inputs
from probegeom.intake.training_groups import Grouping
from probegeom.notes import Note, warning
from probegeom.pipeline.progress import progress_bar

if TYPE_CHECKING:  # It brings in torch, which activations do not need.
    from probegeom.detection.text_scores import ScoredTokens

# Rows that should be flagged may well lie far from harmless ones. So rows have drifted if half of
# the unflagged ones are far, or nearly all rows are, and chance cannot explain it.
DRIFT_AMONG_UNFLAGGED = 0.5
DRIFT_AMONG_ALL = 0.9
DRIFT_CHANCE = 0.001
# Scores have sunk if this share of them lies below nearly all controls.
SUNK_SHARE = 1 / 3


class Block(NamedTuple):
    """Some rows' activations, their scores, and how many tokens a mean of each takes. `tokens`
    give each one's on demand, since spelling them takes time."""

    indices: list[int]
    activations: Floats
    scores: Floats
    lengths: NDArray[np.int64]
    tokens: "Sequence[Callable[[], ScoredTokens]]" = ()


@dataclass(frozen=True)
class Scored:
    """A row without a score has NaN, and its reason in `problems`. `lengths` counts the tokens that
    a mean of each row takes, and is 0 for activations and for a row without a score. `far` marks
    the rows that lie far from the controls. `sample` has the activations of some rows, and `points`
    short sketches of controls or labelled rows. `top_tokens` are those of the highest rows, in
    order."""

    file: DetectorFile
    inputs: Inputs
    combining: Combining
    read_by: ReadBy
    raw_scores: Floats
    problems: dict[int, str]
    lengths: NDArray[np.int64]
    fingerprints: Fingerprints
    far: Flags
    sample: dict[int, Floats]
    points: Floats
    top_tokens: "dict[int, ScoredTokens]"

    @cached_property
    def threshold(self) -> Threshold | None:
        """The detector's, if it belongs to these scores."""
        return self.file.about.threshold_for(self.combining)

    @cached_property
    def allowances(self) -> Floats:
        """What is taken off the probe's scores for the rows' lengths."""
        if not self.threshold:
            return np.zeros(len(self.lengths))
        return np.where(np.isnan(self.raw_scores), 0, self.threshold.allowances(self.lengths))

    @cached_property
    def scores(self) -> Floats:
        return self.raw_scores - self.allowances

    @cached_property
    def undecided(self) -> dict[int, str]:
        """The rows that are neither flagged nor cleared, with the reasons."""
        if not (self.threshold and (by_length := self.threshold.lengths)):
            return self.problems
        bins, uncovered = by_length.bins, self.threshold.is_uncovered(self.scores, self.lengths)
        return self.problems | {
            index: f"has {self.lengths[index]:,} tokens, unlike the controls of "
            f"{bins[0].shortest:,} to {bins[-1].longest:,}. Calibrate on rows of its length."
            for index in np.flatnonzero(uncovered).tolist()
        }

    @cached_property
    def is_decided(self) -> Flags:
        return ~np.isin(np.arange(len(self.lengths)), list(self.undecided))

    @cached_property
    def flagged(self) -> Flags:
        if not self.threshold:
            return np.zeros(len(self.lengths), dtype=bool)
        return self.threshold.flags(self.scores, self.lengths)

    @cached_property
    def grouping(self) -> Grouping:
        """It needs `points`."""
        own = self.inputs
        return self.file.groups.locate(
            own.rows, own.groups, self.fingerprints, self.points, search=own.search
        )

    @cached_property
    def input_notes(self) -> list[Note]:
        """On the rows and the model, whatever the threshold."""
        usable = (row for index, row in enumerate(self.inputs.rows) if index not in self.problems)
        forms = form_warnings(self.file.about.forms, usable)
        return [*forms, *self.read_by.notes, *self.inputs.notes]

    @cached_property
    def notes(self) -> list[Note]:
        other_model = self.file.model_warnings(self.read_by.commit, self.threshold)
        doubts = map(warning, self._doubts_of_flags())
        return list(dict.fromkeys([*doubts, *other_model, *self.input_notes]))

    def _doubts_of_flags(self) -> Iterator[str]:
        if own := self.threshold:
            if own.chat_template != self.read_by.chat_template and self.inputs.rows:
                yield (
                    "The threshold was set under another model.chat_template, and may not hold. "
                    "Calibrate under this one."
                )
            yield from self._sinking(own)
            yield from self._drift()
            if own.is_maximum and not own.lengths:
                yield (
                    "The threshold does not record the lengths of its controls, and longer rows "
                    "exceed it more often. Calibrate again."
                )
        elif other := self.file.about.threshold:
            yield (
                f"The threshold belongs to {other.combining}, so scores by {self.combining} flag "
                "no rows. Calibrate again for those."
            )
        if self.undecided:
            first = min(self.undecided)
            yield (
                f"Rows that are neither flagged nor cleared: {len(self.undecided):,}. In the "
                f"table, the column 'problem' says why. "
                f"{self.inputs.error(first, self.undecided[first])}"
            )

    def _sinking(self, threshold: Threshold) -> Iterator[str]:
        scores = self.scores[~np.isnan(self.scores)]
        low = scores < -conformal_threshold(-self.file.control_scores, FAR_SHARE)
        if _is_common(low, SUNK_SHARE) and self.flagged.sum() <= threshold.fpr * len(scores):
            yield (
                f"{low.mean():.0%} of these rows score below nearly all of the controls, where "
                f"{FAR_SHARE:.0%} would be usual. So the threshold is too high here, and few flags "
                "do not mean that the rows are harmless. Calibrate on harmless rows like these."
            )

    def _drift(self) -> Iterator[str]:
        is_scored = ~np.isnan(self.scores)
        for name, far, limit in [
            ("these rows", self.far[is_scored], DRIFT_AMONG_ALL),
            ("the unflagged rows", self.far[is_scored & ~self.flagged], DRIFT_AMONG_UNFLAGGED),
        ]:
            if _is_common(far, limit):
                yield (
                    f"{far.mean():.0%} of {name} lie far from those that the threshold was set on, "
                    f"where {FAR_SHARE:.0%} would be usual. Its false-positive rate may not hold "
                    "here: calibrate on harmless rows like these."
                )
                return


def _is_common(unusual: Flags, share: float) -> bool:
    """Whether over this `share` of the rows are so, and chance cannot explain it."""
    count, total = unusual.sum(), len(unusual)
    return bool(count > share * total and bdtrc(count - 1, total, FAR_SHARE) < DRIFT_CHANCE)


def score_inputs(
    file: DetectorFile,
    model: DetectorModel,
    inputs: Inputs,
    combining: Combining,
    *,
    strict: bool,
    n_sampled: int = 0,
    n_shown: int = 0,
) -> Scored:
    """If `strict`, a row that cannot be scored is an error. `n_sampled` is for controls,
    and the `n_shown` highest rows keep their tokens."""
    if strict:
        inputs.refuse_problems()
    n_rows, near, problems = len(inputs.labels), file.neighbourhood, dict(inputs.problems)
    scores, far = np.full(n_rows, np.nan), np.zeros(n_rows, dtype=bool)
    lengths = np.zeros(n_rows, dtype=np.int64)
    sample: dict[int, Floats] = {}
    top: list[tuple[float, int, Callable[[], ScoredTokens]]] = []
    threshold = file.about.threshold_for(combining)
    sketch = n_sampled > 0 or inputs.has_labels  # Only then do the rows' groups matter.
    points = np.zeros((n_rows if sketch else 0, file.groups.points.shape[1]), dtype=np.float32)
    wanted = set(np.random.default_rng(0).permutation(n_rows)[:n_sampled].tolist())
    if inputs.blocks:
        read_by = ReadBy(file.about.model, file.about.commit, file.about.chat_template)
        fingerprints = np.empty(n_rows, dtype=np.int64)
        blocks = _array_blocks(file, inputs.blocks(), combining)
    else:
        read_by, fingerprints = model.read_by(inputs.rows), fingerprint_rows(inputs.rows)
        rows = (one for one in enumerate(inputs.rows) if one[0] not in inputs.problems)
        noted = None if strict else problems
        blocks = model.text.blocks(rows, combining, noted, with_tokens=n_shown > 0)
    with inputs.naming_rows(), progress_bar("Scoring", n_rows - len(problems), "row") as progress:
        for indices, activations, found, n_tokens, tokens in blocks:
            scores[indices], lengths[indices] = found, n_tokens
            if n_shown:
                net = found - threshold.allowances(n_tokens) if threshold else found
                top = sorted([*top, *zip(-net, indices, tokens, strict=True)])[:n_shown]
            if inputs.blocks:
                fingerprints[indices] = fingerprint_arrays(activations)
            if sketch:
                points[indices] = project(activations, file.groups.scales)
            if near:
                far[indices] = near.is_far(activations)
            by_index = zip(indices, activations, strict=True)
            sample |= {index: row.copy() for index, row in by_index if index in wanted}
            progress.update(len(indices))
    if len(problems) == n_rows:
        raise inputs.error(min(problems), problems[min(problems)])
    by_row = scores, problems, lengths, fingerprints, far, sample, points
    return Scored(file, inputs, combining, read_by, *by_row, {i: spell() for _, i, spell in top})


def _array_blocks(
    file: DetectorFile, blocks: Iterator[Floats], combining: Combining
) -> Iterator[Block]:
    probe, about, first = file.probe, file.about, 0
    if about.reads_tokens:
        raise InputError("This detector reads each token, and activations are pooled. Give text.")
    if combining != about.as_trained:
        fix = "no aggregate" if about.pooling == UNKNOWN else f"the aggregate to '{about.pooling}'"
        raise InputError(
            f"Scores by {combining} need each token, and activations are pooled already. Give "
            f"text, or set {fix}."
        )
    for block in blocks:
        if block.shape[1] != probe.width:
            raise InputError(
                f"The activations have {block.shape[1]} features, and the detector {probe.width}. "
                f"Give those of its model, at layer {about.layer}."
            )
        indices = list(range(first, first + len(block)))
        yield Block(indices, block, probe.score(block), np.zeros(len(block), dtype=np.int64))
        first += len(block)
