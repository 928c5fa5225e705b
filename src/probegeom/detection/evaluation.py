"""All that scoring a file gives: the table, and how well the scores match any labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from probegeom.detection.calibrating import TRAINED
from probegeom.detection.scoring import Scored
from probegeom.detection.token_page import token_page
from probegeom.geometry.arrays import Flags
from probegeom.geometry.few_labels.calibration import LEVEL, measure
from probegeom.geometry.probes.thresholds import rate_interval
from probegeom.notes import Note, warning

if TYPE_CHECKING:
    import pandas as pd

PLACES = ("row", "file", "id", "epoch", "span")
COLUMNS = (*PLACES, "text", "score", "allowance", "flagged", "label", "problem")
METRICS = {"AUROC": "auroc", "Recall": "recall", "False positives": "false_positives"}
METRIC_COLUMNS = (
    *("file", "rows", "scored", "flagged"),
    *(name + end for name in METRICS.values() for end in ("", "_low", "_high", "_rows")),
)
ALL_FILES = "all files"


@dataclass(frozen=True)
class Figure:
    """With its 90% interval."""

    name: str
    value: float
    low: float
    high: float
    n_rows: int


@dataclass(frozen=True)
class Counted:
    """The labelled rows that count: those to flag, the others, and of the others those that the
    threshold is tried on. Groups that trained the probe or set its threshold would flatter the
    figures. A row to flag that got no score or no decision counts as missed, and a harmless one
    not at all."""

    positive: Flags
    negative: Flags
    harmless: Flags
    notes: list[Note]


@dataclass(frozen=True)
class Evaluation:
    """What `probegeom score` writes and prints."""

    scored: Scored

    def token_page(self) -> bytes:
        """The page of the top rows."""
        return token_page(self.scored)

    @property
    def table(self) -> "pd.DataFrame":
        """The scores, as `--out` has them."""
        import pandas as pd  # A plain `score` needs none.

        return pd.DataFrame(list(self.records()), columns=self.columns)

    @cached_property
    def columns(self) -> list[str]:
        """Those of the table, which has none that would be empty."""
        scored, inputs = self.scored, self.scored.inputs
        places = map(inputs.place, range(len(scored.scores)))
        filled = {name for place in places for name, cell in place.items() if cell is not None}
        optional = {
            "allowance": scored.allowances.any(),
            "flagged": scored.threshold,
            "label": inputs.has_labels,
            "problem": scored.undecided,
        }
        return [
            name for name in COLUMNS if name in {*filled, "text", "score"} or optional.get(name)
        ]

    def records(self) -> Iterator[list[Any]]:
        """The table's rows, one at a time, with None for an empty cell."""
        scored, inputs = self.scored, self.scored.inputs
        for index, (score, label) in enumerate(zip(scored.scores, inputs.labels, strict=True)):
            cells = inputs.place(index) | {"problem": scored.undecided.get(index)}
            if not np.isnan(score):
                cells |= {"score": float(score), "allowance": float(scored.allowances[index])}
            if scored.is_decided[index]:
                cells["flagged"] = bool(scored.flagged[index])
            if not np.isnan(label):
                cells["label"] = int(label)
            yield [cells.get(name) for name in self.columns]

    @cached_property
    def figures(self) -> list[Figure]:
        """AUROC, recall and false positives, as far as the labels allow."""
        return self._figures(np.ones(len(self.scored.scores), dtype=bool))

    @property
    def metrics(self) -> "pd.DataFrame":
        """The counts and `figures` for each file, and for all if there are several."""
        import pandas as pd

        scored = self.scored
        files = pd.Series(scored.inputs.files or scored.inputs.name, range(len(scored.scores)))
        parts = [(name, (files == name).to_numpy()) for name in files.unique()]
        parts += [(ALL_FILES, files.notna().to_numpy())] if parts[1:] else []
        records = []
        for name, rows in parts:
            record = {"file": name, "rows": rows.sum()}
            record["scored"] = (~np.isnan(scored.scores[rows])).sum()
            record["flagged"] = scored.flagged[rows].sum() if scored.threshold else None
            for one in self.figures if rows.all() else self._figures(rows):
                ends = {"": one.value, "_low": one.low, "_high": one.high, "_rows": one.n_rows}
                record |= {METRICS[one.name] + end: value for end, value in ends.items()}
            records.append(record)
        counts = {name: "Int64" for name in METRIC_COLUMNS if name.endswith(("_rows", "flagged"))}
        return pd.DataFrame(records, columns=METRIC_COLUMNS).astype(counts)

    @cached_property
    def roc(self) -> "pd.DataFrame":
        """The shares of the AUROC's rows that score at least each `threshold`. It is empty unless
        they have both labels."""
        import pandas as pd

        scores, counted = np.nan_to_num(self.scored.scores, nan=-np.inf), self.counted
        sides = [np.sort(scores[rows]) for rows in (counted.negative, counted.positive)]
        if not all(map(len, sides)):
            return pd.DataFrame(columns=["threshold", "false_positives", "recall"])
        steps = np.unique(np.concatenate([*sides, [np.inf]]))[::-1]
        false, true = (1 - np.searchsorted(own, steps) / len(own) for own in sides)
        return pd.DataFrame({"threshold": steps, "false_positives": false, "recall": true})

    @property
    def notes(self) -> list[Note]:
        return [*self.scored.notes, *self.counted.notes]

    @cached_property
    def counted(self) -> Counted:
        scored, labels = self.scored, self.scored.inputs.labels
        known = ~np.isnan(labels)
        if not scored.inputs.has_labels:
            return Counted(known, known, known, [])
        groups, trained = scored.grouping.groups, scored.grouping.trained
        control = np.isin(groups, groups[np.isin(scored.fingerprints, scored.file.control)])
        to_flag, fresh = labels == scored.file.about.flag_label, known & ~trained
        positive, negative = fresh & to_flag, fresh & ~to_flag
        notes = [
            warning(f"{count:,} of the {known.sum():,} labelled rows {what}.")
            for rows, what in [
                (known & trained, f"{TRAINED}, and are left out of every figure"),
                (negative & control, "set the threshold, and are left out of the false positives"),
                (positive & ~scored.is_decided, "were not decided on, and count as missed"),
            ]
            if (count := rows.sum())
        ]
        harmless = negative & ~control & scored.is_decided
        is_scored = ~np.isnan(scored.scores)
        return Counted(positive, negative & is_scored, harmless, [*notes, *scored.grouping.notes])

    def _figures(self, among: Flags) -> list[Figure]:
        scored, counted, figures = self.scored, self.counted, []
        positive, negative = counted.positive & among, counted.negative & among
        if positive.any() and negative.any():
            ranked, scores = positive | negative, np.nan_to_num(scored.scores, nan=-np.inf)
            found = measure(scores[None, ranked], positive[ranked], scored.grouping.groups[ranked])
            ends = found.low[0], found.high[0]
            figures.append(Figure("AUROC", found.auroc[0], *ends, ranked.sum()))
        for name, rows in {"Recall": positive, "False positives": counted.harmless & among}.items():
            if scored.threshold and rows.any():
                figures.append(self._rate(name, rows))
        return figures

    def _rate(self, name: str, rows: Flags) -> Figure:
        flagged = self.scored.flagged[rows]
        low, high = rate_interval(flagged, self.scored.grouping.groups[rows], LEVEL)
        return Figure(name, float(flagged.mean()), low, high, len(flagged))
