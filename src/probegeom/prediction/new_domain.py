"""The new domain: its rows, with their activations at the study's headline layer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from probegeom.activations.borrowed import Borrowed
from probegeom.activations.model_record import UNKNOWN, short_commit
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import NEW_ROW_SETTINGS, ModelSettings, state_pooling
from probegeom.data.domain import Domain
from probegeom.data.reading.options import ReadOptions
from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats, Integers, as_array, as_numbers
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS
from probegeom.geometry.outliers import HUGE, ordinary_rows
from probegeom.intake.conventions import form_warnings
from probegeom.intake.fingerprints import Fingerprints, fingerprint_arrays, fingerprint_rows
from probegeom.intake.inputs import Inputs, read_inputs
from probegeom.notes import Note, warning
from probegeom.pipeline.adapter.command import Slurm, make
from probegeom.pipeline.plan import Plan
from probegeom.prediction.source import SourceStudy
from probegeom.stages.domains import add_domain, naming_rows
from probegeom.stages.extract import plan_layers

MIN_ROWS = 4
MAX_LABELS_OF_ONE_CLASS = 64


@dataclass(frozen=True)
class NewDomain(Inputs):
    activations: Floats = field(kw_only=True)

    def among(self, places: Integers) -> Self:
        def picked(by_row: Sequence[Any]) -> list[Any]:
            return [by_row[place] for place in places] if by_row else []

        return replace(
            self,
            activations=self.activations[places],
            labels=self.labels[places],
            numbers=picked(self.numbers),
            groups=picked(self.groups),
            ids=picked(self.ids),
            rows=picked(self.rows),
        )

    @cached_property
    def is_ordinary(self) -> Flags:
        return ordinary_rows(self.activations, self.labels == 1)

    def huge_row_notes(self) -> list[Note]:
        if not len(huge := np.flatnonzero(~self.is_ordinary)):
            return []
        return [
            Note(
                f"Outliers, over {HUGE} times the median distance from the centre, are not fitted "
                f"on: {len(huge):,}, the first of which is row {self.numbers[huge[0]]}."
            )
        ]

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return fingerprint_rows(self.rows) if self.rows else fingerprint_arrays(self.activations)

    @property
    def group_numbers(self) -> Integers:
        return as_numbers(self.groups)

    def pooled_rows(self, *, keep_rare: bool = False) -> Integers:
        """Those that a kernel has room for: the labelled ones first, then a sample of the rest.
        With `keep_rare`, neither class is crowded out of its half of the room. No outlier is
        among them."""
        shuffled = np.random.default_rng(0).permutation(len(self.labels))
        shuffled = shuffled[self.is_ordinary[shuffled]]
        if keep_rare:
            halves = [
                shuffled[self.labels[shuffled] == one][: MAX_POOL_ROWS // 2] for one in (0, 1)
            ]
            shuffled = shuffled[
                np.argsort(~np.isin(shuffled, np.concatenate(halves)), kind="stable")
            ]
        labelled_first = shuffled[np.argsort(np.isnan(self.labels[shuffled]), kind="stable")]
        known = self.labels[~np.isnan(self.labels) & self.is_ordinary]
        if len(set(known)) == 1 and len(known) < len(shuffled):
            # Only the other rows hold the other class, and must not be crowded out.
            labelled_first = np.delete(labelled_first, np.s_[MAX_LABELS_OF_ONE_CLASS : len(known)])
        return np.sort(labelled_first[:MAX_POOL_ROWS])

    def relabelled(self, labels: ArrayLike) -> Self:
        """There is a label for each row, or for each record, skipped ones included."""
        try:
            values = as_array(labels).astype(np.float64)
        except (TypeError, ValueError):
            values = np.full(len(self.labels), np.inf)
        if values.shape == (self.n_records,) and len(set(self.numbers)) == len(self.labels):
            values = values[self.numbers]
        if values.shape != self.labels.shape:
            raise InputError(
                f"Expected {len(self.labels)} labels, one a row, but got shape {values.shape}."
            )
        if not np.isin(values[~np.isnan(values)], (0, 1)).all():
            raise InputError("Labels must be 0 and 1, with None or NaN for a row without one.")
        notes = [note for note in self.notes if note.kind != "unlabelled"]
        return replace(self, labels=values, notes=notes)


def open_new_domain(
    study: SourceStudy, given: Any, name: str | None, options: dict[str, object], *, slurm: Slurm
) -> NewDomain:
    """`name` picks one domain, where the file or the study's prompts make several. `options`
    are for reading, or among NEW_ROW_SETTINGS."""
    if study.facts.reads_tokens:
        raise InputError(
            f"The study has pooling={study.facts.pooling}, and predicting and adapting need one "
            "state for each row. Run it with pooling=mean, or measure its detector on labelled "
            "rows with `probegeom score`."
        )
    own = {key: one for key, one in options.items() if key in NEW_ROW_SETTINGS}
    reading = ReadOptions.checked({key: options[key] for key in options.keys() - own.keys()})
    inputs = read_inputs(
        given, study.conventions, study.layer, reading, "domain", name, tokenizer=study.tokenizer
    )
    own = {"states": inputs.states, "state_layers": None} | own
    inputs.refuse_problems()
    if len(inputs.labels) < MIN_ROWS:
        raise InputError(f"The new domain has {len(inputs.labels)} rows. Give at least {MIN_ROWS}.")
    notes = [*inputs.notes, *form_warnings(study.forms(), inputs.rows)]
    if inputs.blocks:
        activations = np.concatenate(list(inputs.blocks()))
    else:
        notes += _check_borrowed(study, study.borrowed) if study.borrowed and study.has_text else []
        activations = _extract(study, inputs, own, slurm)
    if activations.shape[1] != (width := study.saved_probes.width):
        raise InputError(
            f"The new domain has {activations.shape[1]} features, and the probes {width}. Give "
            f"activations of the study's model, at layer {study.layer}."
        )
    return NewDomain(**vars(replace(inputs, notes=notes)), activations=activations)


def _check_borrowed(study: SourceStudy, borrowed: Borrowed) -> list[Note]:
    """Another model than the study's is refused, and one that cannot tell draws a warning."""
    facts, commit = study.facts, borrowed.identify(study.model, study.facts.commit).commit
    if commit == UNKNOWN:
        return [warning(f"The model does not say whether it is {facts.model}. Make sure.")]
    if commit != facts.commit:
        raise InputError(
            f"The study ran on {facts.model} at {short_commit(facts.commit)}, and {borrowed.name} "
            f"is at {short_commit(commit)}. To try its probes there all the same, give the rows' "
            f"activations at layer {study.layer}, from `extract`."
        )
    return []


def _extract(study: SourceStudy, inputs: Inputs, own: dict[str, object], slurm: Slurm) -> Floats:
    """As the study did, and into its store, so that it is cached. A loaded model's states are
    not stored, since its weights may have changed in memory."""
    if study.facts.pooling == "unknown":
        raise InputError(
            "The study ran on imported activations, so it has no model to read text with. "
            "Give the new domain as activations too."
        )
    if study.borrowed and not own["states"]:
        from probegeom.activations.extractor import Extractor  # It brings in torch.

        extractor = Extractor(study.model, [study.layer], study.borrowed)
        with naming_rows(inputs.name, inputs.rows):
            prompts = [Prompt(*row.content) for row in inputs.rows]
            return extractor.pool(prompts, state_pooling(study.facts.pooling))[study.layer]
    plan = Plan(study.root)
    # Without labels, so that labelling more rows stores nothing new.
    rows = tuple(replace(row, label=None) for row in inputs.rows)
    planned = add_domain(plan, Domain(inputs.name, inputs.name, rows, ""))
    model = ModelSettings.checked(study.unchanged_model(plan).model_dump() | own)
    stored = plan_layers(plan, model, [study.layer], study.facts.pooling, planned, 0)
    if not stored.layers[study.layer].is_whole(thorough=True):
        make(plan, list(stored.labelled().values()), slurm=slurm)
    return stored.activations(study.layer)
