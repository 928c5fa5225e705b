"""The attention mask of a pack, which lets attention skip what it hides."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

BLOCK = 32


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


def tree_mask(ends: torch.Tensor, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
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
