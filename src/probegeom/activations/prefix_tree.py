"""Packing rows so that each distinct prefix is computed once.

In a causal model a token's state depends only on the tokens before it. Sorted rows walk their
prefix tree depth first, so the tree's nodes can stand in one sequence, each at its own depth as
its position and attending to its ancestors only. Nothing is approximated.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from probegeom.activations.batching import Batch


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


def build_packs(sequences: Sequence[Sequence[int]], *, pack_tokens: int) -> list[Pack]:
    """A pack outgrows `pack_tokens` only for a single row that is longer."""
    packs = [Pack()]
    previous: Sequence[int] = []
    path: list[int] = []
    for row in sorted(range(len(sequences)), key=lambda row: tuple(sequences[row])):
        sequence = sequences[row]
        differing = (i for i, (a, b) in enumerate(zip(previous, sequence, strict=False)) if a != b)
        shared = next(differing, len(previous))
        n_new = len(sequence) - shared
        if packs[-1].ids and n_new and len(packs[-1]) + n_new > pack_tokens:
            packs.append(Pack())
            shared = 0
        packs[-1].add(row, sequence, path[:shared])
        previous, path = sequence, packs[-1].paths[row]
    return packs


def tree_batches(packs: Sequence[Pack], dtype: torch.dtype, *, batch_tokens: int) -> Iterator[Batch]:
    """As many packs of like size a pass as `batch_tokens` allows."""
    ordered = sorted(packs, key=len, reverse=True)
    while ordered:
        count = max(batch_tokens // len(ordered[0]), 1)
        yield _as_batch(ordered[:count], dtype)
        del ordered[:count]


def _as_batch(packs: Sequence[Pack], dtype: torch.dtype) -> Batch:
    width = max(map(len, packs))

    def padded(column: str, fill: range | list[int]) -> torch.Tensor:
        return torch.tensor([getattr(pack, column) + list(fill[len(pack) :]) for pack in packs])

    nodes = torch.arange(width)[:, None]
    # The few nodes that even out a batch are roots without children.
    visible = (nodes.T <= nodes) & (nodes < padded("ends", range(1, width + 1))[:, None, :])
    # Additive, and in the model's dtype: eager attention would add a boolean mask as 0 and 1.
    mask = torch.zeros(visible.shape, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)
    inputs = {
        "input_ids": padded("ids", [0] * width),
        "position_ids": padded("depths", [0] * width),
        "attention_mask": mask[:, None],
    }
    slots: dict[int, Sequence[int]] = {
        row: [line * width + node for node in path]
        for line, pack in enumerate(packs)
        for row, path in pack.paths.items()
    }
    return Batch(inputs, slots)
