"""Near-duplicates in words: rows that share at least half of their words and pairs of words.

The share is Jaccard's, estimated by MinHash (Broder, 1997). Only whole numbers are used, so every
machine finds the same rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.near_copies.clusters import in_blocks, is_large

Hashes = NDArray[np.uint32]

N_SLOTS = 128
LEAST_SHARED = 0.5
N_COUNTERS = 2**22
# Each takes a kilobyte while its minima are sought.
BLOCK_SHINGLES = 1024


def mixed(values: Hashes) -> Hashes:
    """MurmurHash3's finaliser, after which every bit depends on every other."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        values = (values ^ values >> shift) * np.uint32(factor)
    return np.asarray(values ^ values >> 16, dtype=np.uint32)


_FACTORS = mixed(np.arange(1, 2 * N_SLOTS + 1, dtype=np.uint32)) | 1


def shingles(words: Hashes) -> Hashes:
    """The distinct words of a row, and its pairs of neighbouring words."""
    return np.unique(mixed(np.concatenate([words, words[:-1] * _FACTORS[0] + words[1:]])))


def common_shingles(rows: Iterable[Hashes]) -> Hashes:
    """Those that a large share of the rows have, by their places among N_COUNTERS."""
    counts, n_rows = np.zeros(N_COUNTERS, dtype=np.int32), 0
    for row in rows:
        counts[row % N_COUNTERS] += 1
        n_rows += 1
    return np.flatnonzero(is_large(counts, n_rows)).astype(np.uint32)


@dataclass(frozen=True, eq=False)
class Signatures:
    """Each of a row's `slots` is one byte of two of its minima, so two rows agree in it with the
    square of their share. No single word can be read back from such a byte."""

    slots: NDArray[np.uint8]

    @classmethod
    def of(cls, rows: Iterable[Hashes], common: Hashes) -> "Signatures":
        """From each row's shingles. A row that has none but `common` ones is known by them all."""
        is_common = np.zeros(N_COUNTERS, dtype=bool)
        is_common[common] = True
        return cls(np.fromiter((_slots(row, is_common) for row in rows), (np.uint8, N_SLOTS)))

    def near_pairs(self) -> Integers:
        """Sorted by any four slots, rows that agree in the first of them become neighbours."""
        n_rows, found = len(self.slots), np.empty(0, dtype=np.int64)
        for first in range(N_SLOTS):
            columns = self.slots.take(range(first, first + 4), axis=1, mode="wrap")
            order = np.argsort(columns.view(">u4").ravel(), kind="stable")
            pairs = np.sort(np.column_stack([order[:-1], order[1:]]))
            found = np.union1d(found, pairs[self.apart(pairs) <= 1] @ [n_rows, 1])
        return np.column_stack(np.divmod(found, n_rows))

    def apart(self, pairs: Integers) -> Floats:
        agreeing = [
            (self.slots[i] == self.slots[j]).sum(axis=1, dtype=np.uint8)
            for i, j in in_blocks(pairs)
        ]
        apart: Floats = (1 - np.sqrt(np.concatenate(agreeing) / N_SLOTS)) / (1 - LEAST_SHARED)
        return apart


def _slots(row: Hashes, is_common: Flags) -> NDArray[np.uint8]:
    kept = row[~is_common[row % N_COUNTERS]]
    kept = kept if len(kept) else row.sum(dtype=np.uint32, keepdims=True)
    blocks = (kept[i : i + BLOCK_SHINGLES, None] for i in range(0, len(kept), BLOCK_SHINGLES))
    minima = reduce(np.minimum, ((block * _FACTORS).min(axis=0) for block in blocks))
    return (mixed(minima[:N_SLOTS] + minima[N_SLOTS:]) >> 24).astype(np.uint8)
