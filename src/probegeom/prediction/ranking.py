"""Ranking a study's probes on a new domain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probegeom.errors import InputError
from probegeom.files import read_arrays
from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.few_labels.calibration import Predicted, measure, with_interval
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS, Pool
from probegeom.geometry.few_labels.posterior import estimate_aurocs, estimate_without_labels
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.scores import standardised
from probegeom.notes import Note, with_severity
from probegeom.pipeline.adapter.command import Slurm
from probegeom.prediction import cautions
from probegeom.prediction.new_domain import MIN_ROWS, NewDomain, open_new_domain
from probegeom.prediction.opening import open_study
from probegeom.prediction.overlap import Fresh, find_fresh
from probegeom.prediction.sheets import claim_sheet, with_labels, write_sheet
from probegeom.prediction.source import SourceStudy
from probegeom.probing.protocol import MIN_DOMAINS
from probegeom.probing.rehearsal import (
    Rehearsal,
    calibrate_intervals,
    calibrate_lines,
    rehearsals,
    without_labels,
)
from probegeom.stages.probe_files import ALL_DOMAINS, NEW_FAMILY_AUROC, read_origin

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
    input was read. `label_1` is what that label means in the study."""

    probes: pd.DataFrame
    regime: Regime
    basis: str
    layer: int
    n_rows: int
    n_labels: int
    warnings: list[str]
    label_next: pd.DataFrame
    notes: list[str]
    label_1: str


def predict(
    study: str | PathLike[str],
    target: Any,
    labels: ArrayLike | PathLike[str] | None = None,
    *,
    positive_share: float | None = None,
    label_next: int = 0,
    label_sheet: str | PathLike[str] | None = None,
    domain: str | None = None,
    model: Any = None,
    tokenizer: Any = None,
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
    list flags for Snakemake, and `options` are the `data.` settings for reading files, and the
    `model.` settings `device`, `batch_tokens`, `states` and `state_layers`.
    `model` may also be the study's model as you have loaded it, with `tokenizer` as in `extract`.
    """
    if label_next < 0:
        raise InputError(f"The number of rows to label next must be 0 or more, not {label_next}.")
    if positive_share is not None and not MIN_SHARE <= positive_share <= 1 - MIN_SHARE:
        raise InputError(
            f"The share of positives must be from {MIN_SHARE} to {1 - MIN_SHARE}, not "
            f"{positive_share}. For 5%, give 0.05."
        )
    output = claim_sheet(label_sheet, target, labels) if label_sheet else None
    source = open_study(study, model, base, tokenizer=tokenizer, slurm=slurm)
    new = open_new_domain(source, target, domain, options, slurm=slurm)
    new, sheet = with_labels(new, labels, source.conventions.spellings)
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
    """`warnings` come before those on the ranking, and the lesser `caveats` after."""

    predicted: Predicted
    basis: str
    warnings: Sequence[str] = ()
    caveats: Sequence[str] = ()


@dataclass(frozen=True)
class _Evidence:
    """What the new rows say of the probes with these `names`. The `pool` is of the rows `pooled`,
    among which those `picked` have the labels `positive`."""

    new: NewDomain
    names: list[str]
    probes: Probes
    pooled: Integers
    pool: Pool
    picked: Integers
    positive: Flags

    @classmethod
    def gather(cls, study: SourceStudy, fresh: Fresh) -> Self:
        new, (names, probes) = fresh.domain, _ranked_probes(study, is_halved=fresh.is_halved)
        pooled = new.pooled_rows()
        pool = Pool.of(new.activations[pooled], probes, new.group_numbers[pooled])
        # The further probes have no vote, as they have none in the calibration.
        has_vote = np.arange(len(names)) < len(study.probes)
        pool, labels = replace(pool, gains=np.where(has_vote, pool.gains, 0)), new.labels[pooled]
        # A label that is repeated on copies of its row counts once.
        picked = np.flatnonzero(~np.isnan(labels))
        labelled = np.column_stack([pool.scores.T[picked], labels[picked]])
        picked = picked[np.sort(np.unique(labelled, axis=0, return_index=True)[1])]
        return cls(new, names, probes, pooled, pool, picked, labels[picked] == 1)

    @cached_property
    def known(self) -> Flags:
        return ~np.isnan(self.new.labels)

    @cached_property
    def regime(self) -> Regime:
        if not self.known.any():
            return "none"
        if len(set(self.new.labels[self.known])) == 1:
            return "one_class"
        return "full" if self.known.all() or self.known.sum() >= MAX_POOL_ROWS else "few"

    @property
    def is_ample(self) -> bool:
        fewest = min(self.positive.sum(), (~self.positive).sum())
        return bool(fewest >= AMPLE_PER_CLASS or self.known.mean() >= AMPLE_SHARE)


def _predict(
    study: SourceStudy, fresh: Fresh, share: float | None, n_next: int
) -> tuple[Prediction, list[int]]:
    """With the places of the rows to label next."""
    seen, notes = _Evidence.gather(study, fresh), fresh.notes
    is_small, is_estimated = len(study.probes) < MIN_DOMAINS, False
    if seen.regime == "full" or (seen.regime == "few" and (is_small or seen.is_ample)):
        answer = _measured(seen)
    elif is_small:
        answer = _Answer(
            Predicted.around(np.full(len(seen.names), np.nan)),
            f"A study of fewer than {MIN_DOMAINS} domains has too little to calibrate a prediction "
            "on. Label rows of both classes, and AUROC is measured on those.",
        )
    elif seen.known.all():
        answer = _track_record(study, seen.names)
    elif seen.regime == "none":
        answer = _without_labels(study, seen)
    else:
        answer, is_estimated = _from_few_labels(study, seen, share), True
    if share is not None and not is_estimated:
        notes.append(Note("The share of positives is not used, as no labels are filled in here."))

    predicted = answer.predicted
    columns = {"auroc": predicted.auroc, "auroc_low": predicted.low, "auroc_high": predicted.high}
    table = pd.DataFrame({"probe": seen.names} | {k: v.ravel() for k, v in columns.items()})
    table = table.sort_values("auroc", ascending=False, kind="stable", ignore_index=True)
    ranking = cautions.about_ranking(table.dropna(subset="auroc"), seen.names, seen.pool)
    free = ~seen.known[seen.pooled]
    best = seen.pooled[seen.pool.rows_to_label(n_next, free[None], ~free)[0]]
    prediction = Prediction(
        probes=table,
        regime=seen.regime,
        basis=answer.basis,
        layer=study.layer,
        n_rows=len(seen.known),
        n_labels=int(seen.known.sum()),
        warnings=[*with_severity(notes, "warning"), *answer.warnings, *ranking, *answer.caveats],
        label_next=_listed(seen.new, best),
        notes=with_severity(notes, "note"),
        label_1=study.facts.label_1(),
    )
    return prediction, fresh.places[best].tolist()


def _listed(new: NewDomain, rows: Integers) -> pd.DataFrame:
    table = pd.DataFrame({"row": np.array(new.numbers)[rows]})
    if new.rows:
        table["text"] = [new.rows[row].text for row in rows]
    if any(new.ids):
        table["id"] = [new.ids[row] for row in rows]
    return table


def _ranked_probes(study: SourceStudy, *, is_halved: bool) -> tuple[list[str], Probes]:
    """The domains' probes, then the one on all domains, if those are several, and the user's."""
    names, further = study.facts.names, []
    for file in study.further:
        about = read_origin(file)
        if about["domain"] == ALL_DOMAINS and len(study.probes) == 1:
            continue
        if not (is_halved and about.get("trained_on")):
            further.append(study.read_probe(file))
        elif about["domain"] == ALL_DOMAINS:
            further.append(study.pooled(range(len(study.probes)), study.layer).on_fit_rows(0))
        else:  # The user's own cannot be trained again without these rows.
            continue
        names.append(about["domain"])
    own = study.at_headline.probes[0] if is_halved else study.saved_probes
    return names, Probes.stack([*own, *further])


def _measured(seen: _Evidence) -> _Answer:
    new, known = seen.new, seen.known
    scores = seen.probes.ranking_scores(new.activations[known])
    found = measure(scores, new.labels[known] == 1, new.group_numbers[known])
    caveats = cautions.about_labels(seen.pool, seen.picked, seen.positive, is_measured=True)
    return _Answer(found, f"Measured directly on {known.sum():,} labelled rows.", [], caveats)


def _from_few_labels(study: SourceStudy, seen: _Evidence, share: float | None) -> _Answer:
    pool, picked, positive = seen.pool, seen.picked, seen.positive
    everywhere, pooled = seen.new.labels, seen.new.labels[seen.pooled]
    stated = share and _share_among(pooled, share, everywhere)
    estimate = estimate_aurocs(pool, picked[None], positive[None], stated)
    estimated = _share_among(everywhere, estimate.share[0], pooled)
    families, seed = study.families, study.settings.seed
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
        warnings += cautions.about_estimated_share(estimated)
    else:
        warnings += cautions.about_stated_share(share, positive)
    caveats = cautions.about_calibration(study, pool.n_distinct)
    caveats += cautions.about_labels(pool, picked, positive, is_measured=False)
    return _Answer(with_interval(estimate, factor), basis, warnings, caveats)


def _share_among(labels: Floats, share: float, others: Floats) -> float:
    """From the `share` of positives among `others`, whose unlabelled rows are like these. A pool
    keeps the labelled rows and samples the rest, so labels picked by class enrich it."""
    if len(labels) == len(others):
        return share
    unlabelled = np.clip((share * len(others) - np.nansum(others)) / np.isnan(others).sum(), 0, 1)
    return float(np.clip(np.nan_to_num(labels, nan=unlabelled).mean(), MIN_SHARE, 1 - MIN_SHARE))


def _without_labels(study: SourceStudy, seen: _Evidence) -> _Answer:
    names, pool, rows = seen.names, seen.pool, seen.new.activations[seen.pooled]
    families, seed = study.families, study.settings.seed
    weights = study.at_headline.general_probe(0).weights(without=np.zeros(len(families), bool))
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
    caveats = cautions.about_calibration(study, pool.n_distinct)
    return _Answer(Predicted.around(aurocs), basis, [cautions.NO_LABELS], caveats)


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
    at, max_rows = study.at_headline.first_splits(MAX_SPLITS), max(n_rows, MIN_ROWS)
    return rehearsals(at, study.families, unlabelled=unlabelled, max_rows=max_rows)


def _with_pooled_record(study: SourceStudy, names: list[str], aurocs: Floats) -> Floats:
    """Without labels, the reference is itself much like a probe on all domains, and would flatter
    that one. So it is given the AUROC that such probes had on families that they lacked."""
    if not (file := study.pooled_file):
        return aurocs
    record = read_arrays(file)[0][NEW_FAMILY_AUROC].mean()
    return np.where(np.equal(names, ALL_DOMAINS), record, aurocs)
