"""Choosing between the prefix tree and sorted batches, and trying the choice on single rows."""

import inspect
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from probegeom.activations.batching import sorted_batches
from probegeom.activations.hidden import pool_batch
from probegeom.activations.loading import LoadedModel
from probegeom.activations.prefix_tree import BLOCK, Pack, PrefixTree
from probegeom.activations.readouts import PooledState, Readings
from probegeom.activations.token_row import TokenRow

# A custom mask replaces these windows, so they must not bind.
WINDOW_KEYS = ("sliding_window", "attention_chunk_size", "window_size")
# These follow a token's place in the pack, whatever its position id.
PACK_LIMIT_KEYS = ("window_size", "max_position_embeddings")
ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
PACK_SIZES = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
# Attending to `width / ATTENTION_COST` keys takes as long as the rest of a token's block. This was
# measured on a CPU, and the best pack size is not sensitive to it.
ATTENTION_COST = 1.2
# A pack's mask grows with the square of its length.
LONGEST_PACKED_ROW = 8192
MIN_SAVING = 0.1
N_TRIED_ROWS = 3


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
    if config._attn_implementation not in ("sdpa", "eager"):  # A user's own model may have any.
        return "the model's attention takes no custom mask"
    if longest > LONGEST_PACKED_ROW:
        return f"a row is longer than {LONGEST_PACKED_ROW} tokens"
    for window in _settings(config, WINDOW_KEYS):
        if longest > window:
            return f"a row is longer than the model's attention window of {window} tokens"
    return None


def attention_fits(loaded: LoadedModel, length: int) -> bool:
    """Whether the CPU has room for what grows with the square of a row's length. A GPU raises an
    error when it has not, but here the system may kill the process instead."""
    config = loaded.model.config.get_text_config()
    if config._attn_implementation != "sdpa":
        n_matrices = 2 * getattr(config, "num_attention_heads", 0)  # Products and their softmax.
    elif any(length >= window for window in _settings(config, WINDOW_KEYS)):
        n_matrices = 2  # A window needs a mask, which is copied.
    else:
        n_matrices = 0
    needed = n_matrices * length**2 * torch.float32.itemsize
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return loaded.device.type != "cpu" or needed <= memory / 2


def _settings(config: Any, keys: Sequence[str]) -> list[int]:
    values = (getattr(config, key, None) for key in keys)
    return [value for value in values if isinstance(value, int) and value > 0]


def tolerance(dtype: torch.dtype) -> float:
    """The relative error that rounding can explain."""
    return 1e-4 if dtype == torch.float32 else 0.05


def with_trial_first(
    groups: list[list[Pack]], extra_row: int, longest: list[int]
) -> tuple[list[list[Pack]], list[int]]:
    """Move the fullest branching pack to the end of the first pass, and add the longest row to it
    as `extra_row`. Also gives that pack's last rows: faults of windows and positions show only far
    into a pack, and only in long rows."""
    trial = max(
        (pack for group in groups for pack in group), key=lambda p: (len(p.paths) > 1, len(p))
    )
    trial.add(extra_row, longest, shared=[])
    ordered = sorted(groups, key=lambda group: not any(pack is trial for pack in group))
    ordered[0].sort(key=lambda pack: pack is trial)
    return ordered, list(trial.paths)[-N_TRIED_ROWS:]


def error_against_singles(
    loaded: LoadedModel,
    found: Readings,
    rows: Mapping[int, TokenRow],
    states: Collection[PooledState],
) -> float:
    """The worst distance of the `states` that were `found` for one of `rows` from those of that
    row run alone, relative to their norm."""
    errors = []
    for number, row in rows.items():
        (batch,) = sorted_batches([row.ids], batch_tokens=1)
        for state, alone in pool_batch(loaded, batch, [row], states)[0].items():
            with np.errstate(invalid="ignore"):
                distance = np.linalg.norm(found[number][state] - alone)
                errors.append(distance / (np.linalg.norm(alone) or 1))
    return float(np.max(errors))
