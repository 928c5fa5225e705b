"""Carrying a detector to another model, which learns to give unlabelled rows the same scores."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from probegeom.activations.differences import N_COMPARED, compare_texts
from probegeom.activations.identity import exact_model, split_revision, tokenizer_of
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import (
    RUNNING,
    Layers,
    ModelSettings,
    layers_like,
    resolve_layers,
)
from probegeom.activations.tokenizer import template_text
from probegeom.data.domain import Domain, Row, in_fit_half
from probegeom.data.groups import grouped
from probegeom.detection.calibrating import calibrate
from probegeom.detection.detector_file import (
    POOLED_TOKENS,
    CarriedFrom,
    Combining,
    Description,
    DetectorFile,
    Expectation,
    model_fields,
)
from probegeom.detection.detector_model import DetectorModel
from probegeom.detection.teaching import Taught, teach
from probegeom.detection.text_reading import TextReader
from probegeom.errors import InputError
from probegeom.geometry.probes.carrying import (
    MIN_CORRELATION,
    MIN_GROUPS,
    MIN_ROWS,
    agreement,
    predicted_auroc,
)
from probegeom.geometry.probes.theory import MIN_CLASS_SHARE
from probegeom.intake.conventions import form_warnings
from probegeom.intake.fingerprints import NO_ROWS
from probegeom.intake.inputs import Inputs
from probegeom.intake.training_groups import TrainingGroups
from probegeom.notes import Note, warning
from probegeom.settings import Settings

MAX_ROWS = 5000


class Target(Settings):
    """The new model. `layers` are those to choose among, and `running` the settings of RUNNING
    that the user gave."""

    settings: ModelSettings
    layers: Layers | None
    running: dict[str, Any]

    @classmethod
    def of(cls, old: DetectorModel, model: Any, layers: Any, given: dict[str, Any]) -> Self:
        """It runs as the old one does, unless `given` says otherwise."""
        if not isinstance(model, str | PathLike):
            raise InputError(
                "A detector records which weights it reads, and those of a loaded model may have "
                "changed. Save the model, and give its folder."
            )
        name, revision = split_revision(str(model))
        running = {key: value for key, value in old.given.items() if key in RUNNING}
        place = {"name": name, "revision": revision, "base": None, "base_revision": None}
        given = {key: str(one) if isinstance(one, PathLike) else one for key, one in given.items()}
        settings = old.settings_with(running | place | given)
        if "tokenizer" not in given:
            settings = settings.model_copy(update={"tokenizer": tokenizer_of(old.settings)})
        running = settings.model_dump(include={*running, *given} & {*RUNNING})
        # A cluster's job must not ask the Hub what a name means.
        settings = exact_model(settings)[1]
        if named := settings.chat_template:
            settings = settings.model_copy(update={"chat_template": template_text(named)})
        return cls.checked({"settings": settings, "layers": layers, "running": running})


def carry(
    model: DetectorModel,
    file: DetectorFile,
    inputs: Inputs,
    target: Target,
    combining: Combining,
    controls: Inputs | None,
    fpr: float,
) -> tuple[DetectorFile, list[Note]]:
    """The new detector, which has a threshold for `fpr` if there are `controls`."""
    rows, notes = _choose_rows(inputs, controls)
    old, (identity, exact) = model.text.reader, exact_model(target.settings)
    alike = layers_like([file.about.layer], old.identity.n_layers, identity.n_layers)
    layers = target.layers or [*alike, *resolve_layers("auto", identity.n_layers)]
    new = TextReader(identity, exact, layers, target.running.get("max_tokens"))
    problems = dict(inputs.problems)
    with inputs.naming_rows():
        taught = teach(file, old, new, rows, combining, problems)
    if (correlation := agreement(taught.old, taught.new)) < MIN_CORRELATION:
        raise InputError(
            f"{identity.name} reproduces the old scores with a correlation of {correlation:z.2f}, "
            f"and a detector is trusted from {MIN_CORRELATION:g}. Give more rows than these "
            f"{len(taught.rows):,}, of both classes and like those that the detector is for, or "
            "other layers. If that does not help, train a new probe on labels."
        )
    used, common = np.arange(len(taught.rows)), file.groups.common
    groups = TrainingGroups.of([taught.rows], lambda _: taught.states, [used], [True], [common])
    about = _description(file.about, new, taught, combining, correlation)
    carried = DetectorFile(
        taught.probe, about, file.labelled, file.unlabelled, NO_ROWS, groups.after(file.groups)
    )
    prompts = (Prompt(*row.content) for row in taught.rows[:N_COMPARED])
    if difference := compare_texts(old.tokenizer, new.tokenizer, prompts):
        notes.append(Note(difference.in_words(old.identity.name, identity.name)))
    if exact.tokenizer:
        notes.append(
            Note(f"{identity.name} has no tokeniser, and takes that of {exact.tokenizer}.")
        )
    notes += [*model.read_by(taught.rows).notes, *form_warnings(about.forms, taught.rows)]
    notes += [*inputs.notes, *map(warning, _doubts(about, taught, inputs, problems))]
    if controls:
        loaded = DetectorModel(carried, exact.model_dump(), reader=new)
        carried, further = calibrate(loaded, carried, controls, fpr, combining, strict=False)
        notes += [one.about("Controls") for one in further]
    new.extractor.unload()
    return carried, notes


def _choose_rows(inputs: Inputs, controls: Inputs | None) -> tuple[dict[int, Row], list[Note]]:
    """By their place in the input, under their merged groups, without labels and without copies."""
    own, others = _sample(inputs), _sample(controls) if controls else {}
    both = Domain("", "", (*own.values(), *others.values()), "")
    merged, notes = grouped([both], inputs.search)[0].rows, []
    # A control that carried the probe cannot set its threshold, so each task gets half of those.
    shared = {row.group for row in merged[len(own) :]}
    is_kept = in_fit_half([row.group for row in merged], seed=0, split=0)
    first: dict[object, tuple[int, Row]] = {}
    for index, row, may_carry in zip(own, merged, is_kept, strict=False):
        if may_carry or row.group not in shared:
            first.setdefault(row.content, (index, replace(row, label=None)))
    rows = dict(first.values())
    n_shared = sum(row.group in shared for row in merged[: len(own)])
    halved = f"Rows that are among the controls, or of their groups: {n_shared:,}."
    if n_shared:
        notes.append(
            Note(f"{halved} Each such group either carries the probe or sets the threshold.")
        )
    if len(inputs.rows) - len(inputs.problems) > MAX_ROWS:
        notes.append(Note(f"Of the {len(inputs.rows):,} rows, a sample of {MAX_ROWS:,} is used."))
    n_groups = len({row.group for row in rows.values()})
    if len(rows) < MIN_ROWS or n_groups < MIN_GROUPS:
        raise InputError(
            f"Carrying needs {MIN_ROWS} different rows or more, in {MIN_GROUPS} unrelated groups, "
            f"and there are {len(rows):,} in {n_groups:,}. {f'{halved} ' if n_shared else ''}Give "
            "more, which need no labels; a few hundred do better."
        )
    return rows, notes


def _sample(inputs: Inputs) -> dict[int, Row]:
    usable = np.setdiff1d(np.arange(len(inputs.rows)), list(inputs.problems))
    chosen = np.sort(np.random.default_rng(0).permutation(usable)[:MAX_ROWS])
    return {index: inputs.rows[index] for index in chosen.tolist()}


def _doubts(
    about: Description, taught: Taught, inputs: Inputs, problems: Mapping[int, str]
) -> Iterator[str]:
    high = float(np.mean(taught.old > 0))
    if min(high, 1 - high) < MIN_CLASS_SHARE:
        yield (
            f"The old probe takes {high:.0%} of these rows for label {about.flag_label}. On rows "
            "of one class, carrying does worse and the expected AUROC may be too high. Add rows "
            "that may be of the other class."
        )
    if problems:
        first = inputs.error(min(problems), problems[min(problems)])
        yield f"Rows that could not be read, and are left out: {len(problems):,}. {first}"


def _description(
    old: Description, new: TextReader, taught: Taught, combining: Combining, correlation: float
) -> Description:
    settings, n_rows = new.extractor.settings, len(taught.rows)
    places = {key: getattr(settings, key) for key in ("name", "base")}
    located = {key: _absolute(place) for key, place in places.items() if place}
    pooling, window = str(combining.aggregate), None
    if old.reads_tokens:
        pooling, window = old.pooling, old.window
    elif combining.is_maximum:
        pooling, window = "window", combining.window or 1
    origin = old.model_dump(include={"model", "commit", "layer"})
    changes = model_fields(settings.model_copy(update=located)) | {
        "commit": new.identity.commit,
        "layer": taught.layer,
        "pooling": pooling,
        "window": window,
        "pooled_tokens": POOLED_TOKENS[pooling],
        "threshold": None,
        "training": f"{old.training} It was carried to this model on {n_rows:,} unlabelled rows.",
        "expected": [_expectation(one, taught) for one in old.expected],
        "carried": CarriedFrom(**origin, rows=n_rows, correlation=correlation),
    }
    return Description.model_validate(dict(old) | changes)


def _absolute(name: str) -> str:
    return str(path.absolute()) if (path := Path(name).expanduser()).is_dir() else name


def _expectation(old: Expectation, taught: Taught) -> Expectation:
    if old.auroc is None:
        return old
    ends = old.model_dump(include={"auroc", "low", "high"}, exclude_none=True)
    _, found, confounds = old.basis.partition(" Warning: ")
    return Expectation(
        on=old.on,
        **{key: predicted_auroc(taught.old, taught.new, one) for key, one in ends.items()},
        basis=f"The old detector had {old.auroc:.2f}. This is a cautious estimate from how well "
        f"its scores were reproduced, for rows like those that carried it.{found}{confounds}",
    )
