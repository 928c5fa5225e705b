"""The detector's file: safetensors, with metadata that says all that is needed to apply it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt
from safetensors import SafetensorError

from probegeom.activations.identity import ModelIdentity
from probegeom.activations.model_record import UNKNOWN, ModelRecord, short_commit
from probegeom.activations.settings import Dtype, ModelSettings, state_pooling
from probegeom.errors import InputError, suggest
from probegeom.files import (
    Arrays,
    as_safetensors,
    check_format,
    read_about,
    read_arrays,
    with_checksum,
)
from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.probes.lengths import ByLength
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.scorer import Scorer
from probegeom.geometry.probes.thresholds import Neighbourhood
from probegeom.geometry.probes.windows import WINDOW_TOKENS
from probegeom.intake.conventions import Conventions
from probegeom.intake.fingerprints import Fingerprints
from probegeom.intake.training_groups import TrainingGroups
from probegeom.migration.detector import upgrade_arrays
from probegeom.notes import Note, warning
from probegeom.settings import Settings
from probegeom.stages.probe_files import DETECTOR_FORMAT as FORMAT

Aggregate = Literal["last", "mean", "max", "window"]
AGGREGATES = get_args(Aggregate)
_KINDS_OF_ROWS = ("labelled", "unlabelled", "control")
SCORE = "activations @ weights + bias, where a higher score means the label in flag_label"
_BEST_WINDOW = "The highest mean of the tokens' scores over any run of `window` tokens"
LAYER_COUNTING = (
    "Layer 0 is the embeddings, and layer k the output of block k, counted from 1, before any "
    "final norm."
)
_OWN_TOKENS = "the text or its span; in a chat, of the last reply, without what ends the turn."
POOLED_TOKENS = {
    "last": f"The last token of {_OWN_TOKENS}",
    "mean": f"The mean over the tokens of {_OWN_TOKENS} Position 0 and special ones are left out.",
    "window": f"{_BEST_WINDOW}, among those that the pooling 'mean' takes.",
    "attention": f"{_BEST_WINDOW}, weighted by exp(state @ query), among those that 'mean' takes.",
    "unknown": "The activations were made elsewhere.",
}


class Expectation(Settings):
    """The AUROC to expect `on` some rows, or None if nothing supports one, and why."""

    on: str
    auroc: float | None = None
    low: float | None = None
    high: float | None = None
    basis: str


class CarriedFrom(Settings):
    """The detector before, and how well its scores were reproduced on so many `rows`."""

    model: str
    commit: str
    layer: NonNegativeInt
    rows: PositiveInt
    correlation: float


class Combining(Settings):
    """How tokens' scores become a row's. None is for activations, which were pooled elsewhere."""

    aggregate: Aggregate | None
    window: PositiveInt | None

    @property
    def is_maximum(self) -> bool:
        return self.aggregate in ("max", "window")

    def __str__(self) -> str:
        return f"a window of {self.window} tokens" if self.window else f"'{self.aggregate}'"


class Threshold(Combining):
    """The model of that `commit` read the controls, under any named `chat_template`. `radius` is
    `Neighbourhood`'s. `lengths` is None for activations, and wherever the controls' lengths
    are not known."""

    value: float
    fpr: Annotated[float, Field(gt=0, lt=1)]
    controls: PositiveInt
    commit: str
    chat_template: str | None = None
    radius: float | None
    groups: PositiveInt | None = None
    lengths: ByLength | None = None

    @property
    def combining(self) -> Combining:
        return Combining(aggregate=self.aggregate, window=self.window)

    @property
    def lowest(self) -> float:
        """No row is flagged whose score, before its allowance, is at most this."""
        return self.value + (min(one.allowance for one in self.lengths.bins) if self.lengths else 0)

    def allowances(self, lengths: Integers) -> Floats:
        """What is taken off the probe's scores of rows with so many pooled tokens."""
        return self.lengths.allowances(lengths) if self.lengths else np.zeros(len(lengths))

    def is_uncovered(self, scores: Floats, lengths: Integers) -> Flags:
        """Such a row is neither flagged nor cleared."""
        if not self.lengths:
            return np.zeros(len(lengths), dtype=bool)
        return self.lengths.is_uncovered(lengths, scores - self.value)

    def flags(self, scores: Floats, lengths: Integers) -> Flags:
        return (scores > self.value) & ~self.is_uncovered(scores, lengths)


class Description(Conventions, ModelRecord):
    """docs/reference/files.md explains each field."""

    format: int = FORMAT
    kind: Literal["detector"] = "detector"
    score: str = SCORE
    label_1: str
    flag_label: Literal[0, 1]
    revision: str | None = None
    base: str | None = None
    base_revision: str | None = None
    tokenizer: str | None = None
    chat_template: str | None = None
    dtype: Dtype = "auto"
    max_tokens: PositiveInt | None = None
    layer: NonNegativeInt
    layer_counting: str = LAYER_COUNTING
    pooled_tokens: str
    window: PositiveInt | None = None
    training: str
    trained_on: list[str]
    forms: list[str]
    expected: list[Expectation]
    carried: CarriedFrom | None = None
    threshold: Threshold | None = None

    @property
    def as_trained(self) -> Combining:
        if self.reads_tokens:
            return Combining(aggregate="window", window=self.window)
        aggregate = None if self.pooling == UNKNOWN else state_pooling(self.pooling)
        return Combining(aggregate=aggregate, window=None)

    def threshold_for(self, combining: Combining) -> Threshold | None:
        return self.threshold if self.threshold and self.threshold.combining == combining else None

    def combining(self, aggregate: str | None, window: int | None) -> Combining:
        """As asked for, or else as the threshold was set, or else as the probe was trained."""
        if aggregate not in (None, *AGGREGATES):
            raise InputError(
                f"Unknown aggregate '{aggregate}'. {suggest(str(aggregate), AGGREGATES)}"
            )
        if window is not None and (window < 1 or aggregate not in (None, "window")):
            raise InputError("A window has 1 token or more, and goes with the aggregate 'window'.")
        usual = self.threshold.combining if self.threshold else self.as_trained
        if window or aggregate == "window":
            aggregate, window = "window", window or usual.window or self.window or WINDOW_TOKENS
        return Combining.checked({"aggregate": aggregate, "window": window}) if aggregate else usual


def model_fields(settings: ModelSettings) -> dict[str, Any]:
    """What a description keeps of them."""
    return {"model": settings.name} | settings.model_dump(include=set(Description.model_fields))


@dataclass(frozen=True, eq=False)
class DetectorFile:
    """The fingerprints are of the `labelled` rows that trained the probe, of those that it saw
    `unlabelled`, and of the `control` rows, which lie in `neighbourhood` and have
    `control_scores`, less their allowances. `groups` are those of the labelled rows."""

    probe: Scorer
    about: Description
    labelled: Fingerprints
    unlabelled: Fingerprints
    control: Fingerprints
    groups: TrainingGroups
    neighbourhood: Neighbourhood | None = None
    control_scores: Floats = field(default_factory=lambda: np.empty(0))

    def check_model(self, name: str, identity: ModelIdentity, *, allow_other: bool) -> None:
        about, width = self.about, self.probe.width
        if identity.commit not in (about.commit, UNKNOWN) and not allow_other:
            raise InputError(
                f"The detector was trained on {about.model} at {short_commit(about.commit)}, and "
                f"{name} is at {short_commit(identity.commit)}. `probegeom carry` makes a detector "
                "for that model. To try this one as it is, add --allow-other-model, or "
                "allow_other_model=True."
            )
        if identity.width not in (0, width) or identity.n_layers < about.layer:
            raise InputError(
                f"The detector reads {width} features at layer {about.layer}, and {name} has "
                f"{identity.width} in {identity.n_layers} layers. Use a model of the same size, or "
                "make a detector for this one with `probegeom carry`."
            )

    def model_warnings(self, commit: str, threshold: Threshold | None) -> list[Note]:
        """On reading rows with the model of this `commit`."""
        if commit == UNKNOWN != self.about.commit:
            return [warning(f"The model does not say whether it is {self.about.model}. Make sure.")]
        texts = []
        if threshold and commit != threshold.commit:
            texts.append(
                "The threshold was set on another model, and may not hold. Calibrate on this one."
            )
        if commit != self.about.commit:
            texts.append(
                "This is not the model that trained the detector. Check its AUROC on labelled rows."
            )
        return list(map(warning, texts))

    def as_bytes(self) -> bytes:
        arrays: Arrays = self.probe.as_arrays()
        arrays |= {f"{kind}_rows": getattr(self, kind) for kind in _KINDS_OF_ROWS}
        if near := self.neighbourhood:
            arrays |= {"control_mean": near.mean, "control_variance": near.variance}
            arrays["control_scores"] = self.control_scores
        arrays |= self.groups.as_arrays()
        about = self.about.model_dump() | {"format": FORMAT}
        return as_safetensors(arrays, with_checksum(arrays, about))

    @classmethod
    def read(cls, path: Path) -> "DetectorFile":
        fix = "`probegeom fit STUDY --out FILE` writes one."
        if not path.is_file():
            raise InputError(f"There is no detector file at {path}. {fix}")
        try:
            if (stated := read_about(path)).get("kind") != "detector":
                what = "holds a study's probes, and is" if "probe" in stated else "is"
                raise InputError(f"{path} {what} no detector. {fix}")
            check_format(path, stated["format"], FORMAT)
            arrays, about = read_arrays(path)
            return cls._from_arrays(upgrade_arrays(arrays), Description.model_validate(about))
        except InputError:
            raise
        except (SafetensorError, ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{path} is no detector, or is damaged. {fix}") from None

    @classmethod
    def _from_arrays(cls, arrays: Arrays, about: Description) -> "DetectorFile":
        bias, near = float(arrays["bias"].item()), None
        probe = Probe(arrays["weights"], bias, arrays.get("query"))
        if probe.directions.ndim != 2 or not np.isfinite([*probe.directions.flat, bias]).all():
            raise ValueError
        if about.threshold:
            mean, variance = np.reshape(
                [arrays["control_mean"], arrays["control_variance"]], (2, probe.width)
            )
            radius = about.threshold.radius
            near = Neighbourhood(mean, variance, np.inf if radius is None else radius)
        labelled, unlabelled, control = (arrays[f"{kind}_rows"] for kind in _KINDS_OF_ROWS)
        groups = TrainingGroups.from_arrays(arrays)
        scores = arrays.get("control_scores", np.empty(0))
        return cls(probe, about, labelled, unlabelled, control, groups, near, scores)


def objection_to_detector(
    path: Path, *, has_threshold: bool, read_as: Scorer | None = None
) -> str | None:
    """A detector replaces an earlier one, but never leaves the file without its threshold.
    `read_as` is the probe that the file held, if the new detector was read from it."""
    try:
        earlier = DetectorFile.read(path)
    except InputError:
        return "exists and is no detector that can be read. Name another file, or delete it first."
    if earlier.about.threshold and not has_threshold:
        return (
            "is a calibrated detector, whose threshold would be lost. Name another file, or delete "
            "it first."
        )
    if read_as and not np.array_equal(earlier.probe.directions, read_as.directions):
        return (
            "has had another probe since this one was loaded. Load it again, or name another file."
        )
    return None
