"""Fitting a detector: on a study's domains, or adapted to a new one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from probegeom.data.reading.options import ReadOptions
from probegeom.detection import cautions, expectations
from probegeom.detection.conventions import form_of
from probegeom.detection.detector import Detector, warn_of
from probegeom.detection.detector_file import POOLED_TOKENS, Description, DetectorFile, Expectation
from probegeom.detection.fingerprints import Fingerprints, of_activations, of_rows
from probegeom.detection.new_domain import NewDomain, doubts_among, open_new_domain
from probegeom.detection.overlap import Fresh, find_fresh
from probegeom.detection.scoring import Scorer
from probegeom.detection.sheets import with_labels
from probegeom.detection.source import SourceStudy, open_for_use
from probegeom.detection.training_groups import TrainingGroups
from probegeom.errors import InputError, suggest
from probegeom.files import read_arrays
from probegeom.geometry.arrays import Floats, Integers
from probegeom.geometry.few_labels.adaptation import Sources, adapt
from probegeom.geometry.probes.linear import Probe, Probes
from probegeom.pipeline.adapter.command import Slurm
from probegeom.stages.domains import meaning_of_label_1
from probegeom.stages.imports import UNKNOWN
from probegeom.stages.probe_files import HELD_OUT_AUROC, read_vectors

NO_ROWS: Fingerprints = np.empty(0, dtype=np.int64)


def fit_detector(
    study: str | PathLike[str],
    X: Any = None,
    labels: ArrayLike | PathLike[str] | None = None,
    *,
    domains: str | Sequence[str] | None = None,
    flag_label: Literal[0, 1] = 1,
    domain: str | None = None,
    model: str | PathLike[str] | None = None,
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
    is_plain = X is None and domains is None
    source = open_for_use(study, model, base, slurm=slurm, takes_direction=is_plain)
    members, new = choose_domains(source, domains), None
    if X is not None:
        new = open_new_domain(source, X, domain, ReadOptions.checked(options), slurm=slurm)
        new, _ = with_labels(new, labels, source.conventions.spellings)
    elif labels is not None or domain or options:
        raise InputError("Labels and settings for reading are about new rows. Give those rows too.")
    file, doubts, _ = fit(source, members, new, flag_label)
    warn_of(doubts)
    own = source.config.get("model", {})
    return Detector(Scorer(file, {"trust_remote_code": own.get("trust_remote_code", False)}))


def choose_domains(study: SourceStudy, named: str | Sequence[str] | None) -> list[int]:
    known = list(study.probes)
    names = known if named is None else [named] if isinstance(named, str) else list(named)
    for name in names or [""]:
        if name not in known:
            raise InputError(f"The study has no domain '{name}'. {suggest(name, known)}")
    return sorted(set(map(known.index, names)))


def fit(
    study: SourceStudy, members: list[int], new: NewDomain | None, flag_label: int
) -> tuple[DetectorFile, list[str], list[str]]:
    """The detector, warnings, and notes on the new rows."""
    if flag_label not in (0, 1):
        raise InputError(f"The label to flag is 1 or 0, not {flag_label!r}.")
    names = [list(study.probes)[member] for member in members]
    doubts: list[str] = []
    notes: list[str] = []
    if new is None:
        fitted = _saved(study, study.direction) if study.direction else _on_domains(study, members)
    else:
        new.check(study.saved_weights().shape[1], study.layer)
        fresh = find_fresh(study, members, new)
        fitted, notes = (
            _adapted(study, members, fresh),
            [*fresh.whole.notes, *cautions.of_huge_rows(new)],
        )
        doubts = [
            *doubts_among(new.notes),
            *cautions.of_form(study, new),
            *cautions.of_adapting(new),
        ]
        doubts += filter(None, [fresh.explanation])
    probe = fitted.probe
    if not probe.weights.any():
        raise InputError("The rows' activations are all alike, so no probe can tell them apart.")
    sign = 1 if flag_label else -1
    about = Description(
        **study.conventions.model_dump() | _origin(study) | _prompt(study, names, new),
        training=fitted.training,
        expected=fitted.expected,
        label_1=meaning_of_label_1([study.facts["domains"][member] for member in members]),
        flag_label=1 if flag_label else 0,
        layer=study.layer,
        pooled_tokens=POOLED_TOKENS[study.facts["pooling"]],
        trained_on=names,
        forms=sorted({form_of(row) for row in new.rows})
        if new and new.rows
        else study.forms(names),
    )
    turned = Probe(sign * probe.weights, sign * float(probe.bias))
    rows = np.unique(fitted.labelled), np.unique(fitted.unlabelled), NO_ROWS
    file = DetectorFile(turned, about, *rows, fitted.groups)
    return file, doubts, [note for note in notes if note not in doubts]


@dataclass(frozen=True)
class _Fitted:
    probe: Probe
    training: str
    expected: list[Expectation]
    labelled: Fingerprints
    unlabelled: Fingerprints
    groups: TrainingGroups


def _on_domains(study: SourceStudy, members: list[int]) -> _Fitted:
    pooled = study.pooled(members, study.layer)
    used = {member: pooled.rows_used(member) for member in members}
    n_rows, kind = sum(map(len, used.values())), pooled.settings.kind
    return _Fitted(
        pooled.on_all_rows(),
        f"It is a probe ({kind}) on {n_rows:,} rows of {_named(study, members)}.",
        expectations.of_pooled(study, pooled),
        _fingerprints(study, used),
        NO_ROWS,
        study.training_groups(used),
    )


def _saved(study: SourceStudy, file: Path) -> _Fitted:
    probe = read_vectors(file, [study.layer])[study.layer]
    arrays, about = read_arrays(file)
    if HELD_OUT_AUROC not in arrays:
        raise InputError(f"{file} is not a direction that this study found. Name one that is.")
    every = {member: np.arange(len(rows)) for member, rows in enumerate(study.rows)}
    return _Fitted(
        probe,
        f"It is the direction '{about['domain']}', which stratified INLP found on "
        f"{_named(study, list(every))}.",
        expectations.of_direction(study, arrays),
        _fingerprints(study, every),
        NO_ROWS,
        study.training_groups(every),
    )


def _adapted(study: SourceStudy, members: list[int], fresh: Fresh) -> _Fitted:
    at, new = study.probed.at_headline(), fresh.whole
    if np.ptp(new.labels) == 0:
        raise InputError(
            "All the new rows have one label, so there is nothing to adapt to. Add rows of the "
            "other class, or give harmless rows to `calibrate` instead."
        )
    kept = np.isin(np.arange(len(at.labels)), members)

    def sources_of(weights: Floats) -> Sources:
        return at.sources(0, Probes(weights, np.zeros(len(weights)))).among(kept)

    sources = sources_of(study.saved_weights())
    unseeing = sources_of(at.probes.weights[0]) if fresh.is_halved else sources
    pooled = new.pooled_rows(keep_rare=True)
    known = ~np.isnan(new.labels[pooled])
    n_positive = int(np.nansum(new.labels[pooled]))
    count = f"{n_positive:,} with label 1 and {known.sum() - n_positive:,} with label 0"
    count = count if known.any() else "none of them labelled"
    every = {member: np.arange(len(study.rows[member])) for member in members}
    # A copy of a row is known by its text, or by its numbers where it comes as activations.
    marks = np.array([new.fingerprints[pooled], of_activations(new.activations[pooled])])
    return _Fitted(
        adapt(new.activations[pooled], new.labels[pooled], sources),
        f"It is adapted from {_named(study, members)} to {len(pooled):,} new rows, {count}.",
        [expectations.of_adapted(study, kept, fresh.domain, unseeing)],
        np.concatenate([_fingerprints(study, every), marks[:, known].ravel()]),
        marks[:, ~known].ravel(),
        TrainingGroups.of(
            [*(study.rows[member] for member in members), fresh.rows],
            lambda k: at.activations(members[k]) if k < len(members) else new.activations,
            [*every.values(), pooled[known]],
            [*[study.has_text] * len(members), bool(new.rows)],
        ),
    )


def _fingerprints(study: SourceStudy, used: Mapping[int, Integers]) -> Fingerprints:
    """Of these rows of these domains, both as text and as activations."""
    domains, found = list(study.probed.domains.values()), []
    for member, rows in used.items():
        found.append(of_rows(domains[member].rows[row] for row in rows))
        found.append(of_activations(domains[member].activations(study.layer)[rows]))
    return np.concatenate(found)


def _named(study: SourceStudy, members: list[int]) -> str:
    names = [list(study.probes)[member] for member in members]
    return ", ".join(names) if len(names) <= 4 else f"{len(names)} domains"


def _origin(study: SourceStudy) -> dict[str, Any]:
    origin = {key: study.facts[key] for key in ("model", "commit", "pooling")}
    if origin["commit"] == UNKNOWN:
        return origin
    model = study.located_model()
    kept = {"revision", "base", "base_revision", "dtype", "max_tokens"}
    return origin | {"model": model.name} | model.model_dump(include=kept)


def _prompt(study: SourceStudy, names: list[str], new: NewDomain | None) -> dict[str, Any]:
    """Of several named prompts, the only one that these rows reply to, if there is such."""
    if not isinstance(prompts := study.conventions.prompt, dict):
        return {}
    domains = study.probed.domains
    rows = new.rows if new and new.rows else [row for name in names for row in domains[name].rows]
    asked = {row.messages[0][1] for row in rows} & set(prompts.values())
    return {"prompt": asked.pop()} if len(asked) == 1 else {}
