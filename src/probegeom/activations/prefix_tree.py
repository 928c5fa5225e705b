"""Packing rows so that each distinct prefix is computed once.

In a causal model a token's state depends only on the tokens before it. Sorted rows walk their
prefix tree depth first, so the tree's nodes can stand in one sequence, each at its own depth as
its position and attending to its ancestors only. Nothing is approximated.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import torch

from probegeom.activations.batching import Batch
from probegeom.activations.tree_mask import BLOCK, tree_mask


@dataclass
class Pack:
    """Nodes in depth-first order. Node j is an ancestor of node i, or i itself, exactly if
    j <= i < ends[j]. `paths` has the nodes of each row."""

    ids: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    paths: dict[int, list[int]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def add(self, row: int, sequence: Sequence[int], shared: list[int]) -> None:
        """Add a row whose first nodes, `shared`, are already here."""
        path = shared + list(range(len(self), len(self) + len(sequence) - len(shared)))
        self.ids += sequence[len(shared) :]
        self.depths += range(len(shared), len(sequence))
        self.ends += [0] * (len(sequence) - len(shared))
        for node in path:
            self.ends[node] = len(self)
        self.paths[row] = path


class PrefixTree:
    """Rows in sorted order, each with the number of tokens that it shares with the one before."""

    def __init__(self, sequences: Sequence[list[int]]) -> None:
        self._sequences = sequences
        self._order = sorted(range(len(sequences)), key=sequences.__getitem__)
        ordered = [sequences[row] for row in self._order]
        self._shared = [0, *(_common_length(*pair) for pair in pairwise(ordered))]

    def pack_lengths(self, pack_tokens: int) -> list[int]:
        return list({number: length for _, _, number, length in self._place(pack_tokens)}.values())

    def packs(self, pack_tokens: int) -> list[Pack]:
        packs: dict[int, Pack] = defaultdict(Pack)
        path: list[int] = []
        for row, shared, number, _ in self._place(pack_tokens):
            packs[number].add(row, self._sequences[row], path[:shared])
            path = packs[number].paths[row]
        return list(packs.values())

    def _place(self, pack_tokens: int) -> Iterator[tuple[int, int, int, int]]:
        """Each row, the nodes that it reuses, its pack's number, and that pack's length so far.
        A pack outgrows `pack_tokens` only for a single row that is longer."""
        number = length = 0
        for row, shared in zip(self._order, self._shared, strict=True):
            size = len(self._sequences[row])
            if length and size > shared and length + size - shared > pack_tokens:
                number, length, shared = number + 1, 0, 0
            length += size - shared
            yield row, shared, number, length


def _common_length(first: list[int], second: list[int]) -> int:
    differing = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def group_packs(packs: Sequence[Pack], *, batch_tokens: int) -> list[list[Pack]]:
    """As many packs of like size a pass as `batch_tokens` allows."""
    waiting, groups = sorted(packs, key=len, reverse=True), []
    while waiting:
        groups.append(waiting[: max(batch_tokens // len(waiting[0]), 1)])
        del waiting[: len(groups[-1])]
    return groups


def packs_as_batch(packs: Sequence[Pack], dtype: torch.dtype, device: torch.device) -> Batch:
    width = -(-max(map(len, packs)) // BLOCK) * BLOCK

    def padded(column: str, fill: range | list[int]) -> torch.Tensor:
        return torch.tensor([getattr(pack, column) + list(fill[len(pack) :]) for pack in packs])

    inputs = {
        "input_ids": padded("ids", [0] * width),
        "position_ids": padded("depths", [0] * width),
        # The few nodes that fill the last block are roots without children.
        "attention_mask": tree_mask(padded("ends", range(1, width + 1)), dtype, device),
    }
    slots: dict[int, Sequence[int]] = {
        row: [line * width + node for node in path]
        for line, pack in enumerate(packs)
        for row, path in pack.paths.items()
    }
    return Batch(inputs, slots, is_packed=True)
