"""Running one model over rows of tokens, as quickly as is exact."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from probegeom.activations.batching import Batch, sorted_batches
from probegeom.activations.hidden import Activations, Site, pool_batch
from probegeom.activations.layouts import Layout, choose_layout
from probegeom.activations.loading import LoadedModel, load_config, load_model, load_tokenizer
from probegeom.activations.prefix_tree import tree_batches
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import ModelSettings
from probegeom.activations.tokens import TokenRow, tokenize
from probegeom.activations.trial import tolerance, tree_error
from probegeom.errors import InputError


@dataclass
class Account:
    """How a set of rows was computed. `fallback` is why it was not by the prefix tree."""

    fallback: str | None = None
    tokens: int = 0
    computed_tokens: int = 0


class Extractor:
    """One model, whose first `depth` blocks load only once the rows have been checked."""

    def __init__(self, settings: ModelSettings, *, depth: int | None = None) -> None:
        self.settings = settings
        self.depth = depth
        self.config = load_config(settings)
        self.tokenizer = load_tokenizer(settings)
        self.account = Account()
        self._batch_tokens = settings.batch_tokens
        self._tree_fault = None if settings.prefix_tree else "model.prefix_tree is off"
        self._tried: list[tuple[int, int, int]] = []

    @cached_property
    def loaded(self) -> LoadedModel:
        return load_model(self.settings, depth=self.depth)

    def tokenize(self, prompts: Sequence[Prompt]) -> list[TokenRow]:
        positions = getattr(self.config, "max_position_embeddings", None) or np.inf
        # RoBERTa counts two reserved positions, which only its tokeniser knows.
        if self.tokenizer.model_max_length == positions - 2:
            positions -= 2
        limit = int(min(self.settings.max_tokens, positions))
        return tokenize(self.tokenizer, prompts, max_tokens=limit)

    def pool(self, rows: Sequence[TokenRow], sites: Collection[Site]) -> dict[Site, Activations]:
        """A float32 array (n_rows, n_features) for each layer and pooling."""
        pooled: dict[Site, Activations] = {}
        for indices, arrays in self.stream(rows, sites):
            for site, array in arrays.items():
                if site not in pooled:
                    pooled[site] = np.empty((len(rows), array.shape[1]), dtype=np.float32)
                pooled[site][indices] = array
        return pooled

    def stream(
        self, rows: Sequence[TokenRow], sites: Collection[Site]
    ) -> Iterator[tuple[list[int], dict[Site, Activations]]]:
        """Each batch's row numbers and arrays. Afterwards `account` describes these rows."""
        self.account = Account(tokens=sum(len(row.ids) for row in rows))
        loaded = self.loaded
        waiting = dict(enumerate(rows))
        while waiting:
            numbers, left = list(waiting), list(waiting.values())
            try:
                for batch in self._batches(left, sites):
                    arrays = pool_batch(loaded, batch, left, sites)
                    if batch.is_packed and not all(np.isfinite(a).all() for a in arrays.values()):
                        # A NaN spreads through a mask, so only plain batches can name its row.
                        self._tree_fault = "a pack gave NaN or infinite values"
                        break
                    indices = [numbers[row] for row in batch.slots]
                    _check_finite(arrays, indices)
                    self.account.computed_tokens += batch.inputs["input_ids"].numel()
                    for index in indices:
                        del waiting[index]
                    yield indices, arrays
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if self._batch_tokens == 1:
                    raise InputError(
                        "Out of memory with one row at a time. Use a smaller model.dtype, shorter "
                        "rows or earlier layers, or a larger device."
                    ) from None
                self._batch_tokens //= 2

    def _batches(self, rows: Sequence[TokenRow], sites: Collection[Site]) -> Iterator[Batch]:
        layout = self._layout(rows, sites)
        self.account.fallback = layout.reason or self.account.fallback
        if layout.packs:
            dtype = self.loaded.model.dtype
            return tree_batches(layout.packs, dtype, batch_tokens=self._batch_tokens)
        return sorted_batches([row.ids for row in rows], batch_tokens=self._batch_tokens)

    def _layout(self, rows: Sequence[TokenRow], sites: Collection[Site]) -> Layout:
        if self._tree_fault:
            return Layout(reason=self._tree_fault)
        # What follows the last pooled token, such as the end of a turn, cannot affect it.
        needed = [row.ids[: row.pooled["last"][0] + 1] for row in rows]
        whole = [row.ids for row in rows]
        layout = choose_layout(self.loaded.model, whole, needed, batch_tokens=self._batch_tokens)
        if not layout.packs:
            return layout
        reach = max(map(len, layout.packs)), max(map(len, needed)), max(sites)[0]
        if not any(np.less_equal(reach, tried).all() for tried in self._tried):
            self._tree_fault = self._find_fault(layout, rows, needed, sites)
            self._tried.append(reach)
        return Layout(reason=self._tree_fault) if self._tree_fault else layout

    def _find_fault(
        self,
        layout: Layout,
        rows: Sequence[TokenRow],
        needed: list[list[int]],
        sites: Collection[Site],
    ) -> str | None:
        try:
            error = tree_error(self.loaded, layout.packs, rows, needed, sites)
        except Exception as failure:  # A model may fail on a custom mask in any way.
            if _is_out_of_memory(failure):
                raise
            return f"a trial pack raised {type(failure).__name__}"
        if error <= tolerance(self.loaded.model.dtype):
            return None
        return f"a trial pack differed from single rows by {error:.2g} of their norm"


def _is_out_of_memory(error: Exception) -> bool:
    # On the CPU and on MPS it is a plain RuntimeError.
    phrases = ("out of memory", "can't allocate memory")
    is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_typed or any(phrase in str(error) for phrase in phrases)


def _check_finite(arrays: dict[Site, Activations], indices: list[int]) -> None:
    for (layer, _), array in arrays.items():
        if len(faulty := np.flatnonzero(~np.isfinite(array).all(axis=1))):
            raise InputError(
                f"Row {indices[faulty[0]] + 1} has NaN or infinite activations at layer {layer}. "
                "Try model.dtype=float32; if they remain, the checkpoint is damaged."
            )
