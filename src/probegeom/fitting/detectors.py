"""Fitting a detector: on a study's domains, or adapted to a new one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from probegeom.data.domain import Row
from probegeom.detection.detector import Detector, warn_of
from probegeom.detection.detector_file import (
    POOLED_TOKENS,
    Description,
    DetectorFile,
    Expectation,
    model_fields,
)
from probegeom.detection.detector_model import DetectorModel
from probegeom.errors import InputError, suggest
from probegeom.files import read_arrays
from probegeom.fitting.expectations import expect_adapted, expect_direction, expect_pooled
from probegeom.geometry.arrays import Floats, Integers
from probegeom.geometry.few_labels.adaptation import adapt
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS
from probegeom.geometry.probes.scorer import Scorer
from probegeom.intake.conventions import form_of
from probegeom.intake.fingerprints import (
    NO_ROWS,
    Fingerprints,
    fingerprint_arrays,
    fingerprint_rows,
)
from probegeom.intake.training_groups import TrainingGroups
from probegeom.notes import Note, warning
from probegeom.pipeline.adapter.command import Slurm
from probegeom.prediction.new_domain import open_new_domain
from probegeom.prediction.opening import open_study
from probegeom.prediction.overlap import Fresh, find_fresh
from probegeom.prediction.sheets import with_labels
from probegeom.prediction.source import SourceStudy
from probegeom.stages.probe_files import HELD_OUT_AUROC, NEW_FAMILY_AUROC, PROBES_FILE


def fit_detector(
    study: str | PathLike[str],
    X: Any = None,
    labels: ArrayLike | PathLike[str] | None = None,
    *,
    domains: str | Sequence[str] | None = None,
    flag_label: Literal[0, 1] = 1,
    domain: str | None = None,
    model: Any = None,
    tokenizer: Any = None,
    base: str | PathLike[str] | None = None,
    slurm: Slurm = False,
    **options: object,
) -> Detector:
    """A detector from a transfer study's `domains`, by default all, at its headline layer.

    With `X`, it is adapted to those rows, which may have few labels or none. `X`, `labels` and the
    other arguments are as `predict` takes its target. The detector gives the higher score to
    `flag_label`. Its `about["expected"]` says what AUROC to expect, and on what that rests.

    `study` may also be the probe file of a direction that an erasure study found.
    """
    if flag_label not in (0, 1):
        raise InputError(f"The label to flag is 1 or 0, not {flag_label!r}.")
    if X is None and (labels is not None or domain or options):
        raise InputError("Labels and settings for reading are about new rows. Give those rows too.")
    is_plain = X is None and domains is None
    source = open_study(
        study, model, base, tokenizer=tokenizer, slurm=slurm, takes_direction=is_plain
    )
    if source.facts.reads_tokens and not flag_label:
        raise InputError(
            "This probe was trained to find a passage of label 1, and cannot find one of label 0. "
            "Run the study again with the labels swapped, as by data.positive_label."
        )
    members = _choose_domains(source, domains)
    if X is not None:
        new = open_new_domain(source, X, domain, options, slurm=slurm)
        new, _ = with_labels(new, labels, source.conventions.spellings)
        fitted = _adapted(source, members, find_fresh(source, members, new))
    elif source.direction:
        fitted = _saved_direction(source, source.direction)
    else:
        fitted = _on_domains(source, members)
    if not fitted.probe.directions.any():
        raise InputError("The rows' activations are all alike, so no probe can tell them apart.")
    file = DetectorFile(
        fitted.probe if flag_label else fitted.probe.flipped(),
        _description(source, members, fitted, flag_label),
        labelled=np.unique(fitted.labelled),
        unlabelled=np.unique(fitted.unlabelled),
        control=NO_ROWS,
        groups=fitted.groups,
    )
    warn_of(fitted.notes)
    trust = source.settings.model.model_dump(include={"trust_remote_code"})
    return Detector(file, DetectorModel(file, trust, borrowed=source.borrowed), fitted.notes)


def _choose_domains(study: SourceStudy, named: str | Sequence[str] | None) -> list[int]:
    """Commas part several names, unless they belong to one."""
    known = study.facts.names
    words = known if named is None else [named] if isinstance(named, str) else named
    names = [name for word in words for name in ([word] if word in known else word.split(","))]
    for name in names or [""]:
        if name not in known:
            raise InputError(f"The study has no domain '{name}'. {suggest(name, known)}")
    return sorted(set(map(known.index, names)))


@dataclass(frozen=True)
class _Fitted:
    """`new_rows` are the texts that it was adapted to, if any."""

    probe: Scorer
    training: str
    expected: list[Expectation]
    labelled: Fingerprints
    groups: TrainingGroups
    unlabelled: Fingerprints = field(default_factory=NO_ROWS.copy)
    new_rows: Sequence[Row] = ()
    notes: Sequence[Note] = ()


def _on_domains(study: SourceStudy, members: list[int]) -> _Fitted:
    pooled = study.pooled(members, study.layer)
    used = {member: pooled.rows_used(member) for member in members}
    n_rows, kind = sum(map(len, used.values())), pooled.settings.kind
    if study.is_grouped and len(members) == len(study.probes) and (file := study.pooled_file):
        probe, elsewhere = study.read_probe(file), read_arrays(file)[0][NEW_FAMILY_AUROC]
    elif study.is_grouped and len(members) == 1:
        own = list(study.probes.values())[members[0]]
        probe, elsewhere = study.read_probe(own.file(PROBES_FILE)), pooled.on_new_families()
    else:
        probe, elsewhere = pooled.on_all_rows(), pooled.on_new_families()
    return _Fitted(
        probe,
        f"It is a probe ({kind}) on {n_rows:,} rows of {_named(study, members)}{_reading(study)}.",
        expect_pooled(study, pooled, elsewhere),
        _fingerprints(study, used),
        study.training_groups(used),
    )


def _reading(study: SourceStudy) -> str:
    if not (tokens := study.domains[0].tokens):
        return ""
    harmless = f" and {len(tokens.harmless.rows):,} harmless ones" if tokens.harmless else ""
    return f"{harmless}, which scores a row by its best window of {tokens.window} tokens"


def _saved_direction(study: SourceStudy, file: Path) -> _Fitted:
    probe, (arrays, about) = study.read_probe(file), read_arrays(file)
    if HELD_OUT_AUROC not in arrays:
        raise InputError(f"{file} is not a direction that this study found. Name one that is.")
    every = {member: np.arange(len(rows)) for member, rows in enumerate(study.rows)}
    return _Fitted(
        probe,
        f"It is the direction '{about['domain']}', which stratified INLP found on "
        f"{_named(study, list(every))}.",
        expect_direction(study, arrays),
        _fingerprints(study, every),
        study.training_groups(every),
    )


def _adapted(study: SourceStudy, members: list[int], fresh: Fresh) -> _Fitted:
    at, new = study.at_headline, fresh.whole
    if np.ptp(new.labels) == 0:
        raise InputError(
            "All the new rows have one label, so there is nothing to adapt to. Add rows of the "
            "other class, or give harmless rows to `calibrate` instead."
        )
    kept = np.isin(np.arange(len(at.labels)), members)
    domains = at.sources(0, study.saved_probes)
    sources = domains.among(kept)
    unseeing = replace(domains, probes=at.probes[0]).among(kept) if fresh.is_halved else sources
    pooled = new.pooled_rows(keep_rare=True)
    known = ~np.isnan(new.labels[pooled])
    n_positive = int(np.nansum(new.labels[pooled]))
    count = f"{n_positive:,} with label 1 and {known.sum() - n_positive:,} with label 0"
    count = count if known.any() else "none of them labelled"
    every = {member: np.arange(len(study.rows[member])) for member in members}
    # A copy of a row is known by its text, or by its numbers where it comes as activations.
    marks = np.array([new.fingerprints[pooled], fingerprint_arrays(new.activations[pooled])])
    return _Fitted(
        adapt(new.activations[pooled], new.labels[pooled], sources),
        f"It is adapted from {_named(study, members)} to {len(pooled):,} new rows, {count}.",
        [expect_adapted(study, kept, fresh.domain, unseeing)],
        np.concatenate([_fingerprints(study, every), marks[:, known].ravel()]),
        TrainingGroups.of(
            [*(study.rows[member] for member in members), fresh.rows],
            lambda k: at.activations(members[k]) if k < len(members) else new.activations,
            [*every.values(), pooled[known]],
            [*[study.has_text] * len(members), bool(new.rows)],
        ),
        unlabelled=marks[:, ~known].ravel(),
        new_rows=new.rows,
        notes=[*fresh.notes, *map(warning, _doubts_of_labels(new.labels))],
    )


def _doubts_of_labels(labels: Floats) -> Iterator[str]:
    if not (n_known := (~np.isnan(labels)).sum()):
        yield (
            "Without labels, this trusts the probes' consensus, which may be flipped on these "
            "rows, as under negation. Label 8 rows or more."
        )
    if n_known > MAX_POOL_ROWS:
        yield (
            f"Adapting uses {MAX_POOL_ROWS:,} of the {n_known:,} labelled rows. To train on all of "
            "them, run a study on the file."
        )


def _fingerprints(study: SourceStudy, used: Mapping[int, Integers]) -> Fingerprints:
    """Of these rows of these domains, both as text and as activations."""
    found = []
    for member, rows in used.items():
        found.append(fingerprint_rows(study.rows[member][row] for row in rows))
        found.append(fingerprint_arrays(study.activations(member)[rows]))
    return np.concatenate(found)


def _named(study: SourceStudy, members: list[int]) -> str:
    names = [study.facts.names[member] for member in members]
    return ", ".join(names) if len(names) <= 4 else f"{len(names)} domains"


def _description(
    study: SourceStudy, members: list[int], fitted: _Fitted, flag_label: int
) -> Description:
    facts, conventions = study.facts, study.conventions
    if isinstance(prompts := conventions.prompt, dict):
        # Of several named prompts, the rows may reply to only one.
        rows = fitted.new_rows or [row for member in members for row in study.rows[member]]
        asked = {row.messages[0][1] for row in rows} & set(prompts.values())
        if len(asked) == 1:
            conventions = conventions.model_copy(update={"prompt": asked.pop()})
    model = model_fields(study.model) if study.has_text else {"model": facts.model}
    return Description(
        **conventions.model_dump() | model,
        commit=facts.commit,
        pooling=facts.pooling,
        training=fitted.training,
        expected=fitted.expected,
        label_1=facts.label_1(members),
        flag_label=1 if flag_label else 0,
        layer=study.layer,
        window=study.settings.window if facts.reads_tokens else None,
        pooled_tokens=POOLED_TOKENS[facts.pooling],
        trained_on=[facts.names[member] for member in members],
        forms=sorted(set(map(form_of, fitted.new_rows))) or study.forms(members),
    )
