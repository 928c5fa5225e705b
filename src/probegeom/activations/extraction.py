"""Pooled hidden states for rows of text."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate
from os import PathLike
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from probegeom.activations.batching import Batch, sorted_batches
from probegeom.activations.hidden import visit_layers
from probegeom.activations.loading import load_config, load_model, load_tokenizer
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import Dtype, ModelSettings, Pooling, resolve_layers
from probegeom.activations.tokens import TokenRow, tokenize
from probegeom.errors import InputError, suggest

Activations = NDArray[np.float32]
Site = tuple[int, Pooling]


class Extractor:
    """One model, whose weights load only once the rows have been checked."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.config = load_config(settings)
        self.tokenizer = load_tokenizer(settings)

    @cached_property
    def model(self) -> Any:
        return load_model(self.settings)

    def tokenize(self, prompts: Sequence[Prompt]) -> list[TokenRow]:
        positions = getattr(self.config, "max_position_embeddings", None) or np.inf
        # RoBERTa counts two reserved positions, which only its tokeniser knows.
        if self.tokenizer.model_max_length == positions - 2:
            positions -= 2
        limit = int(min(self.settings.max_tokens, positions))
        return tokenize(self.tokenizer, prompts, max_tokens=limit)

    def pool(
        self,
        rows: Sequence[TokenRow],
        sites: Collection[Site],
        progress: Callable[[int], object] = lambda n_rows: None,
    ) -> dict[Site, Activations]:
        """A float32 array (n_rows, n_features) for each layer and pooling, from one pass."""
        pooled: dict[Site, Activations] = {}

        def keep(batch: Batch, layer: int, states: torch.Tensor) -> None:
            for site in (site for site in sites if site[0] == layer):
                if site not in pooled:
                    pooled[site] = np.empty((len(rows), states.shape[1]), dtype=np.float32)
                pooled[site][list(batch.slots)] = _pool_batch(states, batch, rows, site)

        sequences = [row.ids for row in rows]
        layers = {layer for layer, _ in sites}
        for batch in sorted_batches(sequences, batch_tokens=self.settings.batch_tokens):
            visit_layers(self.model, batch.inputs, layers, partial(keep, batch))
            progress(len(batch.slots))
        return pooled


def extract(
    model: str | PathLike[str],
    texts: Sequence[str | Sequence[Mapping[str, str]]],
    *,
    layers: Sequence[int],
    pooling: Pooling = "last",
    dtype: Dtype = "auto",
    device: str = "auto",
    revision: str = "main",
    trust_remote_code: bool = False,
) -> dict[int, Activations]:
    """Map each of `layers` to a float32 array (n_rows, n_features), in the order of `texts`.

    `model` is a Hugging Face Hub id or a folder. Layer 0 is the embeddings, and layer k the
    output of block k, before any final norm. `dtype` is the one that the model computes in.
    A chat, as a list of `{"role": ..., "content": ...}`, is pooled over its last reply.
    """
    if isinstance(texts, str) or not len(texts) or not len(layers):
        raise InputError("texts and layers must be lists with one item or more.")
    if pooling not in get_args(Pooling):
        raise InputError(f"Unknown pooling '{pooling}'. {suggest(pooling, get_args(Pooling))}")
    values = {"name": str(model), "dtype": dtype, "device": device, "revision": revision}
    extractor = Extractor(ModelSettings.checked(values | {"trust_remote_code": trust_remote_code}))
    chosen = resolve_layers(list(layers), extractor.config.num_hidden_layers)
    rows = extractor.tokenize([Prompt.of(text) for text in texts])
    pooled = extractor.pool(rows, [(layer, pooling) for layer in chosen])
    return {layer: pooled[layer, pooling] for layer in chosen}


def _pool_batch(
    states: torch.Tensor, batch: Batch, rows: Sequence[TokenRow], site: Site
) -> Activations:
    layer, pooling = site
    bags = [[slots[p] for p in rows[row].pooled[pooling]] for row, slots in batch.slots.items()]
    chosen = states[[slot for bag in bags for slot in bag]].float().cpu().numpy()
    sizes = [len(bag) for bag in bags]
    with np.errstate(invalid="ignore"):
        sums = np.add.reduceat(chosen, [0, *accumulate(sizes[:-1])], dtype=np.float64)
    means: Activations = (sums / np.array(sizes)[:, None]).astype(np.float32)
    for row, mean in zip(batch.slots, means, strict=True):
        if not np.isfinite(mean).all():
            raise InputError(
                f"Row {row + 1} has NaN or infinite activations at layer {layer}. Try "
                "model.dtype=float32; if they remain, the checkpoint is damaged."
            )
    return means
