"""From pairs of near rows to clusters, which never grow into a large share of a domain."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers

# What more rows than this have, such as an instruction or a template, belongs to their domain and
# makes no group.
LARGE_SHARE, LARGE_COUNT = 1 / 8, 3
# Rows are linked from the tightest level to the loosest, so that a chain of loose links does not
# take real copies down with it. At the first, they are copies however many they are.
LEVELS = (0.05, 0.25, 0.5, 0.75, 1.0)
TIGHT = LEVELS.index(0.5)
# The members of a chain are each near the next, and on average further apart than this.
MAX_MEAN_APART = 1.25


class Sketch(Protocol):
    """A short stand-in for each row."""

    def near_pairs(self) -> Integers:
        """Enough pairs (p, 2) to connect the rows that are near each other."""

    def apart(self, pairs: Integers) -> Floats:
        """The distances, on a scale where near-duplicates are within 1."""


def is_large(count: Any, n_rows: Any) -> Any:
    return count > np.maximum(LARGE_SHARE * n_rows, LARGE_COUNT)


def find_clusters(sketch: Sketch, domains: Integers) -> tuple[Integers, Floats]:
    """Each row's cluster (level, row), and the loosest level at which it lay in no chain."""
    pairs, rows = sketch.near_pairs(), np.arange(len(domains))
    apart, shuffled = sketch.apart(pairs), np.random.default_rng(0).permutation(rows)
    found, reach = [rows], np.zeros(len(rows))
    for level in LEVELS:
        linked = components(len(rows), *pairs[apart <= level].T)
        # Members that follow each other in a random order stand for all pairs of their cluster.
        order = shuffled[np.argsort(linked[shuffled], kind="stable")]
        some = np.column_stack([order[:-1], order[1:]])[np.diff(linked[order]) == 0]
        excess = np.bincount(linked[some[:, 0]], sketch.apart(some) - MAX_MEAN_APART, len(rows))
        is_kept = excess[linked] <= 0
        if level > LEVELS[0]:
            is_kept &= ~_grew_large(linked, domains, found[-1])
        found.append(np.where(is_kept, linked, found[-1]))
        reach[is_kept] = level
    return np.array(found[1:]), reach


def reach_of(sketch: Sketch, groups: Integers) -> Floats:
    """How far apart a further row may be from each of these, and still join its group."""
    clusters, reach = find_clusters(sketch, np.zeros(len(groups), dtype=int))
    is_mixed = sizes(groups, clusters[-1]) < sizes(groups)
    return np.where(is_mixed, np.minimum(reach, LEVELS[TIGHT]), reach)


def join(
    groups: Integers, partners: Integers, domains: Integers | None = None, *copies: Integers
) -> Integers:
    """Merge each row's group with that of its partner, which is a row. With `domains`, groups that
    would together make a large share of one stay as they are, unless they are all `copies`."""
    rows, groups = np.arange(len(groups)), _first(groups)
    linked = components(len(rows), np.tile(rows, 2), np.concatenate([groups, partners]))
    if domains is None:
        return linked
    return np.where(_grew_large(linked, domains, groups, *copies), groups, linked)


def join_clusters(groups: Integers, clusters: Integers, domains: Integers) -> Integers:
    """Tight copies join their groups. Looser ones join groups that copy each other throughout:
    "Seoul is in South Korea" does not tie all that is said of Seoul to Busan."""
    for level, own in enumerate(clusters):
        keys = own
        if level > TIGHT:
            members = np.unique(np.column_stack([groups, own]), axis=0)
            marks = np.random.default_rng(0).integers(2**40, size=len(own))
            sums = np.zeros(len(own), dtype=np.int64)
            np.add.at(sums, members[:, 0], marks[members[:, 1]])
            keys = sums[groups]
        groups = join(groups, _first(keys), domains, clusters[0])
    return groups


def components(n_rows: int, first: Integers, second: Integers) -> Integers:
    """For each row, the first that these links connect it to."""
    from scipy.sparse import coo_array  # Slow to import, and not every command finds groups.
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(first), dtype=bool), (first, second)), shape=(n_rows, n_rows))
    return _first(connected_components(graph, directed=False)[1])


def sizes(groups: Integers, domains: Integers | int = 0) -> Integers:
    """For each row, how many rows of its domain its group has."""
    _, cells, counts = np.unique(
        groups + len(groups) * domains, return_inverse=True, return_counts=True
    )
    return counts[cells]


def in_blocks(pairs: Integers) -> Iterator[Integers]:
    """So that the sketches of millions of pairs are never in memory at once."""
    for block in np.array_split(pairs, len(pairs) // 10_000 + 1):
        yield block.T


def _grew_large(merged: Integers, domains: Integers, *parts: Integers) -> Flags:
    """Whether a row's merged group is a large share of some domain, and larger than its parts."""
    size, before = sizes(merged, domains), np.max([sizes(one, domains) for one in parts], axis=0)
    is_too_many = is_large(size, np.bincount(domains)[domains]) & (size > before)
    return np.isin(merged, merged[is_too_many])


def _first(keys: Integers) -> Integers:
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]
