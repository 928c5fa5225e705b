"""One point's measures, as the tables that its report speaks of."""

from functools import cached_property
from typing import Any

import pandas as pd

from probegeom.activations.differences import TextDifference
from probegeom.geometry.arrays import Floats
from probegeom.geometry.probes.scores import expanded_tail, percentile_interval
from probegeom.studies.checkpoints.plan import CheckpointsPoint
from probegeom.studies.checkpoints.stages import CARRIED, FIGURES, PROBES, Followed

MEAN = "mean of domains"
# Each is the first probe's AUROC less the second's.
LEADS = {"frozen_change": ("frozen", "original"), "carried_lead": ("carried", "retrained")}


class Outcome:
    """Its tables are indexed by the checkpoint's place, where 0 is the original model."""

    def __init__(self, point: CheckpointsPoint) -> None:
        self.point, self.checkpoints = point, point.facts.checkpoints
        self.followed = [Followed.read(one) for one in point.results.values()]

    @cached_property
    def by_domain(self) -> pd.DataFrame:
        rows = [
            self._keys(place, name)
            | _with_intervals(own.aurocs[at], own.n_groups[at])
            | dict(zip(FIGURES, own.figures[at], strict=True))
            | dict(zip(CARRIED, own.by_rows[at, -1], strict=True))
            for place, own in enumerate(self.followed)
            for at, name in enumerate(self.point.facts.names)
        ]
        table = pd.DataFrame(rows).set_index("place")
        leading = ["checkpoint", "step", "domain", "original_auroc", "frozen_auroc"]
        leading += ["predicted_auroc", "carried_auroc", "retrained_auroc", "fpr"]
        return table[list(dict.fromkeys([*leading, *table]))]

    @cached_property
    def means(self) -> pd.DataFrame:
        """Their intervals are for further rows of these same domains."""
        table = self.by_domain.groupby("place").mean(numeric_only=True)
        rows = [
            {**table.loc[place]}
            | self._keys(place, MEAN)
            | _with_intervals(own.aurocs.mean(axis=0), sum(own.n_groups))
            for place, own in enumerate(self.followed)
        ]
        return pd.DataFrame(rows).set_index("place")[list(self.by_domain)]

    @cached_property
    def by_rows(self) -> pd.DataFrame:
        rows = [
            self._keys(place, name) | {"most_rows": count} | dict(zip(CARRIED, cells, strict=True))
            for place, own in enumerate(self.followed)
            for name, by_count in zip(self.point.facts.names, own.by_rows, strict=True)
            for count, cells in zip(self.point.settings.study.counts, by_count, strict=True)
        ]
        return pd.DataFrame(rows).set_index("place").drop(0)

    @cached_property
    def errors(self) -> pd.DataFrame:
        """By place, the mean error over the domains of each guess at the frozen probe's AUROC."""
        table = self.by_domain.drop(0)
        guesses = table[["predicted_auroc", "original_auroc"]]
        return guesses.sub(table["frozen_auroc"], axis=0).abs().groupby("place").mean()

    @property
    def in_order(self) -> list[int]:
        """Places by step. The original gives way to a checkpoint that has its step."""
        return [
            place
            for _, place in sorted({x.step: at for at, x in enumerate(self.checkpoints)}.items())
        ]

    def text_differences(self) -> dict[TextDifference, list[str]]:
        """With the checkpoints that have each."""
        found: dict[TextDifference, list[str]] = {}
        for checkpoint, own in zip(self.checkpoints, self.followed, strict=True):
            if own.text:
                found.setdefault(TextDifference(**own.text), []).append(checkpoint.name)
        return found

    def _keys(self, place: int, domain: str) -> dict[str, Any]:
        own = self.checkpoints[place]
        return {"place": place, "checkpoint": own.name, "step": own.step, "domain": domain}


def _with_intervals(aurocs: Floats, n_groups: int) -> dict[str, float]:
    by_probe = dict(zip(PROBES, aurocs, strict=True))
    draws = {f"{probe}_auroc": own for probe, own in by_probe.items()}
    draws |= {name: by_probe[first] - by_probe[second] for name, (first, second) in LEADS.items()}
    found: dict[str, float] = {}
    for name, own in draws.items():
        low, high = percentile_interval(own[1:], expanded_tail(n_groups))
        found |= {name: float(own[0]), f"{name}_low": low, f"{name}_high": high}
    return found
