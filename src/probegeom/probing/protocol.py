"""Which rows may be fitted on, and which are scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from probegeom.data.domain import Row, in_fit_half
from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats, Integers, as_numbers
from probegeom.geometry.covariance.estimators import Scope
from probegeom.geometry.outliers import ordinary_rows
from probegeom.geometry.probes.scores import independent_count
from probegeom.probing.settings import ProtocolName
from probegeom.settings import Settings

MIN_ROWS_PER_CLASS = {"held_out": 2, "in_sample": 5}
# For the regression, and for calibrating a prediction.
MIN_DOMAINS = 3


@dataclass(frozen=True)
class Split:
    fit: Flags
    evaluation: Flags


@dataclass(frozen=True)
class Labels:
    """One domain's labels, its groups as integers, and its splits."""

    positive: Flags
    groups: Integers
    splits: list[Split]

    @property
    def fewest_scored(self) -> int:
        """The groups of one class in any test half."""
        halves = (split.evaluation for split in self.splits)
        return min(independent_count(self.positive[one], self.groups[one]) for one in halves)

    def without_huge(self, rows: Floats) -> "Labels":
        """Outliers are scored but never fitted on. Each split's training rows decide alone."""
        splits = []
        for split in self.splits:
            fit = split.fit.copy()
            fit[fit] = ordinary_rows(rows[fit], self.positive[fit])
            splits.append(replace(split, fit=fit))
        return replace(self, splits=splits)

    def fit_rows(self, rows: Floats, split: int, scope: Scope) -> tuple[Floats, Flags | None]:
        """The rows that a covariance may see, and their classes if it is within them."""
        fit = self.splits[split].fit
        return rows[fit], self.positive[fit] if scope == "within" else None


class Protocol(Settings):
    name: ProtocolName
    n_splits: int
    seed: int

    @classmethod
    def of(cls, name: ProtocolName, n_splits: int, seed: int) -> "Protocol":
        return cls(name=name, n_splits=n_splits if name == "held_out" else 1, seed=seed)

    def apply(self, rows: Sequence[Row]) -> Labels:
        positive, groups = np.array([row.label == 1 for row in rows]), [row.group for row in rows]
        if self.name == "in_sample":
            everything = np.ones(len(groups), dtype=bool)
            splits = [Split(everything, everything)]
        else:
            sides = (in_fit_half(groups, seed=self.seed, split=k) for k in range(self.n_splits))
            splits = [Split(fit, ~fit) for fit in map(np.array, sides)]
        return Labels(positive, as_numbers(groups), splits)

    def check(self, domain: str, labels: Labels) -> None:
        needed = MIN_ROWS_PER_CLASS[self.name]
        parts = (part for split in labels.splits for part in (split.fit, split.evaluation))
        fewest = min(np.bincount(labels.positive[part], minlength=2).min() for part in parts)
        if fewest < needed:
            raise InputError(
                f"The domain '{domain}' is too small: of its {len(labels.positive)} rows in "
                f"{len(set(labels.groups))} groups, a split leaves {fewest} of one class where "
                f"{needed} are needed. Give it more groups of both classes, or raise "
                "data.max_rows. Rows that share a context, and near-duplicates, are one group "
                "unless data.find_groups=false."
            )


def family_numbers(families: Sequence[str]) -> Integers:
    return as_numbers(families)
