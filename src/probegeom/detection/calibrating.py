"""Setting a detector's threshold on harmless rows."""

from dataclasses import replace

import numpy as np

from probegeom.detection.detector_file import Combining, DetectorFile, Threshold
from probegeom.detection.detector_model import DetectorModel
from probegeom.detection.scoring import score_inputs
from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Integers
from probegeom.geometry.outliers import ordinary_rows
from probegeom.geometry.probes.lengths import ByLength
from probegeom.geometry.probes.thresholds import Neighbourhood, conformal_threshold, controls_needed
from probegeom.intake.fingerprints import fingerprint_rows
from probegeom.intake.inputs import Inputs
from probegeom.notes import Note, warning

MAX_NEIGHBOURHOOD_ROWS = 2000
TRAINED = "are of groups that trained the probe"


def calibrate(
    model: DetectorModel,
    file: DetectorFile,
    inputs: Inputs,
    fpr: float,
    combining: Combining,
    *,
    strict: bool,
) -> tuple[DetectorFile, list[Note]]:
    """The detector with its new threshold."""
    scored = score_inputs(
        file, model, inputs, combining, strict=strict, n_sampled=MAX_NEIGHBOURHOOD_ROWS
    )
    grouping, scores = scored.grouping, scored.raw_scores
    groups = grouping.groups
    unfit = _unfit(file, inputs, grouping.trained) | {"could not be scored": np.isnan(scores)}
    kept, left_out = _usable(unfit, groups, fpr)

    by_length, value = None, conformal_threshold(scores[kept], fpr, groups[kept])
    if inputs.rows:
        value, by_length = ByLength.of(
            scores[kept],
            scored.lengths[kept],
            groups[kept],
            fpr,
            is_maximum=combining.is_maximum,
            is_mean_until=None if combining.aggregate == "mean" else combining.window or 0,
        )
    sample = np.array(
        [row for n, row in scored.sample.items() if kept[n]] or [*scored.sample.values()]
    )
    near = Neighbourhood.of(sample[ordinary_rows(sample)])
    threshold = Threshold(
        **combining.model_dump(),
        value=value,
        fpr=fpr,
        controls=int(kept.sum()),
        commit=scored.read_by.commit,
        chat_template=scored.read_by.chat_template,
        radius=near.radius if np.isfinite(near.radius) else None,
        groups=len(np.unique(groups[kept])),
        lengths=by_length,
    )
    about = file.about.model_copy(update={"threshold": threshold})
    calibrated = replace(
        file,
        about=about,
        control=scored.fingerprints[kept],
        neighbourhood=near,
        control_scores=(scores - threshold.allowances(scored.lengths))[kept],
    )
    notes = [*scored.input_notes, *grouping.notes]
    notes += [warning(f"{one}, and are left out.") for one in left_out]
    if n_seen := np.isin(scored.fingerprints[kept], file.unlabelled).sum():
        seen = f"The probe was adapted to {n_seen:,} of these rows, without their labels."
        notes.append(Note(seen))
    return calibrated, notes


def check_controls(file: DetectorFile, inputs: Inputs, fpr: float) -> None:
    """What can be refused before a model loads."""
    if not 0 < fpr < 1:
        raise InputError(f"The false-positive rate is a share, such as 0.05 for 5%, not {fpr:g}.")
    if inputs.rows:
        marks = fingerprint_rows(inputs.rows)
        _usable(_unfit(file, inputs, np.isin(marks, file.groups.digests)), marks, fpr)


def _unfit(file: DetectorFile, inputs: Inputs, trained: Flags) -> dict[str, Flags]:
    flagged = file.about.flag_label
    labelled = f"have label {flagged}, which the detector is to flag"
    return {labelled: inputs.labels == flagged, TRAINED: trained}


def _usable(unfit: dict[str, Flags], groups: Integers, fpr: float) -> tuple[Flags, list[str]]:
    """The rows that no reason rules out, and the count for each reason."""
    kept, counts = np.ones(len(groups), dtype=bool), []
    for reason, rows in unfit.items():
        if count := (kept & rows).sum():
            counts.append(f"{count:,} of the {len(kept):,} rows {reason}")
        kept &= ~rows
    if (n_groups := len(np.unique(groups[kept]))) < (needed := controls_needed(fpr)):
        if n_groups < kept.sum():
            counts.append(f"the {kept.sum():,} usable rows form only that many groups")
        raise InputError(
            f"A false-positive rate of {fpr:g} needs {needed:,} harmless rows or more, and there "
            f"are {n_groups:,}{''.join(f'; {one}' for one in counts)}. Give more harmless rows "
            "that are unrelated to each other and new to the probe, or a higher rate. Rows that "
            "share a key, a prompt or most of their wording are one group."
        )
    return kept, counts
