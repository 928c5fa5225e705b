"""Ranking a study's probes on a new domain."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probegeom.data.reading.options import ReadOptions
from probegeom.detection import cautions
from probegeom.detection.new_domain import MIN_ROWS, NewDomain, doubts_among, open_new_domain
from probegeom.detection.overlap import Fresh, find_fresh
from probegeom.detection.sheets import claim_sheet, with_labels, write_sheet
from probegeom.detection.source import SourceStudy, open_for_use
from probegeom.errors import InputError
from probegeom.files import read_arrays
from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.few_labels.calibration import Predicted, measure, with_interval
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS, Pool
from probegeom.geometry.few_labels.posterior import estimate_aurocs, estimate_without_labels
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.scores import linear_scores, standardised
from probegeom.pipeline.adapter.command import Slurm
from probegeom.probing.protocol import MIN_DOMAINS, family_numbers
from probegeom.probing.rehearsal import (
    Rehearsal,
    calibrate_intervals,
    calibrate_lines,
    rehearsals,
    without_labels,
)
from probegeom.stages.probe_files import ALL_DOMAINS, NEW_FAMILY_AUROC, read_origin, read_vectors

# More splits would make every prediction slower, and its calibration hardly better.
MAX_SPLITS = 3
MIN_SHARE = 0.0001
# With this many labels of each class, or this share of the rows labelled, measuring errs about as
# little as predicting, and has the narrower interval.
AMPLE_PER_CLASS, AMPLE_SHARE = 50, 0.9
Regime = Literal["full", "few", "one_class", "none"]


@dataclass(frozen=True, eq=False)
class Prediction:
    """`probes` has a row for each probe, best first: `probe`, `auroc`, and `auroc_low` and
    `auroc_high` for a 90% interval, or NaN where nothing supports them.
    `basis` says in a sentence what they rest on. `label_next`
    has the rows most worth labelling, best first: `row`, as `score` counts it, and any `text` and
    `id`. `warnings` start with those that should change a decision, and `notes` say how the
    input was read."""

    probes: pd.DataFrame
    regime: Regime
    basis: str
    layer: int
    n_rows: int
    n_labels: int
    warnings: list[str]
    label_next: pd.DataFrame
    notes: list[str] = field(default_factory=list)


def predict(
    study: str | PathLike[str],
    target: Any,
    labels: ArrayLike | PathLike[str] | None = None,
    *,
    positive_share: float | None = None,
    label_next: int = 0,
    label_sheet: str | PathLike[str] | None = None,
    domain: str | None = None,
    model: str | PathLike[str] | None = None,
    base: str | PathLike[str] | None = None,
    slurm: Slurm = False,
    **options: object,
) -> Prediction:
    """Predict the AUROC of each probe of a transfer study on a new domain.

    `study` is the study's folder. `target` is a file of text or activations, a list of texts or
    chats, a DataFrame or Dataset of text, an array (n_rows, n_features) at the study's headline
    layer, or arrays by layer. `labels` has 0, 1, or None for each row, and replaces a file's own;
    or it is the path of a filled-in sheet, such as `label_sheet` writes for the `label_next` rows.
    `positive_share` is the share of all rows that has label 1, if you know it.
    For a file, `domain` picks one of several, `model` and `base` are where the folders of the
    study's model and of an adapter's base have moved to, `slurm` extracts on a cluster and may
    list flags for Snakemake, and `options` are the `data.` settings for reading files.
    """
    reading = ReadOptions.checked(options)
    if label_next < 0:
        raise InputError(f"The number of rows to label next must be 0 or more, not {label_next}.")
    if positive_share is not None and not MIN_SHARE <= positive_share <= 1 - MIN_SHARE:
        raise InputError(
            f"The share of positives must be from {MIN_SHARE} to {1 - MIN_SHARE}, not "
            f"{positive_share}. For 5%, give 0.05."
        )
    output = claim_sheet(label_sheet, target, labels) if label_sheet else None
    source = open_for_use(study, model, base, slurm=slurm)
    new = open_new_domain(source, target, domain, reading, slurm=slurm)
    new, sheet = with_labels(new, labels, source.conventions.spellings)
    new.check(source.saved_weights().shape[1], source.layer)
    fresh = find_fresh(source, range(len(source.probes)), new)
    if len(fresh.places) < MIN_ROWS:
        raise InputError(
            f"All but {len(fresh.places)} of the new rows are of groups that trained the study's "
            f"probes, which would flatter any figure. Give {MIN_ROWS} other rows or more."
        )
    found, to_label = _predict(source, fresh, positive_share, label_next)
    if output:
        write_sheet(output, new, to_label, sheet)
    return found


@dataclass(frozen=True)
class _Answer:
    predicted: Predicted
    basis: str
    warnings: Sequence[str] = ()


def _predict(
    study: SourceStudy, fresh: Fresh, share: float | None, n_next: int
) -> tuple[Prediction, list[int]]:
    """With the places of the rows to label next."""
    new, (names, weights) = fresh.domain, _ranked_probes(study, is_halved=fresh.is_halved)
    known, pooled, n_domains = ~np.isnan(new.labels), new.pooled_rows(), len(study.probes)
    pool = Pool.of(
        new.activations[pooled], Probes(weights, np.zeros(len(weights))), new.group_numbers[pooled]
    )
    # The further probes have no vote, as they have none in the calibration.
    pool = replace(pool, gains=pool.gains * (np.arange(len(names)) < n_domains))
    # A label that is repeated on copies of its row counts once.
    picked = np.flatnonzero(known[pooled])
    labelled = np.column_stack([pool.scores.T[picked], new.labels[pooled][picked]])
    picked = picked[np.sort(np.unique(labelled, axis=0, return_index=True)[1])]
    positive = new.labels[pooled][picked] == 1
    n_rows, n_labels, n_classes = len(known), int(known.sum()), len(set(new.labels[known]))

    regime: Regime = "none" if not n_labels else "one_class" if n_classes == 1 else "few"
    if regime == "few" and (known.all() or n_labels >= MAX_POOL_ROWS):
        regime = "full"
    is_small = n_domains < MIN_DOMAINS
    is_ample = (
        min(positive.sum(), (~positive).sum()) >= AMPLE_PER_CLASS or known.mean() >= AMPLE_SHARE
    )
    is_measured = regime == "full" or (regime == "few" and bool(is_small or is_ample))
    is_estimated = bool(n_labels) and not (is_measured or is_small or known.all())
    if is_measured:
        answer = _measured(new, weights)
    elif is_small:
        answer = _Answer(
            Predicted.around(np.full(len(names), np.nan)),
            f"A study of fewer than {MIN_DOMAINS} domains has too little to calibrate a prediction "
            "on. Label rows of both classes, and AUROC is measured on those.",
        )
    elif is_estimated:
        answer = _from_few_labels(study, new, pool, picked, positive, share)
    elif known.all():
        answer = _track_record(study, names)
    else:
        answer = _without_labels(study, names, new.activations[pooled], pool)

    predicted = answer.predicted
    columns = {"auroc": predicted.auroc, "auroc_low": predicted.low, "auroc_high": predicted.high}
    table = pd.DataFrame({"probe": names} | {k: v.ravel() for k, v in columns.items()})
    table = table.sort_values("auroc", ascending=False, kind="stable", ignore_index=True)
    warnings = [*doubts_among(new.notes), *cautions.of_form(study, new)]
    warnings += [*filter(None, [fresh.explanation]), *answer.warnings]
    warnings += cautions.of_probes(table.dropna(subset="auroc"), names, pool)
    if not (is_measured or is_small or known.all()):
        warnings += cautions.of_calibration(study, pool.n_distinct)
    if is_measured or is_estimated:
        warnings += cautions.of_labels(pool, picked, positive, is_measured=is_measured)
    notes = [str(note) for note in new.notes if note not in warnings]
    notes += cautions.of_huge_rows(fresh.whole)
    if share is not None and not is_estimated:
        notes.append("The share of positives is not used, as no labels are filled in here.")
    free = ~known[pooled]
    best = pooled[pool.rows_to_label(n_next, free[None], ~free)[0]]
    texts = {"text": [new.rows[row].text for row in best]} if new.rows else {}
    ids = {"id": [new.ids[row] for row in best]} if any(new.ids) else {}
    numbers = np.array(fresh.whole.numbers)[fresh.places[best]]
    label_next = pd.DataFrame({"row": numbers} | texts | ids)
    about = regime, answer.basis, study.layer, n_rows, n_labels
    return Prediction(table, *about, warnings, label_next, notes), fresh.places[best].tolist()


def _ranked_probes(study: SourceStudy, *, is_halved: bool) -> tuple[list[str], Floats]:
    """The domains' probes, then the one on all domains, if those are several, and the user's."""
    names, further = list(study.probes), []
    for file in study.further[len(study.probes) == 1 :]:
        about = read_origin(file)
        if not (is_halved and about.get("trained_on")):
            further.append(read_vectors(file, [study.layer])[study.layer].weights)
        elif about["domain"] == ALL_DOMAINS:
            further.append(
                study.pooled(range(len(study.probes)), study.layer).on_fit_rows(0).weights
            )
        else:  # The user's own cannot be trained again without these rows.
            continue
        names.append(about["domain"])
    own = study.probed.at_headline().probes.weights[0] if is_halved else study.saved_weights()
    return names, np.vstack([own, *further])


def _measured(new: NewDomain, weights: Floats) -> _Answer:
    known = ~np.isnan(new.labels)
    scores = linear_scores(new.activations[known], weights, np.zeros(len(weights)))
    found = measure(scores, new.labels[known] == 1, new.group_numbers[known])
    return _Answer(found, f"Measured directly on {known.sum():,} labelled rows.")


def _from_few_labels(
    study: SourceStudy,
    new: NewDomain,
    pool: Pool,
    picked: Integers,
    positive: Flags,
    share: float | None,
) -> _Answer:
    everywhere, pooled = new.labels, new.labels[new.pooled_rows()]
    stated = share and _share_among(pooled, share, everywhere)
    estimate = estimate_aurocs(pool, picked[None], positive[None], stated)
    estimated = _share_among(everywhere, estimate.share[0], pooled)
    families, seed = family_numbers(study.families), study.config["seed"]
    targets = _rehearsals(study, pool.n_distinct)
    factor = calibrate_intervals(targets, families, [len(picked)], seed=seed)[len(picked)]
    has_both = len(set(positive)) == 2
    basis = (
        f"Predicted from {len(everywhere):,} rows with {len(picked):,} labels"
        f"{'' if has_both else ' of one class'}, and calibrated on the study's {len(families)} "
        "domains. The share of positives is "
        + (f"estimated at {estimated:.0%}." if share is None else f"stated as {share:g}.")
    )
    warnings = []
    if not estimate.related[0]:
        warnings.append(cautions.UNRELATED_LABELS if has_both else cautions.ONE_CLASS)
    if share is None:
        warnings += cautions.of_estimated_share(estimated)
    else:
        warnings += cautions.of_stated_share(share, positive)
    return _Answer(with_interval(estimate, factor), basis, warnings)


def _share_among(labels: Floats, share: float, others: Floats) -> float:
    """From the `share` of positives among `others`, whose unlabelled rows are like these. A pool
    keeps the labelled rows and samples the rest, so labels picked by class enrich it."""
    if len(labels) == len(others):
        return share
    unlabelled = np.clip((share * len(others) - np.nansum(others)) / np.isnan(others).sum(), 0, 1)
    return float(np.clip(np.nan_to_num(labels, nan=unlabelled).mean(), MIN_SHARE, 1 - MIN_SHARE))


def _without_labels(study: SourceStudy, names: list[str], rows: Floats, pool: Pool) -> _Answer:
    probed, seed = study.probed.at_headline(), study.config["seed"]
    families = family_numbers(study.families)
    general = probed.general_probe(0)
    weights = general.weights(without=np.zeros(len(families), dtype=bool))
    values = estimate_without_labels(pool, weights @ standardised(rows.T))
    targets = _rehearsals(study, pool.n_distinct, unlabelled=[None])
    line = calibrate_lines(targets, families, [without_labels], [0], seed=seed)[without_labels, 0]
    basis = (
        "With no labels, nothing shows that these rows hold the concept at all, so there is a "
        f"ranking and no interval. The AUROCs are those to expect if the rows are like the study's "
        f"{len(families)} domains."
    )
    if ALL_DOMAINS in names:
        basis += " The probe on all domains has its record on families that it lacked."
    aurocs = _with_pooled_record(study, names, line.apply(values).auroc[0])
    return _Answer(Predicted.around(aurocs), basis, [cautions.NO_LABELS])


def _track_record(study: SourceStudy, names: list[str]) -> _Answer:
    targets = _rehearsals(study, MIN_ROWS)
    measured = np.array([target.measured for target in targets])
    elsewhere = np.array([target.sources != target.domain for target in targets])
    means = np.full(len(names), np.nan)
    means[: len(study.probes)] = measured.mean(axis=0, where=elsewhere)
    basis = (
        "All rows have one label, so they say nothing of AUROC and there is no interval. These are "
        "the probes' mean AUROCs on the study's other domains; add rows of the other class."
    )
    return _Answer(Predicted.around(_with_pooled_record(study, names, means)), basis)


def _rehearsals(
    study: SourceStudy, n_rows: int, unlabelled: Sequence[None] = ()
) -> list[Rehearsal]:
    """With no more rows than the new domain has."""
    probed = study.probed.at_headline()
    return rehearsals(
        probed.first_splits(MAX_SPLITS),
        family_numbers(study.families),
        unlabelled=unlabelled,
        max_rows=max(n_rows, MIN_ROWS),
    )


def _with_pooled_record(study: SourceStudy, names: list[str], aurocs: Floats) -> Floats:
    """Without labels, the reference is itself much like a probe on all domains, and would flatter
    that one. So it is given the AUROC that such probes had on families that they lacked."""
    if ALL_DOMAINS not in names:
        return aurocs
    record = read_arrays(study.further[0])[0][NEW_FAMILY_AUROC].mean()
    return np.where(np.equal(names, ALL_DOMAINS), record, aurocs)
