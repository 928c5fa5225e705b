"""The stage that follows every domain's probe to one checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from probegeom.activations.differences import N_COMPARED, TextDifference, compare_texts
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import ModelSettings
from probegeom.files import read_fields, write_fields
from probegeom.geometry.arrays import Floats
from probegeom.geometry.probes.carrying import agreement, predicted_auroc
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.scores import (
    sample_and_resampling_weights,
    weighted_aurocs,
)
from probegeom.pipeline.plan import Stage, Unkeyed
from probegeom.pipeline.progress import progress_bar
from probegeom.pipeline.store import Stored
from probegeom.stages.probe import ChosenProbes, ProbedDomains
from probegeom.studies.checkpoints.measures import HeldOut

FOLLOWED_FILE = "followed.safetensors"
PROBES = ("original", "frozen", "carried", "retrained")
FIGURES = ("predicted_auroc", "fpr", "recall", "frozen_correlation")
CARRIED = ("carrying_rows", "carried_correlation", "predicted_carried_auroc", "carried_auroc")


@dataclass(frozen=True)
class Followed:
    """Arrays are by domain, and means over the splits. `aurocs` are by PROBES, and after the AUROC
    itself come those of resampled groups. `figures` are by FIGURES, and `by_rows` by the number of
    carrying rows and CARRIED. `text` has the fields of a `TextDifference`, if there is one."""

    aurocs: Floats
    figures: Floats
    by_rows: Floats
    n_groups: list[int]
    text: dict[str, Any] | None

    @classmethod
    def read(cls, stored: Stored) -> "Followed":
        return cls(**read_fields(stored.file(FOLLOWED_FILE)))


class Follow(Stage, name="follow", version=1):
    """`models` are the `old` and the `new` one, whose tokenisers say how their texts differ."""

    rows: list[int]
    fpr: float
    old: Unkeyed[ProbedDomains]
    new: Unkeyed[ProbedDomains]
    models: Unkeyed[tuple[ModelSettings, ModelSettings]]
    fetched: Unkeyed[dict[str, Stored]]

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"domains": list(self.old.domains)}

    def inputs(self) -> dict[str, Stored]:
        both = {"old": self.old.labelled(), "new": self.new.labelled()}
        return {f"{side}/{label}": own[label] for side, own in both.items() for label in own}

    def unkeyed_inputs(self) -> dict[str, Stored]:
        return self.fetched

    def batch(self) -> str:
        return repr(self.models[1])

    def write(self, folder: Path) -> None:
        old, new, found = self.old.by_split(), self.new.by_split(), []
        with progress_bar("Following", len(self.old.domains), "domain") as bar:
            for at, name in enumerate(self.old.domains):
                by_split = zip(*self._each_split(name, at, old, new), strict=True)
                found.append([_mean_where_defined(np.array(one)) for one in by_split])
                bar.update()
        aurocs, figures, by_rows = map(np.array, zip(*found, strict=True))
        n_groups = [
            one.labels(self.old.protocol).fewest_scored for one in self.old.domains.values()
        ]
        text = self._text_difference()
        followed = Followed(aurocs, figures, by_rows, n_groups, vars(text) if text else None)
        write_fields(folder / FOLLOWED_FILE, vars(followed))

    def _each_split(
        self, name: str, at: int, old: list[ChosenProbes], new: list[ChosenProbes]
    ) -> Iterator[tuple[Any, Any, Any]]:
        protocol, stored = self.old.protocol, self.old.domains[name]
        labels, seed = stored.labels(protocol), protocol.seed + at
        old_states, new_states = (cache(x.domains[name].activations) for x in (self.old, self.new))
        weights = sample_and_resampling_weights(labels.groups, seed)
        for split, trained, retrained in zip(labels.splits, old, new, strict=True):
            held, own = split.evaluation, trained.probes[at]
            probe, positive = Probe(own.weights, float(own.biases)), labels.positive[held]
            original = probe.score(old_states(trained.layer)[held])
            rows = HeldOut(probe, trained.cv_auroc[at], original, labels.groups[held], seed)
            states = {layer: new_states(layer)[held] for layer in self.new.layers}
            carried = rows.carried(states, self.rows)

            def aurocs(scores: Floats, held: Any = held) -> Floats:
                return weighted_aurocs(scores, labels.positive[held], weights[held])

            frozen, figures = np.full(weights.shape[1], np.nan), [np.nan] * len(FIGURES)
            if trained.layer in states and states[trained.layer].shape[1] == probe.width:
                scores = probe.score(states[trained.layer])
                limits = rows.thresholds(positive, self.fpr)
                flags = np.where(np.isnan(limits), np.nan, scores > limits)
                frozen = aurocs(scores)
                figures = [
                    predicted_auroc(original, scores, rows.cv_auroc),
                    *(_mean_where_defined(flags[side]) for side in (~positive, positive)),
                    agreement(original, scores),
                ]
            (again,) = retrained.probes[[at]].scores(states[retrained.layer])
            yield (
                [aurocs(original), frozen, aurocs(carried[-1].scores), aurocs(again)],
                figures,
                [(x.rows, x.correlation, x.predicted, aurocs(x.scores)[0]) for x in carried],
            )

    def _text_difference(self) -> TextDifference | None:
        from probegeom.activations.tokenizer import load_tokenizer

        rows = (row for one in self.old.domains.values() for row in one.rows[:N_COMPARED])
        old, new = map(load_tokenizer, self.models)
        return compare_texts(old, new, (Prompt(*row.content) for row in rows))


def _mean_where_defined(values: Floats) -> Any:
    """Along the first axis."""
    counts = (~np.isnan(values)).sum(axis=0)
    return np.nansum(values, axis=0) / np.where(counts, counts, np.nan)
