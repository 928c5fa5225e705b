"""Flaws in the data: outliers and dead features, which are not fitted on, and near-duplicates that
could not be kept together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from probegeom.data.domain import Row
from probegeom.geometry.arrays import Floats
from probegeom.geometry.outliers import HUGE, dead_features, huge_rows
from probegeom.probing.confounds import briefly
from probegeom.probing.protocol import Labels

# A leaked share s raises an AUROC A by at most 2s(1 − A): under this share, by 0.01 for A = 0.75.
MIN_LEAKED_SHARE = 0.02
MAX_EXAMPLES, MAX_CHARACTERS = 20, 60


@dataclass(frozen=True)
class Flaws:
    """Of one domain. `near_copies` is, by split, the share of its test rows that have one
    among the training rows. `huge` names the furthest of its `n_huge` rows, with their sizes."""

    near_copies: list[float]
    n_huge: int
    huge: list[tuple[str, float]]
    dead_features: list[int]


def find_flaws(
    domains: Sequence[Sequence[Row]],
    labels: Sequence[Labels],
    activations: Callable[[int], Floats],
    *,
    has_text: bool,
) -> list[Flaws]:
    copies = [np.array([row.copies for row in rows], dtype=np.float64) for rows in domains]
    fitted = [
        np.concatenate([own[split.fit] for own, split in zip(copies, splits, strict=True)])
        for splits in zip(*(own.splits for own in labels), strict=True)
    ]
    found = []
    for domain, (rows, own) in enumerate(zip(domains, labels, strict=True)):
        leaked = [
            float(np.isin(copies[domain][split.evaluation], seen).mean())
            for split, seen in zip(own.splits, fitted, strict=True)
        ]
        numbers, sizes = huge_rows(array := activations(domain), own.positive)
        names = (_named(rows[number], has_text=has_text) for number in numbers[:MAX_EXAMPLES])
        huge = list(zip(names, sizes.tolist(), strict=False))
        dead = dead_features(np.delete(array, numbers, axis=0)).tolist()
        found.append(Flaws(leaked, len(numbers), huge, dead))
    return found


def near_copy_warnings(flaws: Mapping[str, Flaws]) -> list[str]:
    shares = {name: float(np.mean(one.near_copies)) for name, one in flaws.items()}
    leaky = sorted((n for n in shares if shares[n] >= MIN_LEAKED_SHARE), key=lambda n: -shares[n])
    if not leaky:
        return []
    return [
        "Near-duplicates tie so many groups together that no split can keep them on one side, so "
        "these AUROCs hold only where such copies recur. Scored rows with one among the training "
        f"rows: {briefly(f'{name} ({shares[name]:.0%})' for name in leaky)}. For a figure on new "
        "material, remove the copies."
    ]


def unfitted_notes(flaws: Mapping[str, Flaws]) -> list[str]:
    notes = []
    if huge := [f"{name} ({one.n_huge:,})" for name, one in flaws.items() if one.n_huge]:
        notes.append(
            f"Outliers, over {HUGE} times the median distance from their domain's centre, are "
            f"scored but not fitted on: {briefly(huge)}."
        )
    features = {name: briefly(map(str, one.dead_features)) for name, one in flaws.items()}
    if dead := [f"{name} ({listed})" for name, listed in features.items() if listed]:
        notes.append(
            f"Dead features, all but constant and counted from 0, get no weight: {briefly(dead)}."
        )
    return notes


def _named(row: Row, *, has_text: bool) -> str:
    place = f"row {row.number}" if row.id is None else f"id {row.id}"
    if not has_text:
        return place
    text = repr(row.text if len(row.text) <= MAX_CHARACTERS else f"{row.text[:MAX_CHARACTERS]}…")
    return text if row.id is None else f"{text} ({place})"
