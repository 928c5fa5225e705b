"""Fitting a detector: on a study's domains, or adapted to a new one."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from probegeom.data.reading.options import ReadOptions
from probegeom.detection import cautions, expectations
from probegeom.detection.conventions import form_of
from probegeom.detection.detector import Detector, warn_of
from probegeom.detection.detector_file import POOLED_TOKENS, Description, DetectorFile
from probegeom.detection.fingerprints import Fingerprints, of_activations, of_rows
from probegeom.detection.new_domain import NewDomain, open_new_domain
from probegeom.detection.scoring import Scorer
from probegeom.detection.sheets import with_labels
from probegeom.detection.source import SourceStudy, open_for_use
from probegeom.errors import InputError, suggest
from probegeom.files import read_arrays
from probegeom.geometry.arrays import Integers
from probegeom.geometry.probes.linear import Probe
from probegeom.pipeline.adapter.command import Slurm
from probegeom.probing.adapting import SourceDomains, adapt
from probegeom.probing.pooled import PooledDomains
from probegeom.probing.protocol import family_numbers
from probegeom.probing.settings import ProbeChoice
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
    file, doubts = fit(source, members, new, flag_label)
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
) -> tuple[DetectorFile, list[str]]:
    """The detector, and warnings."""
    if flag_label not in (0, 1):
        raise InputError(f"The label to flag is 1 or 0, not {flag_label!r}.")
    names = [list(study.probes)[member] for member in members]
    if new is None:
        found = _saved(study, study.direction) if study.direction else _on_domains(study, members)
        probe, stated, labelled, unlabelled = *found, NO_ROWS
        doubts = []
    else:
        probe, stated, labelled, unlabelled = _adapted(study, members, new)
        doubts = cautions.of_form(study, new) + cautions.of_adapting(study, new)
    if not probe.weights.any():
        raise InputError("The rows' activations are all alike, so no probe can tell them apart.")
    sign = 1 if flag_label else -1
    about = Description(
        **study.conventions.model_dump() | _origin(study) | _prompt(study, names, new) | stated,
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
    return DetectorFile(turned, about, np.unique(labelled), np.unique(unlabelled), NO_ROWS), doubts


def _on_domains(
    study: SourceStudy, members: list[int]
) -> tuple[Probe, dict[str, Any], Fingerprints]:
    at, config = study.probed.at_headline(), study.config
    settings, families = ProbeChoice(probe=config["probe"]).probe, family_numbers(study.families)
    limit, seed = config["study"]["pooled_rows"], config["seed"]
    pooled = PooledDomains(at.labels, at.activations, families, members, settings, limit, seed)
    used = {member: pooled.rows_used(member) for member in members}
    n_rows, kind = sum(map(len, used.values())), settings.kind
    stated = {
        "training": f"It is a probe ({kind}) on {n_rows:,} rows of {_named(study, members)}.",
        "expected": expectations.of_pooled(pooled, list(study.probes)),
    }
    return pooled.on_all_rows(), stated, _fingerprints(study, used)


def _saved(study: SourceStudy, file: Path) -> tuple[Probe, dict[str, Any], Fingerprints]:
    probe = read_vectors(file, [study.layer])[study.layer]
    arrays, about = read_arrays(file)
    if HELD_OUT_AUROC not in arrays:
        raise InputError(f"{file} is not a direction that this study found. Name one that is.")
    every = {k: np.arange(len(one.rows)) for k, one in enumerate(study.probed.domains.values())}
    stated = {
        "training": f"It is the direction '{about['domain']}', which stratified INLP found on "
        f"{_named(study, list(every))}.",
        "expected": expectations.of_direction(study, arrays),
    }
    return probe, stated, _fingerprints(study, every)


def _adapted(
    study: SourceStudy, members: list[int], new: NewDomain
) -> tuple[Probe, dict[str, Any], Fingerprints, Fingerprints]:
    at, weights, seed = study.probed.at_headline(), study.saved_weights(), study.config["seed"]
    new.check(weights.shape[1], study.layer)
    if np.ptp(new.labels) == 0:
        raise InputError(
            "All the new rows have one label, so there is nothing to adapt to. Add rows of the "
            "other class, or give harmless rows to `calibrate` instead."
        )
    kept = np.isin(np.arange(len(weights)), members)
    sources = SourceDomains.of(at.labels, at.activations, weights, 0, seed).among(kept)
    pooled = new.pooled_rows(keep_rare=True)
    known = ~np.isnan(new.labels[pooled])
    n_positive = int(np.nansum(new.labels[pooled]))
    count = f"{n_positive:,} with label 1 and {known.sum() - n_positive:,} with label 0"
    count = count if known.any() else "none of them labelled"
    stated = {
        "training": f"It is adapted from {_named(study, members)} to {len(pooled):,} new rows, "
        f"{count}.",
        "expected": [expectations.of_adapted(study, kept, new, sources)],
    }
    every = {member: np.arange(len(at.labels[member].positive)) for member in members}
    # A copy of a row is known by its text, or by its numbers where it comes as activations.
    marks = np.array([new.fingerprints[pooled], of_activations(new.activations[pooled])])
    labelled = np.concatenate([_fingerprints(study, every), marks[:, known].ravel()])
    probe = adapt(new.activations[pooled], new.labels[pooled], sources)
    return probe, stated, labelled, marks[:, ~known].ravel()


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
