"""One pass of a detector over its inputs, which keeps a few numbers for each row and no more."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from probegeom.activations.settings import ModelSettings
from probegeom.detection.cautions import of_other_form
from probegeom.detection.detector_file import AGGREGATES, WINDOW_TOKENS, Combining, DetectorFile
from probegeom.detection.fingerprints import Fingerprints, of_activations, of_rows
from probegeom.detection.inputs import Inputs
from probegeom.detection.source import check_folders
from probegeom.detection.training_groups import Grouping
from probegeom.errors import InputError, RowError, suggest
from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.near_copies.positions import project
from probegeom.geometry.probes.lengths import ByLength
from probegeom.geometry.probes.thresholds import FAR_SHARE
from probegeom.pipeline.progress import progress_bar
from probegeom.stages.imports import UNKNOWN

if TYPE_CHECKING:  # It brings in torch, which activations do not need.
    from probegeom.detection.text_scores import Block, TextScorer

# Rows that should be flagged may well lie far from harmless ones. So rows have drifted if half of
# the unflagged ones are far, or nearly all rows are, and chance cannot explain it.
DRIFT_AMONG_UNFLAGGED = 0.5
DRIFT_AMONG_ALL = 0.9
DRIFT_CHANCE = 0.001


@dataclass(frozen=True)
class Scored:
    """A row without a score has NaN, and its reason in `problems`. `sample` has the activations of
    some rows, by number, and `far` marks the rows that lie far from the controls.
    `threshold` is the detector's, if it belongs to these scores. `lengths` counts the tokens that
    a mean of each row takes, and is 0 for activations and for a row without a score.
    `allowances` for those lengths are taken off the probe's scores. `points` are short sketches
    of the activations, if they were asked for."""

    raw_scores: Floats
    fingerprints: Fingerprints
    problems: dict[int, str]
    sample: dict[int, Floats]
    far: Flags
    combining: Combining
    commit: str
    threshold: float | None
    warnings: list[str]
    lengths: NDArray[np.int64]
    by_length: ByLength | None
    points: Floats

    @cached_property
    def allowances(self) -> Floats:
        if self.by_length is None:
            return np.zeros(len(self.lengths))
        return np.where(np.isnan(self.raw_scores), 0, self.by_length.allowances(self.lengths))

    @cached_property
    def scores(self) -> Floats:
        return self.raw_scores - self.allowances

    @cached_property
    def undecided(self) -> dict[int, str]:
        """The rows that are neither flagged nor cleared, with the reasons."""
        if self.by_length is None or self.threshold is None:
            return self.problems
        bins, excess = self.by_length.bins, self.scores - self.threshold
        return self.problems | {
            index: f"has {self.lengths[index]:,} tokens, unlike the controls of "
            f"{bins[0].shortest:,} to {bins[-1].longest:,}. Calibrate on rows of its length."
            for index in np.flatnonzero(self.by_length.is_uncovered(self.lengths, excess)).tolist()
        }

    @cached_property
    def is_decided(self) -> Flags:
        return ~np.isin(np.arange(len(self.lengths)), list(self.undecided))

    @cached_property
    def flagged(self) -> Flags:
        return self.is_decided & (
            self.scores > (np.inf if self.threshold is None else self.threshold)
        )


@dataclass(eq=False)
class Scorer:
    """`model` holds settings that differ from the detector's own."""

    file: DetectorFile
    model: dict[str, object] = field(default_factory=dict)
    allow_other_model: bool = False

    @cached_property
    def text(self) -> "TextScorer":
        settings = self.model_settings
        from probegeom.detection.text_scores import TextScorer

        return TextScorer(
            self.file.probe,
            self.file.about,
            settings,
            allow_other_model=self.allow_other_model,
            piece_tokens=settings.max_tokens if "max_tokens" in self.model else None,
        )

    @property
    def model_settings(self) -> ModelSettings:
        about = self.file.about
        if about.commit == UNKNOWN:
            raise InputError(
                "The detector was trained on imported activations, so it has no model to read text "
                "with. Give it activations too."
            )
        stated = about.model_dump(include={"dtype", "max_tokens"}, exclude_none=True)
        if is_own := self.model.get("name", about.model) == about.model:
            stated |= about.model_dump(
                include={"revision", "base", "base_revision"}, exclude_none=True
            )
        settings = ModelSettings.checked(stated | {"name": about.model} | self.model)
        if is_own:
            check_folders(settings, about.commit, "detector")
        return settings

    def of(self, file: DetectorFile) -> "Scorer":
        """For the same probe with another threshold. It shares the model, if that is loaded."""
        scorer = copy(self)
        scorer.file = file
        return scorer

    def combining(self, aggregate: str | None, window: int | None) -> Combining:
        """As asked for, or else as the threshold was set, or else as the probe was trained."""
        about = self.file.about
        if aggregate not in (None, *AGGREGATES):
            raise InputError(
                f"Unknown aggregate '{aggregate}'. {suggest(str(aggregate), AGGREGATES)}"
            )
        if window is not None and (window < 1 or aggregate not in (None, "window")):
            raise InputError("A window has 1 token or more, and goes with the aggregate 'window'.")
        usual = about.threshold.combining if about.threshold else self._as_trained()
        if window or aggregate == "window":
            return Combining.checked(
                {"aggregate": "window", "window": window or usual.window or WINDOW_TOKENS}
            )
        return Combining.checked({"aggregate": aggregate, "window": None}) if aggregate else usual

    def run(
        self,
        inputs: Inputs,
        combining: Combining,
        *,
        strict: bool,
        n_sampled: int = 0,
        sketch: bool = False,
    ) -> Scored:
        """If `strict`, a row that cannot be scored is an error. `grouping` needs a `sketch`."""
        n_rows, near, problems = len(inputs.labels), self.file.neighbourhood, dict(inputs.problems)
        for index, problem in problems.items() if strict else ():
            raise inputs.error(index, f"{problem} Remove it.")
        scores, far = np.full(n_rows, np.nan), np.zeros(n_rows, dtype=bool)
        lengths = np.zeros(n_rows, dtype=np.int64)
        known = self.file.groups
        points = np.zeros((n_rows if sketch else 0, known.points.shape[1]), dtype=np.float32)
        sample: dict[int, Floats] = {}
        marks = of_rows(inputs.rows) if inputs.rows else np.empty(n_rows, dtype=np.int64)
        wanted = set(np.random.default_rng(0).permutation(n_rows)[:n_sampled].tolist())
        commit = self.text.commit if inputs.rows else self.file.about.commit
        with progress_bar("Scoring", n_rows - len(problems), "row") as progress:
            for numbers, activations, found, n_tokens in self._blocks(
                inputs, combining, None if strict else problems
            ):
                scores[numbers], lengths[numbers] = found, n_tokens
                if not inputs.rows:
                    marks[numbers] = of_activations(activations)
                if sketch:
                    points[numbers] = project(activations, known.scales)
                far[numbers] = near.is_far(activations) if near else False
                sample |= {
                    n: row.copy()
                    for n, row in zip(numbers, activations, strict=True)
                    if n in wanted
                }
                progress.update(len(numbers))
        if len(problems) == n_rows:
            raise inputs.error(min(problems), problems[min(problems)])

        about, set_at = self.file.about, self.file.about.threshold
        usable = [row for index, row in enumerate(inputs.rows) if index not in problems]
        warnings = of_other_form(about.forms, usable) + [
            "This is not the model that trained the detector. Check its AUROC on labelled rows."
        ] * (commit != about.commit)
        applies = set_at and set_at.combining == combining
        threshold, by_length = (
            (set_at.value, set_at.lengths) if set_at and applies else (None, None)
        )
        about_rows = scores, marks, problems, sample, far
        return Scored(
            *about_rows, combining, commit, threshold, warnings, lengths, by_length, points
        )

    def grouping(self, inputs: Inputs, scored: Scored) -> Grouping:
        marks, points = scored.fingerprints, scored.points
        return self.file.groups.locate(
            inputs.rows, inputs.groups, marks, points, search=inputs.search
        )

    def warnings_of(self, inputs: Inputs, scored: Scored) -> list[str]:
        """All that should go with these scores."""
        own = [*scored.warnings, *_of_undecided(inputs, scored), *inputs.doubts]
        return [*self._doubts_of_threshold(scored), *own]

    def _doubts_of_threshold(self, scored: Scored) -> list[str]:
        if (set_at := self.file.about.threshold) is None:
            return []
        if scored.threshold is None:
            return [
                f"The threshold belongs to {set_at.combining}, so scores by {scored.combining} "
                "flag no rows. Calibrate again for those."
            ]
        doubts = _of_drift(scored)
        if scored.commit != set_at.commit:
            doubts.append(
                "The threshold was set on another model, and may not hold. Calibrate on this one."
            )
        if set_at.is_maximum and not set_at.lengths:
            doubts.append(
                "The threshold does not record the lengths of its controls, and longer rows exceed "
                "it more often. Calibrate again."
            )
        return doubts

    def _as_trained(self) -> Combining:
        pooling = self.file.about.pooling
        return Combining(aggregate=None if pooling == "unknown" else pooling, window=None)

    def _blocks(
        self, inputs: Inputs, combining: Combining, problems: dict[int, str] | None
    ) -> "Iterator[Block]":
        if inputs.blocks is None:
            rows = {i: row for i, row in enumerate(inputs.rows) if i not in inputs.problems}
            try:
                yield from self.text.blocks(rows, combining, problems)
            except RowError as error:
                raise inputs.error(error.index, error.problem) from None
            return
        probe, about, first = self.file.probe, self.file.about, 0
        if combining != self._as_trained():
            other = (
                f"set the aggregate to '{about.pooling}'"
                if about.pooling != UNKNOWN
                else "set no aggregate"
            )
            raise InputError(
                f"Scores by {combining} need each token, and activations are pooled already. Give "
                f"text, or {other}."
            )
        for block in inputs.blocks():
            if block.shape[1] != len(probe.weights):
                raise InputError(
                    f"The activations have {block.shape[1]} features, and the detector "
                    f"{len(probe.weights)}. Give those of its model, at layer {about.layer}."
                )
            numbers = list(range(first, first + len(block)))
            yield numbers, block, probe.score(block), np.zeros(len(block), dtype=np.int64)
            first += len(block)


def _of_undecided(inputs: Inputs, scored: Scored) -> list[str]:
    if not scored.undecided:
        return []
    first = min(scored.undecided)
    return [
        f"Rows that are neither flagged nor cleared: {len(scored.undecided):,}. In the table, the "
        f"column 'problem' says why. {inputs.error(first, scored.undecided[first])}"
    ]


def _of_drift(scored: Scored) -> list[str]:
    is_scored = ~np.isnan(scored.scores)
    for name, far, limit in [
        ("these rows", scored.far[is_scored], DRIFT_AMONG_ALL),
        ("the unflagged rows", scored.far[is_scored & ~scored.flagged], DRIFT_AMONG_UNFLAGGED),
    ]:
        if (
            far.sum() > limit * len(far)
            and bdtrc(far.sum() - 1, len(far), FAR_SHARE) < DRIFT_CHANCE
        ):
            return [
                f"{far.mean():.0%} of {name} lie far from those that the threshold was set on, "
                f"where {FAR_SHARE:.0%} would be usual. Its false-positive rate may not hold here: "
                "calibrate on harmless rows like these."
            ]
    return []
