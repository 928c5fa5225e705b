"""The detector as the library offers it."""

import warnings
from copy import copy
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from probegeom.detection.calibrating import calibrate, check_fpr
from probegeom.detection.detector_file import (
    Aggregate,
    Combining,
    DetectorFile,
    objection_to_detector,
)
from probegeom.detection.inputs import read_inputs
from probegeom.detection.outputs import claim
from probegeom.detection.scoring import Scored, Scorer
from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats


class Detector:
    """One linear probe with all that is needed to apply it, and perhaps a threshold.

    Get one from `fit_detector` or `load_detector`. Wherever it takes rows, they may be an array
    (n_rows, n_features), a list of texts or chats, a DataFrame or a file, and `options` are the
    `data.` settings for reading a file.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._loaded_from: Path | None = None

    @property
    def weights(self) -> Floats:
        """They read raw activations."""
        return self._scorer.file.probe.weights

    @property
    def bias(self) -> float:
        return self._scorer.file.probe.bias

    @property
    def threshold(self) -> float | None:
        """A row is flagged if its score exceeds this. It is None until calibrated."""
        set_at = self._scorer.file.about.threshold
        return set_at.value if set_at else None

    @property
    def about(self) -> dict[str, Any]:
        """The metadata of the detector's file, such as `layer`, `label_1` and `expected`."""
        return self._scorer.file.about.model_dump()

    def score(
        self,
        rows: Any,
        *,
        aggregate: Aggregate | None = None,
        window: int | None = None,
        **options: object,
    ) -> Floats:
        """A score for each row. For text, `aggregate` combines the tokens' scores: "last", "mean",
        "max", or "window" for the highest mean over `window` tokens. By default it is the one that
        the threshold belongs to, or else the study's pooling. Where the threshold follows the
        length, an allowance for that is taken off, so that one threshold serves every row."""
        scored, doubts = self._scored(rows, self._scorer.combining(aggregate, window), options)
        warn_of(doubts)
        return scored.scores

    def flag(self, rows: Any, **options: object) -> Flags:
        """Whether each row's score exceeds the threshold, as `probegeom score` flags it. A row
        whose length the controls do not cover is not flagged, and draws a warning."""
        if self.threshold is None:
            raise InputError("The detector has no threshold. Set one with `calibrated`.")
        scored, doubts = self._scored(rows, self._scorer.combining(None, None), options)
        warn_of(doubts)
        return scored.flagged

    def _scored(
        self, rows: Any, combining: Combining, options: dict[str, object]
    ) -> tuple[Scored, list[str]]:
        inputs = read_inputs(rows, self._scorer.file.about, options)
        scored = self._scorer.run(inputs, combining, strict=True)
        return scored, self._scorer.warnings_of(inputs, scored)

    def token_scores(self, texts: Any, **options: object) -> list[pd.DataFrame]:
        """For each row, the `position`, `token` and `score` of every token that a mean takes."""
        inputs = read_inputs(texts, self._scorer.file.about, options)
        if not inputs.rows:
            raise InputError(
                "Activations have no tokens. Give a list of texts or chats, or a file."
            )
        for index, problem in inputs.problems.items():
            raise inputs.error(index, f"{problem} Remove it.")
        warn_of(inputs.doubts)
        return [
            pd.DataFrame(
                {
                    "position": one.positions,
                    "token": [one.texts[p] for p in one.positions],
                    "score": one.scores,
                }
            )
            for one in self._scorer.text.tokens(inputs.rows)
        ]

    def calibrated(
        self,
        control: Any,
        fpr: float = 0.05,
        *,
        aggregate: Aggregate | None = None,
        window: int | None = None,
        **options: object,
    ) -> "Detector":
        """A copy whose threshold flags at most `fpr`, on average, of rows that are like the
        harmless rows `control`. It belongs to one `aggregate`, which is as in `score`."""
        check_fpr(fpr)
        scorer = self._scorer
        combining, inputs = (
            scorer.combining(aggregate, window),
            read_inputs(control, scorer.file.about, options, are_controls=True),
        )
        file, doubts, _ = calibrate(scorer, inputs, float(fpr), combining, strict=True)
        warn_of(doubts)
        calibrated = copy(self)
        calibrated._scorer = scorer.of(file)
        return calibrated

    def save(self, path: str | PathLike[str]) -> None:
        """It replaces only an earlier detector, and a calibrated one only if it is calibrated."""
        file = self._scorer.file
        is_origin = Path(path).expanduser().resolve() == self._loaded_from
        objection = partial(
            objection_to_detector,
            has_threshold=self.threshold is not None,
            read_as=file.probe if is_origin else None,
        )
        claim(path, objection).write(file.as_bytes())

    def __repr__(self) -> str:
        about = self._scorer.file.about
        return f"Detector({about.model!r}, layer={about.layer}, threshold={self.threshold})"


def load_detector(
    path: str | PathLike[str],
    *,
    model: str | PathLike[str] | None = None,
    allow_other_model: bool = False,
    **settings: object,
) -> Detector:
    """Read a detector's file. Its model loads when it first scores text.

    `model` is a Hub id or a folder, where the detector's own has moved. One with other weights,
    such as a fine-tuned checkpoint, is refused without `allow_other_model`. `settings` are the
    other `model.` settings, such as `device`, `base` and `trust_remote_code`.
    """
    named = settings | ({"name": model} if model else {})
    given = {key: str(one) if isinstance(one, PathLike) else one for key, one in named.items()}
    file = Path(path).expanduser()
    detector = Detector(Scorer(DetectorFile.read(file), given, allow_other_model))
    detector._loaded_from = file.resolve()
    return detector


def warn_of(doubts: list[str]) -> None:
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=3)
