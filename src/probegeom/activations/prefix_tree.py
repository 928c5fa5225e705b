"""Packing rows so that each distinct prefix is computed once.

In a causal model a token's state depends only on the tokens before it. Sorted rows walk their
prefix tree depth first, so the tree's nodes can stand in one sequence, each at its own depth as
its position and attending to its ancestors only. Nothing is approximated.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from os.path import commonprefix
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from probegeom.activations.batching import Batch

BLOCK = 32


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
        self._shared = [0, *(len(commonprefix(pair)) for pair in pairwise(ordered))]  # noqa: RUF071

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
        "attention_mask": _tree_mask(padded("ends", range(1, width + 1)), dtype, device),
    }
    slots: dict[int, Sequence[int]] = {
        row: [line * width + node for node in path]
        for line, pack in enumerate(packs)
        for row, path in pack.paths.items()
    }
    return Batch(inputs, slots, is_packed=True)


class TreeMask(torch.Tensor):
    """An ordinary additive mask (lines, 1, width, width), and to any other use only that.

    In depth-first order, a block of nodes sees only itself and the ancestors of its first node.
    So when PyTorch's attention is given this mask, it runs on each block with just those keys:
    the same sums, at a cost that grows with the rows' length and not with the pack's.
    """

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            is_attention = func is scaled_dot_product_attention and len(args) == 3
            if is_attention and isinstance(kwargs.get("attn_mask"), cls):
                return _attend_by_blocks(*args, **kwargs)
            return func(*args, **kwargs)


def _tree_mask(ends: torch.Tensor, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """From `ends` (lines, width), where the width is a multiple of BLOCK; see `Pack`."""
    n_lines, width = ends.shape
    nodes = torch.arange(width, device=device)[:, None]
    visible = (nodes >= nodes.T) & (nodes < ends.to(device)[:, None, :])
    # Additive, and in the model's dtype: eager attention would add a boolean mask as 0 and 1.
    mask = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)

    seen = visible.view(-1, BLOCK, width).any(dim=1)
    if (n_keys := int(seen.sum(dim=1).max())) > width // 2:
        return mask[:, None]
    # Blocks that see fewer keys are filled up with hidden ones.
    keys = seen.to(torch.uint8).argsort(dim=1, descending=True, stable=True)[:, :n_keys]
    lines = torch.arange(n_lines, device=device).repeat_interleave(width // BLOCK)
    sparse: Any = mask[:, None].as_subclass(TreeMask)
    sparse.block_keys = (keys + width * lines[:, None]).flatten()
    sparse.block_mask = mask.view(-1, BLOCK, width).take_along_dim(keys[:, None], dim=2)
    return sparse  # type: ignore[no-any-return]


def _attend_by_blocks(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attn_mask: Any, **options: Any
) -> torch.Tensor:
    """The tensors are (lines, heads, width, size); each block becomes a line of its own."""
    n_lines, _, width, _ = query.shape
    n_blocks = len(attn_mask.block_mask)

    def by_block(states: torch.Tensor, picks: torch.Tensor | None) -> torch.Tensor:
        nodes = states.transpose(1, 2).flatten(0, 1)
        picked = nodes if picks is None else nodes.index_select(0, picks)
        return picked.view(n_blocks, -1, *picked.shape[1:]).transpose(1, 2)

    attended = scaled_dot_product_attention(
        by_block(query, None),
        by_block(key, attn_mask.block_keys),
        by_block(value, attn_mask.block_keys),
        attn_mask=attn_mask.block_mask[:, None],
        **options,
    )
    return attended.transpose(1, 2).reshape(n_lines, width, *attended.shape[1::2]).transpose(1, 2)
