"""The monitors study's own stages."""

import time
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from probegeom.activations.settings import AnyPooling
from probegeom.files import read_fields, write_fields
from probegeom.geometry.arrays import Flags, Floats
from probegeom.pipeline.plan import Stage, Unkeyed
from probegeom.pipeline.progress import progress_bar
from probegeom.pipeline.store import Stored
from probegeom.probing.confounds import TOKENS, word_classifier
from probegeom.probing.protocol import Labels, family_numbers
from probegeom.stages.domains import StoredDomain, naming_rows, read_rows
from probegeom.stages.models import WithModel
from probegeom.stages.probe import ProbedDomains
from probegeom.studies.monitors.measures import (
    FIRST_STAGE,
    MONITORS,
    PROBES,
    Scores,
    cascade,
    doubt_margin,
    measure,
    similarity_and_auroc,
)

ANSWERS_FILE = "answers.safetensors"
MEASURES_FILE = "measures.safetensors"
# Apart from the measures, which the same inputs always give again.
SECONDS_FILE = "seconds.safetensors"


class Ask(WithModel, name="ask", version=1):
    """One domain's rows. `texts` is their digest, as in `Extract`."""

    commit: str
    texts: str
    question: str
    domain: Unkeyed[str]
    rows: Unkeyed[Stored]

    def inputs(self) -> dict[str, Stored]:
        return {}

    def unkeyed_inputs(self) -> dict[str, Stored]:
        return self.fetched | {"rows": self.rows}

    def load(self) -> Any:
        from probegeom.studies.monitors.judge import Judge

        return Judge(self.model)

    def write_with(self, loaded: Any, folder: Path) -> None:
        rows = read_rows(self.rows)
        with naming_rows(self.domain, rows), progress_bar("Asking", len(rows), "row") as bar:
            scores, answered = loaded.ask(rows, self.question, bar.update)
        write_fields(folder / ANSWERS_FILE, {"scores": scores, "answered": answered})


@dataclass(frozen=True)
class Readings:
    """What the model made of a domain's rows, short or padded: their states for each of PROBES,
    and its `answers`."""

    states: dict[AnyPooling, StoredDomain]
    answers: Stored | None

    def labelled(self) -> dict[str, Stored]:
        return ({"answers": self.answers} if self.answers else {}) | {
            f"{pooling}/{label}": output
            for pooling, stored in self.states.items()
            for label, output in stored.labelled().items()
        }


@dataclass(frozen=True)
class Measures:
    """`aurocs` (monitor, condition, domain, 1 + draw) and `recalls` are as in `measure`.
    `seconds` (monitor, length, domain) are for a row, short or padded, and the cascade has
    `passed_on` (condition, domain) that share of rows. `similarity` and `pair_aurocs` are by
    monitor, split, source and target. `layers` are by probe and split."""

    aurocs: Floats
    recalls: Floats
    seconds: Floats
    passed_on: Floats
    similarity: Floats
    pair_aurocs: Floats
    n_groups: list[int]
    layers: list[list[int]]
    answered: float | None


class CompareMonitors(Stage, name="monitors", version=1):
    """`probed` is by pooling, and the others are by domain."""

    families: list[str]
    fpr: float
    doubt: float
    probed: Unkeyed[dict[AnyPooling, ProbedDomains]]
    short: Unkeyed[list[Readings]]
    long: Unkeyed[list[Readings]]

    def inputs(self) -> dict[str, Stored]:
        named = {str(pooling): one.labelled() for pooling, one in self.probed.items()}
        for kind, each in (("short", self.short), ("long", self.long)):
            named |= {f"{kind}{at}": one.labelled() for at, one in enumerate(each)}
        return {f"{key}/{label}": own[label] for key, own in named.items() for label in own}

    def write(self, folder: Path) -> None:
        monitors, families = _Monitors(self.probed, self.doubt), family_numbers(self.families)
        parts = []
        with progress_bar("Scoring", len(families), "domain") as bar:
            for own, labels in enumerate(monitors.labels):
                short, short_seconds = monitors.score(self.short[own], slice(None))
                long, long_seconds = monitors.score(self.long[own], slice(own, own + 1))
                places = np.array(self.long[own].states[FIRST_STAGE].places)
                scores = Scores(short, long[:, :, 0], places)
                others, seed = families != families[own], monitors.protocol.seed + own
                parts.append(
                    (
                        *measure(scores, labels, own, others, self.fpr, seed),
                        np.column_stack([short_seconds, long_seconds]),
                        monitors.passed_on(scores, own, others),
                        *similarity_and_auroc(scores, labels, own),
                    )
                )
                bar.update()
        aurocs, recalls, seconds, passed_on, similarity, pairs = (
            np.stack(one, axis=-1) for one in zip(*parts, strict=True)
        )
        answers = [read_fields(one.answers.file(ANSWERS_FILE)) for one in self.short if one.answers]
        found = Measures(
            aurocs.swapaxes(2, 3),
            *(recalls, seconds, passed_on, similarity, pairs),
            n_groups=[one.fewest_scored for one in monitors.labels],
            layers=[[own.layer for own in monitors.probes[one]] for one in PROBES],
            answered=float(np.mean([one["answered"] for one in answers])) if answers else None,
        )
        fields = dict(vars(found))
        write_fields(folder / SECONDS_FILE, {"seconds": fields.pop("seconds")})
        write_fields(folder / MEASURES_FILE, fields)


def read_measures(stored: Stored) -> Measures:
    fields = read_fields(stored.file(MEASURES_FILE)) | read_fields(stored.file(SECONDS_FILE))
    return Measures(**fields)


class _Monitors:
    """Each split's monitors of every domain, which have seen that domain's training rows alone."""

    def __init__(self, probed: dict[AnyPooling, ProbedDomains], doubt: float) -> None:
        self._doubt, self.protocol = doubt, probed[FIRST_STAGE].protocol
        self._domains = list(probed[FIRST_STAGE].domains.values())
        self.labels = [one.labels(self.protocol) for one in self._domains]
        self.probes = {pooling: one.by_split() for pooling, one in probed.items()}
        self._words = [
            [_fit_words(stored, labels, k) for stored, labels in self._each_domain()]
            for k in range(self.protocol.n_splits)
        ]

    def _each_domain(self) -> "zip[tuple[StoredDomain, Labels]]":
        return zip(self._domains, self.labels, strict=True)

    @cached_property
    def _margins(self) -> Floats:
        """By split and source."""
        margins = np.empty((self.protocol.n_splits, len(self.labels)))
        for k, own in enumerate(self.probes[FIRST_STAGE]):
            for source, (stored, labels) in enumerate(self._each_domain()):
                fit = labels.splits[k].fit
                (scores,) = own.probes[[source]].scores(stored.states(own.layer)[fit])
                margins[k, source] = doubt_margin(scores, labels.positive[fit], self._doubt)
        return margins

    def score(self, readings: Readings, sources: slice) -> tuple[Floats, Floats]:
        """The scores (monitor, split, source, row), and each monitor's seconds for a row. Those of
        the cascade are its probe's."""
        scores = []
        for pooling, by_split in self.probes.items():
            states_at = cache(readings.states[pooling].states)  # Most splits choose one layer.
            scores.append([x.probes[sources].scores(states_at(x.layer)) for x in by_split])
        stored = readings.states[FIRST_STAGE]
        seconds = [_seconds(stored.layers[max(stored.layers)])] * len(scores)
        texts, started = [row.wording for row in stored.rows], time.perf_counter()
        by_words = [[one.decision_function(texts) for one in own[sources]] for own in self._words]
        seconds.append((time.perf_counter() - started) / sum(map(len, by_words)))
        found = np.array([*scores, by_words])
        if readings.answers:
            first = MONITORS.index(FIRST_STAGE)
            answers = read_fields(readings.answers.file(ANSWERS_FILE))["scores"]
            both = cascade(found[first], answers, self._margins[:, sources, None])
            found = np.array([*found, np.broadcast_to(answers, both.shape), both])
            seconds += [_seconds(readings.answers), seconds[first]]
        return found, np.array(seconds) / len(texts)

    def passed_on(self, scores: Scores, own: int, others: Flags) -> Floats:
        """By condition, the share of the test rows for which the cascade asks the model."""
        first = MONITORS.index(FIRST_STAGE)
        held = np.array([split.evaluation for split in self.labels[own].splits])
        short = (np.abs(scores.short[first]) < self._margins[..., None]).swapaxes(0, 1)[:, held]
        long = (np.abs(scores.long[first]) < self._margins[:, [own]])[held[:, scores.places]]
        shares = short[own], short[others], long
        return np.array([one.mean() if one.size else np.nan for one in shares])


def _fit_words(stored: StoredDomain, labels: Labels, split: int) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline

    counts = TfidfVectorizer(token_pattern=TOKENS, ngram_range=(1, 2), sublinear_tf=True)
    fit = np.flatnonzero(labels.splits[split].fit)
    texts = [stored.rows[row].wording for row in fit]
    return make_pipeline(counts, word_classifier()).fit(texts, labels.positive[fit])


def _seconds(stored: Stored) -> float:
    """Of the model's whole pass over the rows, when it was made."""
    record = stored.record() or {}
    return float(record["seconds"] * record["shared_by"])
