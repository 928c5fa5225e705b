"""Ranking a study's probes on a new domain."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probegeom.data.reading.options import ReadOptions
from probegeom.detection import cautions
from probegeom.detection.new_domain import NewDomain, from_array, from_rows, is_rows
from probegeom.detection.source import SourceStudy, open_study
from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.few_labels.calibration import LEVEL, Predicted, measure
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS, Pool
from probegeom.geometry.few_labels.posterior import estimate_aurocs, estimate_without_labels
from probegeom.geometry.probes.scores import linear_scores, standardised
from probegeom.probing.protocol import family_numbers
from probegeom.probing.rehearsal import calibrate, from_few_labels, general_probe, rehearsals
from probegeom.stages.probe_files import PROBES_FILE, read_vectors

MIN_ROWS = 4
MAX_LABELS_OF_ONE_CLASS = 64
# More splits would make every prediction slower, and its calibration hardly better.
MAX_SPLITS = 3
Regime = Literal["full", "few", "one_class", "none"]


@dataclass(frozen=True, eq=False)
class Prediction:
    """`probes` has a row for each probe, best first: `probe`, `auroc`, and `auroc_low` and
    `auroc_high` for a 90% interval. `basis` says in a sentence what they rest on. `label_next`
    has the rows most worth labelling, best first: `row`, counted from 0, and any `text` and
    `id`."""

    probes: pd.DataFrame
    regime: Regime
    basis: str
    layer: int
    n_rows: int
    n_labels: int
    warnings: list[str]
    label_next: pd.DataFrame


def predict(
    study: str | PathLike[str],
    target: Any,
    labels: ArrayLike | None = None,
    *,
    label_next: int = 0,
    domain: str | None = None,
    model: str | PathLike[str] | None = None,
    base: str | PathLike[str] | None = None,
    slurm: bool = False,
    **options: object,
) -> Prediction:
    """Predict the AUROC of each probe of a transfer study on a new domain.

    `study` is the study's folder. `target` is a file of text or activations, a DataFrame or
    Dataset of text, an array (n_rows, n_features) at the study's headline layer, or arrays by
    layer. `labels` has 0, 1, or None for each row, and replaces a file's own. For a file, `domain`
    picks one of several, `model` and `base` are where the folders of the study's model and of an
    adapter's base have moved to, `slurm` extracts on a cluster, and `options` are the `data.`
    settings for reading files.
    """
    reading = ReadOptions.checked(options)
    if label_next < 0:
        raise InputError(f"The number of rows to label next must be 0 or more, not {label_next}.")
    source = open_study(Path(study).expanduser())
    for key, folder in {"name": model, "base": base}.items():
        if folder:
            source.config.get("model", {})[key] = str(Path(folder).expanduser().absolute())
    source.repair(slurm=slurm)
    if is_rows(target):
        new = from_rows(source, target, domain, reading, slurm=slurm)
    else:
        new = from_array(source, target)
    return _predict(source, new.relabelled(labels), label_next)


def _predict(study: SourceStudy, new: NewDomain, n_next: int) -> Prediction:
    weights = _saved_weights(study, new)
    known = ~np.isnan(new.labels)
    pooled = _pooled_rows(new)
    pool = Pool.of(new.activations[pooled], weights)
    picked = np.flatnonzero(known[pooled])
    positive = new.labels[pooled][picked] == 1
    n_rows, n_labels, n_classes = len(known), int(known.sum()), len(set(new.labels[known]))

    regime: Regime = "none" if not n_labels else "one_class" if n_classes == 1 else "few"
    if regime == "few" and (known.all() or n_labels >= MAX_POOL_ROWS):
        regime, predicted = "full", _measured(new, weights)
        basis = f"Measured directly on {n_labels:,} labelled rows."
    elif known.all():
        predicted = _track_record(study)
        basis = (
            f"All {n_rows:,} rows have one label, so they say nothing of AUROC. These are the "
            "probes' mean AUROCs on the study's other domains; add rows of the other class."
        )
    else:
        predicted = _calibrated(study, new.activations[pooled], pool, picked, positive)
        seen = {"none": "no labels", "one_class": f"{len(picked):,} labels of one class"}
        basis = (
            f"Predicted from {n_rows:,} rows with {seen.get(regime, f'{n_labels:,} labels')}, and "
            f"calibrated on the study's {len(study.probes)} domains."
        )

    columns = {"auroc": predicted.auroc, "auroc_low": predicted.low, "auroc_high": predicted.high}
    table = pd.DataFrame({"probe": list(study.probes)} | {k: v.ravel() for k, v in columns.items()})
    table = table.sort_values("auroc", ascending=False, kind="stable", ignore_index=True)
    warnings = [
        *new.notes,
        *cautions.of_probes(table, list(study.probes), pool),
        *cautions.of_form(study, new),
        *cautions.of_overlap(study, new),
        *cautions.of_labels(pool, picked, positive, is_measured=regime == "full"),
        *([] if regime == "full" else cautions.of_calibration(study, n_rows)),
    ]
    free = ~known[pooled]
    best = pooled[pool.rows_to_label(n_next, free[None], ~free)[0]]
    texts = {"text": [new.rows[row].text for row in best]} if new.rows else {}
    ids = {"id": [new.rows[row].id for row in best]} if any(r.id for r in new.rows) else {}
    label_next = pd.DataFrame({"row": best} | texts | ids)
    return Prediction(table, regime, basis, study.layer, n_rows, n_labels, warnings, label_next)


def _saved_weights(study: SourceStudy, new: NewDomain) -> Floats:
    """Of the probes that the study saved, which were trained on all of their domain's rows."""
    files = (probe.file(PROBES_FILE) for probe in study.probes.values())
    weights = np.array([read_vectors(file, [study.layer])[study.layer].weights for file in files])
    n_rows, width = new.activations.shape
    if width != weights.shape[1]:
        raise InputError(
            f"The new domain has {width} features, and the probes {weights.shape[1]}. Give "
            f"activations of the study's model, at layer {study.layer}."
        )
    if n_rows < MIN_ROWS:
        raise InputError(f"The new domain has {n_rows} rows. Give at least {MIN_ROWS}.")
    return weights


def _pooled_rows(new: NewDomain) -> Integers:
    """The rows that the reference sees: the labelled ones first, and then a sample of the rest."""
    shuffled = np.random.default_rng(0).permutation(len(new.labels))
    labelled_first = shuffled[np.argsort(np.isnan(new.labels[shuffled]), kind="stable")]
    known = new.labels[~np.isnan(new.labels)]
    if len(set(known)) == 1 and len(known) < len(new.labels):
        # Only the other rows hold the other class, and must not be crowded out.
        labelled_first = np.delete(labelled_first, np.s_[MAX_LABELS_OF_ONE_CLASS : len(known)])
    return np.sort(labelled_first[:MAX_POOL_ROWS])


def _measured(new: NewDomain, weights: Floats) -> Predicted:
    known = ~np.isnan(new.labels)
    groups = np.unique(new.groups or np.arange(len(known)), return_inverse=True)[1]
    scores = linear_scores(new.activations[known], weights, np.zeros(len(weights)))
    return measure(scores, new.labels[known] == 1, groups[known])


def _calibrated(
    study: SourceStudy, rows: Floats, pool: Pool, picked: Integers, positive: Flags
) -> Predicted:
    """Rehearsed with no more rows than the new domain has, so a small one gets wider intervals."""
    probed, seed = study.probed.at_headline(), study.config["seed"]
    families = family_numbers(study.families)
    if len(picked):
        estimate = estimate_aurocs(pool, picked[None], positive[None])
    else:
        general = general_probe(probed.labels, probed.activations, 0, seed)
        weights = general.weights(without=np.zeros(len(families), dtype=bool))
        estimate = estimate_without_labels(pool, weights @ standardised(rows.T))
    targets = rehearsals(
        probed.labels,
        probed.activations,
        probed.weights[:MAX_SPLITS],
        families,
        seed=seed,
        unlabelled=[] if len(picked) else [None],
        max_rows=pool.n_rows,
    )
    only = bool(positive[0]) if len(set(positive)) == 1 else None
    fitted = calibrate(targets, families, [from_few_labels], [len(picked)], seed=seed, only=only)
    return fitted[from_few_labels, len(picked)].apply(estimate)


def _track_record(study: SourceStudy) -> Predicted:
    """Each probe's mean AUROC elsewhere, within the range that holds LEVEL of all such AUROCs."""
    probed, families = study.probed.at_headline(), family_numbers(study.families)
    targets = rehearsals(
        probed.labels, probed.activations, probed.weights, families, seed=0, max_rows=MIN_ROWS
    )
    measured = np.array([target.measured for target in targets])
    elsewhere = np.array([target.sources != target.domain for target in targets])
    means = measured.mean(axis=0, where=elsewhere)
    low, high = np.quantile(measured[elsewhere], [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Predicted(means, np.minimum(means, low), np.maximum(means, high))
