"""The groups that trained a probe, as digests and sketches by which new rows are known to belong
to them. Such rows would flatter any figure, and set a threshold too low."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from probegeom.data.domain import Domain, Row, joining_of, ungrouped_keys
from probegeom.data.groups import (
    contexts,
    find_groups,
    in_order_of_keys,
    merge,
    of_each,
    shingles_of,
    whole_context,
)
from probegeom.files import Arrays
from probegeom.geometry.arrays import Flags, Floats, Integers, as_numbers
from probegeom.geometry.near_copies.clusters import Sketch, find_clusters, reach_of
from probegeom.geometry.near_copies.positions import WIDTH, Positions, feature_scales, project
from probegeom.geometry.near_copies.signatures import N_SLOTS, Hashes, Signatures, common_shingles
from probegeom.intake.fingerprints import (
    Fingerprints,
    fingerprint_arrays,
    fingerprint_keys,
    fingerprint_rows,
)
from probegeom.notes import Note

NO_NUMBER = -1
MAX_COMPARED_GROUPS = 500
STANDARD_ERRORS = 3
PREFIX = "groups."


@dataclass(frozen=True)
class Grouping:
    """The `groups` of new rows, and whether each row's group `trained` the probe."""

    rows: Sequence[Row]
    clusters: Integers | None
    groups: Integers
    trained: Flags
    notes: list[Note]

    @cached_property
    def domain(self) -> Domain:
        """The rows under their merged keys, which brings them all into memory."""
        return find_groups([Domain("", "", tuple(self.rows), "")], self.clusters)[0]


@dataclass(frozen=True, eq=False)
class TrainingGroups:
    """`digests` are of the groups' rows, keys and contexts. The rows that were fitted on have their
    `points`, which are near others within `radii`, and if they are text their `slots`, with a
    `reach` as `find_clusters` has it. `numbers` are the digests of their keys, where those are
    whole numbers, and `positive` their labels."""

    digests: Fingerprints
    numbers: Fingerprints
    positive: Flags
    scales: Floats
    points: Floats
    radii: Floats
    common: Hashes
    slots: NDArray[np.uint8]
    reach: Floats

    @classmethod
    def of(
        cls,
        domains: Sequence[Sequence[Row]],
        activations: Callable[[int], Floats],
        used: Sequence[Integers],
        has_text: Sequence[bool],
        ignored: Sequence[Hashes] = (),
    ) -> Self:
        """All but `ignored`, which are further common words, are by domain. `used` are the rows
        that were fitted on."""
        scales = feature_scales(map(activations, range(len(domains))))
        words = {k: list(shingles_of(rows)) for k, rows in enumerate(domains) if has_text[k]}
        common = np.unique(
            np.concatenate(
                [np.empty(0, np.uint32), *ignored, *map(common_shingles, words.values())]
            )
        )
        fitted = {rows[i].group for rows, own in zip(domains, used, strict=True) for i in own}
        parts = [cls.empty(len(scales))]
        for k, (rows, own) in enumerate(zip(domains, used, strict=True)):
            if not len(own):
                continue
            array, members = activations(k), np.array([row.group in fitted for row in rows])
            keys = np.array([row.own_group or row.group for row in rows], dtype=object)
            named = [key for key in keys[members] if not _is_number(key)]
            digests = [fingerprint_arrays(array[members])]
            groups, slots = as_numbers([rows[i].group for i in own]), parts[0].slots
            if has_text[k]:
                texts = [row for row, member in zip(rows, members, strict=True) if member]
                named += _identifying_contexts(rows, fitted)
                digests.append(fingerprint_rows(texts))
                slots = Signatures.of([words[k][i] for i in own], common).slots
            whole = Positions.of([project(array, scales)])
            near = Positions(whole.points[own], whole.radii[own])
            parts.append(
                cls(
                    np.concatenate([*digests, fingerprint_keys(named)]),
                    _numbers(keys[own].tolist()),
                    np.array([rows[i].label == 1 for i in own]),
                    scales,
                    near.points,
                    near.radii * reach_of(near, groups),
                    common,
                    slots,
                    reach_of(Signatures(slots), groups) if len(slots) else np.empty(0),
                )
            )
        by_row = ("digests", "numbers", "positive", "points", "radii", "slots", "reach")
        joined = {name: np.concatenate([getattr(one, name) for one in parts]) for name in by_row}
        return cls(
            **joined | {"digests": np.unique(joined["digests"])}, scales=scales, common=common
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(**{one.name: arrays[PREFIX + one.name] for one in fields(cls)})

    @classmethod
    def empty(cls, width: int) -> Self:
        nothing = np.empty(0, dtype=np.int64)
        return cls(
            nothing,
            nothing,
            np.empty(0, dtype=bool),
            np.ones(width, dtype=np.float32),
            np.empty((0, min(WIDTH, width)), dtype=np.float32),
            np.empty(0),
            np.empty(0, dtype=np.uint32),
            np.empty((0, N_SLOTS), dtype=np.uint8),
            np.empty(0),
        )

    def after(self, earlier: "TrainingGroups") -> Self:
        """With the `earlier` groups of another model, as far as their text tells them. Their
        `common` words stay, since a signature matches only if the same words are left out."""
        return replace(
            self,
            digests=np.union1d(self.digests, earlier.digests),
            common=earlier.common if len(earlier.slots) else self.common,
            slots=np.concatenate([self.slots, earlier.slots]),
            reach=np.concatenate([self.reach, earlier.reach]),
        )

    def as_arrays(self) -> Arrays:
        return {PREFIX + name: array for name, array in vars(self).items()}

    def locate(
        self,
        rows: Sequence[Row],
        keys: Sequence[str],
        fingerprints: Fingerprints,
        points: Floats,
        *,
        search: bool,
    ) -> Grouping:
        """For `rows` of text, or if there are none for activations, which may have group `keys`.
        `points` are the activations, projected by `scales`. No row's text is kept."""
        members = rows or _stand_ins(keys, fingerprints)
        own = of_each(lambda row: row.own_group or row.group, members)
        trained = np.isin(fingerprints, self.digests) | self._has_number(_numbers(own), points)
        trained |= np.isin(fingerprint_keys(own), self.digests) & bool(rows or keys)
        sketch: Sketch | None = None
        if search and rows:
            words = shingles_of(rows)
            sketch = Signatures.of(words, common := common_shingles(words))
            trained |= self._has_context(rows) | self._has_wording(words, common)
        elif search:
            sketch = Positions.of([points])
            trained |= Positions(self.points, self.radii).cover(points)
        clusters = find_clusters(sketch, np.zeros(len(members), dtype=int))[0] if sketch else None
        groups, joined = merge([members], clusters)
        groups, counts = in_order_of_keys(members, groups), joined.sum(axis=1).tolist()
        notes = [Note(joining_of(counts, len(groups), groups.max() + 1))] if any(counts) else []
        return Grouping(members, clusters, groups, np.isin(groups, groups[trained]), notes)

    def _has_context(self, rows: Sequence[Row]) -> Flags:
        each = ([whole_context(row), *own] for row, own in zip(rows, contexts(rows), strict=True))
        known = set(self.digests.tolist())
        return np.array([not known.isdisjoint(fingerprint_keys(own).tolist()) for own in each])

    def _has_wording(self, words: Iterable[Hashes], common: Hashes) -> Flags:
        slots = Signatures.of(words, np.union1d(self.common, common)).slots
        both, n_known = Signatures(np.concatenate([self.slots, slots])), len(self.slots)
        pairs = both.near_pairs()
        pairs = pairs[(pairs[:, 0] < n_known) & (pairs[:, 1] >= n_known)]
        near = pairs[both.apart(pairs) <= self.reach[pairs[:, 0]], 1]
        return np.isin(np.arange(len(slots)), near - n_known)

    def _has_number(self, numbers: Fingerprints, points: Floats) -> Flags:
        """Many files number their groups afresh. So equal numbers count only if those rows lie
        nearer to their namesakes than to other groups of that class, among which the namesake's
        rank would else be uniform."""
        is_shared: Flags = np.isin(numbers, self.numbers) & (numbers != NO_NUMBER)
        shared, firsts = np.unique(numbers[is_shared], return_index=True)
        known, places = np.unique(self.numbers, return_inverse=True)
        if not len(shared):
            return is_shared
        centres = np.zeros((len(known), self.points.shape[1]))
        np.add.at(centres, places, self.points)
        centres /= np.bincount(places)[:, None]
        classes = np.where(
            known == NO_NUMBER,
            -1,
            np.rint(np.bincount(places, self.positive) / np.bincount(places)),
        )
        ranks, tried = [], np.random.default_rng(0).permutation(len(shared))[:MAX_COMPARED_GROUPS]
        for own, point in zip(
            np.searchsorted(known, shared[tried]), points[is_shared][firsts[tried]], strict=True
        ):
            distances = np.linalg.norm(centres - point, axis=1)
            ranks.append(np.mean(distances[classes == classes[own]] > distances[own]))
        is_near = np.mean(ranks) > 0.5 + STANDARD_ERRORS / np.sqrt(12 * len(ranks))
        return is_shared & bool(is_near)


def _stand_ins(keys: Sequence[str], fingerprints: Fingerprints) -> list[Row]:
    """Activations become rows as they do in a study, each under its digest."""
    names = keys or ungrouped_keys("new rows", len(fingerprints))
    return [Row(str(mark), None, key) for mark, key in zip(fingerprints, names, strict=True)]


def _identifying_contexts(rows: Sequence[Row], groups: set[str]) -> list[str]:
    """Those that only one of the rows' groups has, if that is among `groups`."""
    holders = defaultdict(set)
    for row, own in zip(rows, contexts(rows), strict=True):
        for context in own:
            holders[context].add(row.group)
    return [context for context, own in holders.items() if len(own) == 1 and own <= groups]


def _is_number(key: str) -> bool:
    return key.removeprefix("-").isdecimal()


def _numbers(keys: Iterable[str]) -> Fingerprints:
    return np.where([*map(_is_number, keys)], fingerprint_keys(keys), NO_NUMBER)
