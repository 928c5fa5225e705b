"""The detector, as both the library and the commands use it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from probegeom.activations.borrowed import Borrowed, borrow
from probegeom.activations.settings import ModelSettings
from probegeom.data.reading.options import ReadOptions
from probegeom.detection.calibrating import calibrate, check_controls
from probegeom.detection.detector_file import (
    Aggregate,
    Combining,
    DetectorFile,
    objection_to_detector,
)
from probegeom.detection.detector_model import DetectorModel
from probegeom.detection.evaluation import Evaluation
from probegeom.detection.on_cluster import with_model
from probegeom.detection.scoring import Scored, score_inputs
from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats
from probegeom.intake.inputs import Inputs, Purpose, read_inputs
from probegeom.notes import Note, with_severity
from probegeom.outputs import claim
from probegeom.pipeline.adapter.command import Slurm

if TYPE_CHECKING:
    import pandas as pd

    from probegeom.detection.watching import Watch


USUAL_FPR = 0.05


class ResultWarning(UserWarning):
    """A note that should change a decision."""


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """One probe with all that is needed to apply it, and perhaps a threshold.

    Get one from `fit_detector` or `load_detector`. Wherever it takes rows, they may be an array
    (n_rows, n_features), a list of texts or chats, a DataFrame or a file, and `options` are the
    `data.` settings for reading a file. `notes` are on the rows that last fitted or calibrated it.
    """

    file: DetectorFile
    model: DetectorModel
    notes: Sequence[Note] = ()
    loaded_from: Path | None = None

    @property
    def weights(self) -> Floats:
        """They read raw activations."""
        return self.file.probe.as_arrays()["weights"]

    @property
    def bias(self) -> float:
        """It is added to the product with the weights."""
        return float(self.file.probe.as_arrays()["bias"])

    @property
    def threshold(self) -> float | None:
        """A row is flagged if its score exceeds this. It is None until calibrated."""
        set_at = self.file.about.threshold
        return set_at.value if set_at else None

    @property
    def about(self) -> dict[str, Any]:
        """The metadata of the detector's file, such as `layer`, `label_1` and `expected`."""
        return self.file.about.model_dump()

    @property
    def usual_fpr(self) -> float:
        """The rate that its threshold was set for, or else the default."""
        return self.file.about.threshold.fpr if self.file.about.threshold else USUAL_FPR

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
        scored = self._scored(rows, aggregate, window, options)
        warn_of(scored.notes)
        return scored.scores

    def flag(self, rows: Any, **options: object) -> Flags:
        """Whether each row's score exceeds the threshold, as `probegeom score` flags it. A row
        whose length the controls do not cover is not flagged, and draws a warning."""
        if self.threshold is None:
            raise InputError("The detector has no threshold. Set one with `calibrated`.")
        scored = self._scored(rows, None, None, options)
        warn_of(scored.notes)
        return scored.flagged

    def evaluate(
        self,
        rows: Any,
        *,
        aggregate: Aggregate | None = None,
        window: int | None = None,
        n_shown: int = 0,
        slurm: Slurm = False,
        **options: object,
    ) -> Evaluation:
        """All that `probegeom score` gives: its `table`, in which a row that cannot be scored has
        a `problem`, the `figures`, `metrics` and `roc` of labelled rows, and its `notes`.
        `n_shown` rows go on its `token_page()`, and `slurm` runs the model on a cluster."""
        combining, inputs = self.file.about.combining(aggregate, window), self._read(rows, options)
        if n_shown and not inputs.rows:
            raise InputError("Activations have no tokens to show. Give text, or drop --html.")
        work = partial(
            _score_apart, file=self.file, inputs=inputs, combining=combining, n_shown=n_shown
        )
        found = with_model(work, self.model.reading(inputs), [inputs], slurm)
        return Evaluation(Scored(**found, inputs=inputs))

    def token_scores(self, texts: Any, **options: object) -> "list[pd.DataFrame]":
        """For each row, the `position`, `token` and `score` of every token that a mean takes."""
        inputs = self._read(texts, options)
        if not inputs.rows:
            raise InputError(
                "Activations have no tokens. Give a list of texts or chats, or a file."
            )
        inputs.refuse_problems()
        warn_of(inputs.notes)
        return [one.table() for one in self.model.reading(inputs).text.tokens(inputs.rows)]

    def watch(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        aggregate: Aggregate | None = None,
        window: int | None = None,
    ) -> "Watch":
        """For a `with` block, in which all that your own transformers `model` generates is scored
        from the states that it computes anyway. `aggregate` and `window` are as in `score`, and
        `tokenizer` is by default the one under the model's own name."""
        from probegeom.detection.watching import Watch

        file, about = self.file, self.file.about
        if about.is_imported:
            raise InputError(
                "The detector was trained on imported activations, so it does not say which tokens "
                "to read. Fit one from a study of texts."
            )
        trust = self.model.settings.model_dump(include={"trust_remote_code"})
        borrowed, own = Borrowed(model, tokenizer), DetectorModel(file, trust).settings
        identity = borrowed.identify(own, about.commit)
        file.check_model(identity.name, identity, allow_other=self.model.allow_other_model)
        combining = about.combining(aggregate, window)
        warn_of(file.model_warnings(identity.commit, about.threshold_for(combining)))
        return Watch(file, model, borrowed.find_tokenizer(own), combining, warn_of)

    def calibrated(
        self,
        control: Any,
        fpr: float = USUAL_FPR,
        *,
        aggregate: Aggregate | None = None,
        window: int | None = None,
        strict: bool = True,
        slurm: Slurm = False,
        **options: object,
    ) -> Self:
        """A copy whose threshold flags at most `fpr`, on average, of rows that are like the
        harmless rows `control`. It belongs to one `aggregate`, which is as in `score`. Unless
        `strict`, a row that cannot be scored is left out, as the command does."""
        combining = self.file.about.combining(aggregate, window)
        inputs = self._read(control, options, "controls")
        check_controls(self.file, inputs, fpr)
        work = partial(
            calibrate,
            file=self.file,
            inputs=inputs,
            fpr=float(fpr),
            combining=combining,
            strict=strict,
        )
        file, notes = with_model(work, self.model.reading(inputs), [inputs], slurm)
        warn_of(notes)
        return replace(self, file=file, notes=notes)

    def carried(
        self,
        rows: Any,
        model: str | PathLike[str],
        *,
        controls: Any = None,
        fpr: float | None = None,
        layers: Sequence[int | str] | str | None = None,
        aggregate: Aggregate | None = None,
        window: int | None = None,
        slurm: Slurm = False,
        **options: object,
    ) -> Self:
        """The detector for another `model`, which learns to give `rows` this one's scores. They
        are text like that to be scored, and need no labels.

        `model` is a folder, or a Hub id that may end in @revision. The result reads the best of
        its `layers`. It has a threshold only if harmless `controls` are given, for `fpr` or else
        this one's rate. `options` may also be the new model's settings, such as `base`. In its
        `about`, `carried` says how well the scores were reproduced, and `expected` the AUROC.
        """
        from probegeom.detection.carrying import Target, carry

        if fpr is not None and controls is None:
            raise InputError("A false-positive rate needs harmless rows. Give controls too.")
        given = {key: options.pop(key) for key in ModelSettings.model_fields if key in options}
        target = Target.of(self.model, model, layers, given)
        combining, inputs = self.file.about.combining(aggregate, window), self._read(rows, options)
        harmless = None if controls is None else self._read(controls, options, "controls")
        if not all(one.rows for one in (inputs, harmless) if one):
            raise InputError("The new model must read the rows, so give text and not activations.")
        rate = self.usual_fpr if fpr is None else float(fpr)
        if harmless:
            check_controls(self.file, harmless, rate)
        work = partial(
            carry,
            file=self.file,
            inputs=inputs,
            target=target,
            combining=combining,
            controls=harmless,
            fpr=rate,
        )
        read = [inputs, harmless] if harmless else [inputs]
        file, notes = with_model(work, self.model.reading(inputs), read, slurm, target.settings)
        warn_of(notes)
        return type(self)(file, DetectorModel(file, target.running), notes)

    def save(self, path: str | PathLike[str]) -> None:
        """It replaces only an earlier detector, and a calibrated one only if it is calibrated."""
        is_origin = Path(path).expanduser().resolve() == self.loaded_from
        objection = partial(
            objection_to_detector,
            has_threshold=self.threshold is not None,
            read_as=self.file.probe if is_origin else None,
        )
        claim(path, objection).write(self.file.as_bytes())

    def __repr__(self) -> str:
        about = self.file.about
        return f"Detector({about.model!r}, layer={about.layer}, threshold={self.threshold})"

    def _read(self, rows: Any, options: dict[str, object], purpose: Purpose = "scoring") -> Inputs:
        about, reading = self.file.about, dict(options)
        if "prompt" in reading:
            about = about.with_prompt(reading.pop("prompt"))
        inputs = read_inputs(
            rows,
            about,
            about.layer,
            ReadOptions.checked(reading),
            purpose,
            tokenizer=self.model.tokenizer,
        )
        if "prompt" in options and not inputs.rows:
            raise InputError("A prompt is for text, and these rows are activations. Drop it.")
        return inputs

    def _scored(
        self, rows: Any, aggregate: Aggregate | None, window: int | None, options: dict[str, object]
    ) -> Scored:
        combining, inputs = self.file.about.combining(aggregate, window), self._read(rows, options)
        return score_inputs(self.file, self.model.reading(inputs), inputs, combining, strict=True)


def load_detector(
    path: str | PathLike[str],
    *,
    model: Any = None,
    tokenizer: Any = None,
    allow_other_model: bool = False,
    **settings: object,
) -> Detector:
    """Read a detector's file. Its model loads when it first scores text.

    `model` is a Hub id or a folder, where the detector's own has moved. One with other weights
    is refused without `allow_other_model`; `carried` makes a detector for it. `settings` are the
    other `model.` settings, such as `device`, `base` and `trust_remote_code`.

    `model` may also be a loaded transformers or PEFT model, which runs as it is. Its `tokenizer` is
    by default the one under its own name.
    """
    borrowed = borrow(model, tokenizer, settings)
    named = settings | ({"name": model} if not borrowed and model else {})
    given = {key: str(one) if isinstance(one, PathLike) else one for key, one in named.items()}
    file = DetectorFile.read(place := Path(path).expanduser())
    reader = DetectorModel(file, given, allow_other_model, borrowed)
    return Detector(file, reader, (), place.resolve())


def _score_apart(
    model: DetectorModel, file: DetectorFile, inputs: Inputs, combining: Combining, n_shown: int
) -> dict[str, Any]:
    """The fields of `Scored`, but for the rows, which need not come back from a cluster."""
    scored = score_inputs(file, model, inputs, combining, strict=False, n_shown=n_shown)
    return {one.name: getattr(scored, one.name) for one in fields(scored) if one.name != "inputs"}


def warn_of(notes: Sequence[Note]) -> None:
    for text in with_severity(notes, "warning"):
        warnings.warn(text, ResultWarning, stacklevel=3)
