"""Choosing between the prefix tree and sorted batches."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from probegeom.activations.prefix_tree import Pack, PrefixTree
from probegeom.activations.tree_mask import BLOCK

# A custom mask replaces these windows, so they must not bind.
WINDOW_KEYS = ("sliding_window", "attention_chunk_size", "window_size")
# These follow a token's place in the pack, whatever its position id.
PACK_LIMIT_KEYS = ("window_size", "max_position_embeddings")
ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
PACK_SIZES = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
# Attending to `width / ATTENTION_COST` keys takes as long as the rest of a token's block. This was
# measured on a CPU, and the best pack size is not sensitive to it.
ATTENTION_COST = 1.2
MIN_SAVING = 0.1


@dataclass(frozen=True)
class Layout:
    """Packs of the prefix tree, or none and the reason for using sorted batches."""

    packs: Sequence[Pack] = ()
    reason: str | None = None


def choose_layout(
    model: Any, whole: Sequence[list[int]], needed: Sequence[list[int]], *, batch_tokens: int
) -> Layout:
    """`needed` is each of the `whole` rows up to its last pooled token."""
    config = model.config.get_text_config()
    longest = max(map(len, needed))
    if reason := _obstacle(model, config, longest):
        return Layout(reason=reason)

    # Only PyTorch's own attention lets the mask skip the keys that a block of tokens cannot see.
    most_keys = longest + BLOCK if config._attn_implementation == "sdpa" else math.inf

    def cost(lengths: Sequence[int]) -> float:
        keys = (most_keys if 2 * most_keys <= n else n for n in lengths)
        shares = (1 + ATTENTION_COST * count / config.hidden_size for count in keys)
        return sum(n * share for n, share in zip(lengths, shares, strict=True))

    # One pack also takes the longest row, for the trial, and is filled up to a whole block.
    limits = [limit - longest - BLOCK for limit in _settings(config, PACK_LIMIT_KEYS)]
    if min(limits, default=PACK_SIZES[0]) < PACK_SIZES[0]:
        return Layout(reason="the model's attention window leaves no room for a pack")
    sizes = [size for size in PACK_SIZES if size <= min([batch_tokens, *limits])]
    tree = PrefixTree(needed)
    costs = {size: cost(tree.pack_lengths(size)) for size in sizes}
    distinct = [len(sequence) for sequence in set(map(tuple, whole))]
    if not costs or min(costs.values()) > (1 - MIN_SAVING) * cost(distinct):
        return Layout(reason="the rows share too little for packing to pay")
    return Layout(tree.packs(min(costs, key=costs.__getitem__)))


def _obstacle(model: Any, config: Any, longest: int) -> str | None:
    is_masked_model = config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if is_masked_model and not getattr(config, "is_decoder", False):
        return "the model is an encoder"
    if set(getattr(config, "layer_types", None) or ()) - ATTENTION_LAYERS:
        return "the model has layers other than attention"
    if "position_ids" not in inspect.signature(model.forward).parameters:
        return "the model takes no position ids"
    for window in _settings(config, WINDOW_KEYS):
        if longest > window:
            return f"a row is longer than the model's attention window of {window} tokens"
    return None


def _settings(config: Any, keys: Sequence[str]) -> list[int]:
    values = (getattr(config, key, None) for key in keys)
    return [value for value in values if isinstance(value, int) and value > 0]
