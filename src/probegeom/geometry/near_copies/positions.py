"""Near-duplicates in activations: rows far nearer to each other than the spread of their domain
allows by chance."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probegeom.geometry.arrays import Flags, Floats, Integers, first_copies
from probegeom.geometry.near_copies.clusters import in_blocks
from probegeom.geometry.near_copies.signatures import mixed

WIDTH = 128
N_SAMPLED = 512
BLOCK_ROWS = 1024
# The shares of a domain at which its density is measured. Copies can fill a row's nearest ones.
SHARES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)
LEAST_RANK = 4
TINY = 1e-30
# Of the rows that are taken for near-duplicates, where a domain's density is otherwise smooth.
FALSE_SHARE = 0.02


def feature_scales(domains: Iterable[Floats]) -> Floats:
    """Interquartile ranges, which outliers do not move. No feature counts for more than the
    median one, since a dead one would count for most."""
    quartiles = [np.quantile(_some(rows), [0.25, 0.75], axis=0) for rows in domains]
    ranges = np.ptp(quartiles, axis=1).mean(axis=0)
    return np.asarray(np.maximum(ranges, np.median(ranges) or ranges.max() or 1), dtype=np.float32)


def project(rows: Floats, scales: Floats) -> Floats:
    """Features are added up under random signs, which keeps distances (Charikar et al., 2002)."""
    signs = 1 - 2 * (mixed(np.arange(len(scales), dtype=np.uint32)) % 2).astype(np.float32)
    points = np.zeros((len(rows), min(WIDTH, len(scales))), dtype=np.float32)
    for first in range(0, len(scales), WIDTH):
        part = np.s_[first : first + WIDTH]
        points[:, : len(scales[part])] += rows[:, part] * (signs[part] / scales[part])
    return points


@dataclass(frozen=True, eq=False)
class Positions:
    """Two `points` are near if each lies within the other's radius."""

    points: Floats
    radii: Floats

    @classmethod
    def of(cls, domains: Iterable[Floats]) -> "Positions":
        """From each domain's projected rows."""
        points = list(domains)
        return cls(np.concatenate(points), np.concatenate([*map(_radii, points)]))

    def near_pairs(self) -> Integers:
        """Between any two blocks of rows, each row's nearest in the other. Within a block, its
        nearest before it and its nearest after it."""
        centred, found = self.points - np.median(_some(self.points), axis=0), []
        starts = range(0, len(centred), BLOCK_ROWS)
        for first, second in combinations_with_replacement(starts, 2):
            here, there = np.s_[first : first + BLOCK_ROWS], np.s_[second : second + BLOCK_ROWS]
            squares = _squared_distances(centred[here], centred[there])
            if first == second:
                squares[np.tril_indices_from(squares)] = np.inf
            rows = np.flatnonzero(squares.min(axis=1) < self.radii[here] ** 2)
            columns = np.flatnonzero(squares.min(axis=0) < self.radii[there] ** 2)
            found.append(np.array([first + rows, second + squares[rows].argmin(axis=1)]))
            found.append(np.array([first + squares[:, columns].argmin(axis=0), second + columns]))
        return np.concatenate(found, axis=1).T

    def cover(self, points: Floats) -> Flags:
        """Whether each of other `points` lies within the radius of one of these."""
        found = np.zeros(len(points), dtype=bool)
        centre = np.median(_some(points), axis=0).astype(np.float64)
        starts = (range(0, len(one), BLOCK_ROWS) for one in (points, self.points))
        for first, second in product(*starts):
            here, there = np.s_[first : first + BLOCK_ROWS], np.s_[second : second + BLOCK_ROWS]
            squares = _squared_distances(points[here] - centre, self.points[there] - centre)
            found[here] |= (squares.clip(0) < self.radii[there] ** 2).any(axis=1)
        return found

    def apart(self, pairs: Integers) -> Floats:
        distances = [
            np.linalg.norm(self.points[i] - self.points[j], axis=1) for i, j in in_blocks(pairs)
        ]
        limits = self.radii[pairs].min(axis=1)
        apart = np.full(len(pairs), np.inf)
        np.divide(np.concatenate(distances), limits, out=apart, where=limits > 0)
        return apart


def _radii(points: Floats) -> Floats:
    """In m dimensions, the number of rows within a distance grows as its m-th power. So k rows
    within r give m from the distance of the 2k-th, and a chance of k(ε/r)ᵐ for one within ε.
    That chance is held to a false discovery rate, as by Benjamini and Hochberg (1995)."""
    distinct, places = np.unique(first_copies(points), return_inverse=True)
    n_rows, sampled = len(distinct), _some(np.arange(len(distinct)))
    ranks = np.array([int(share * len(sampled)) for share in SHARES])
    if len(ranks := ranks[ranks >= LEAST_RANK]) < 2:
        return np.zeros(len(points), dtype=np.float32)
    centred = points[distinct] - np.median(points[distinct[sampled]], axis=0).astype(np.float64)
    at_ranks, nearest = [], np.full((2, len(sampled)), np.inf)
    for block in np.array_split(centred, n_rows // BLOCK_ROWS + 1):
        distances = np.sqrt(_squared_distances(block, centred[sampled]).clip(TINY))
        at_ranks.append(np.sort(distances, axis=1)[:, ranks])
        nearest = np.partition(np.vstack([nearest, distances]), 1, axis=0)[:2]
    reach, counts = np.concatenate(at_ranks), ranks[:-1] * n_rows / len(sampled)
    powers = np.median(np.diff(np.log(reach)), axis=0) / np.diff(np.log(ranks))
    share = 1.0
    while True:
        radii = (reach[:, :-1] * (FALSE_SHARE * share / counts) ** powers).max(axis=1)
        if (found := max(np.mean(nearest[1] < radii[sampled]), 1 / n_rows)) >= share:
            return np.asarray(radii[places], dtype=np.float32)
        share = found


def _squared_distances(first: Floats, second: Floats) -> Floats:
    squares: Floats = -2 * first @ second.T
    squares += np.einsum("ij,ij->i", first, first)[:, None]
    squares += np.einsum("ij,ij->i", second, second)
    return squares


def _some(rows: NDArray[Any]) -> NDArray[Any]:
    return rows[np.random.default_rng(0).permutation(len(rows))[:N_SAMPLED]]
