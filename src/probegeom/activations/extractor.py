"""Running one model over rows of tokens, as quickly as is exact."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, get_args

import numpy as np
import torch

from probegeom.activations import layouts
from probegeom.activations.batching import Batch, sorted_batches
from probegeom.activations.checkpoint import load_config, load_tokenizer, stated_context
from probegeom.activations.devices import input_device
from probegeom.activations.hidden import Activations, Site, pool_batch
from probegeom.activations.identity import short_context
from probegeom.activations.loading import LoadedModel, load_model
from probegeom.activations.prefix_tree import Pack, group_packs, packs_as_batch
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import (
    Dtype,
    LayerChoice,
    ModelSettings,
    Pooling,
    resolve_layers,
)
from probegeom.activations.tokens import TokenRow, tokenize
from probegeom.data.chats import PooledPart
from probegeom.data.reading.arrow import is_in_memory
from probegeom.data.reading.domains import read_domain
from probegeom.errors import InputError, RowError, naming_model, suggest
from probegeom.geometry.arrays import Floats

Pooled = tuple[list[int], dict[Site, Activations]]


class OutOfMemoryError(InputError):
    """Of one row alone, which smaller batches cannot help."""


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
        self.context = stated_context(self.config, self.tokenizer)
        self.account = Account()
        self._batch_tokens = settings.batch_tokens
        self._tree_fault = None if settings.prefix_tree else "model.prefix_tree is off"
        self._short_context = short_context(self.config.to_dict())
        self._passed: list[tuple[int, int, int]] = []

    @cached_property
    def loaded(self) -> LoadedModel:
        return load_model(self.settings, depth=self.depth)

    def tokenize(self, prompts: Sequence[Prompt], *, any_length: bool = False) -> list[TokenRow]:
        """`any_length` is for a caller that cuts long rows into pieces."""
        limit = min(self.settings.max_tokens, self.context or sys.maxsize)
        limit = sys.maxsize if any_length else limit
        return list(map(self._shortened, tokenize(self.tokenizer, prompts, max_tokens=limit)))

    def _shortened(self, row: TokenRow) -> TokenRow:
        """Without what follows the pooled tokens, if that alone makes the row long."""
        if not self.is_long(row):
            return row
        cut = replace(row, ids=row.ids[: row.pooled["last"][0] + 1], is_reworked=True)
        return row if self.is_long(cut) else cut

    def _check_embeddings(self, rows: Sequence[TokenRow]) -> None:
        model, size = self.loaded.model, np.inf
        with suppress(NotImplementedError, AttributeError):  # A model's own code need not say.
            size = model.get_input_embeddings().num_embeddings
        for index, row in enumerate(rows):
            if (token := max(row.ids)) >= size:
                raise RowError(
                    index,
                    f"has the token {self.tokenizer.decode([token])!r}, for which "
                    "the model has no embedding. Save the model after resize_token_embeddings, "
                    "or use its own tokeniser.",
                )

    def is_long(self, row: TokenRow) -> bool:
        """Whether the row would change the rotations of shorter ones in its batch."""
        return len(row.ids) > (self._short_context or np.inf)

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
        self, rows: Sequence[TokenRow], sites: Collection[Site], direction: Floats | None = None
    ) -> Iterator[Pooled]:
        """Each batch's row numbers and arrays, as `pool_batch` gives them. Afterwards `account`
        describes these rows."""
        self.account = Account(tokens=sum(len(row.ids) for row in rows))
        # This loads the model, which smaller batches would not help to fit.
        self._check_embeddings(rows)
        waiting = dict(enumerate(rows))
        while waiting:
            long = [number for number, row in waiting.items() if self.is_long(row)]
            numbers = long or list(waiting)
            try:
                for done, arrays in self._passes(
                    [waiting[one] for one in numbers], sites, direction
                ):
                    indices = [numbers[row] for row in done]
                    _check_finite(arrays, indices)
                    for index in indices:
                        del waiting[index]
                    yield indices, arrays
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if self._batch_tokens == 1 or len(numbers) == 1:
                    raise OutOfMemoryError(
                        "Out of memory with one row at a time. Use a smaller model.dtype, shorter "
                        "rows or earlier layers, or a larger device."
                    ) from None
                self._batch_tokens //= 2

    def _passes(
        self, rows: list[TokenRow], sites: Collection[Site], direction: Floats | None
    ) -> Iterator[Pooled]:
        # What follows the last pooled token, such as the end of a turn, cannot affect it.
        needed = [row.ids[: row.pooled["last"][0] + 1] for row in rows]
        whole, budget = [row.ids for row in rows], self._batch_tokens
        fault = self._tree_fault or self.is_long(rows[0]) * "a row is past LongRoPE's short context"
        layout = (
            layouts.Layout(reason=fault)
            if fault
            else layouts.choose_layout(self.loaded.model, whole, needed, batch_tokens=budget)
        )
        if layout.packs:
            yield from self._tree_passes(layout.packs, rows, needed, sites, direction)
            return
        self.account.fallback = layout.reason
        for batch in sorted_batches(whole, batch_tokens=budget):
            yield list(batch.slots), self._run(batch, rows, sites, direction)

    def _tree_passes(
        self,
        packs: Sequence[Pack],
        rows: list[TokenRow],
        needed: list[list[int]],
        sites: Collection[Site],
        direction: Floats | None,
    ) -> Iterator[Pooled]:
        """Stops at the first sign of a fault, which leaves the other rows to sorted batches."""
        longest = max(range(len(rows)), key=lambda row: len(needed[row]))
        extra, rows = len(rows), [*rows, rows[longest]]
        # The extra row goes in even if it is not compared, so that no domain's passes, and with
        # them its rounding, depend on the domains before it.
        groups = group_packs(packs, batch_tokens=self._batch_tokens)
        groups, tried = layouts.with_trial_first(groups, extra, needed[longest])
        extent = max(map(len, packs)), len(needed[longest]), max(sites)[0]
        model = self.loaded.model
        for group in groups:
            batch = packs_as_batch(group, model.dtype, input_device(model))
            order = list(batch.slots)
            try:
                arrays = self._run(batch, rows, sites, direction)
            except Exception as failure:  # A model may fail on a custom mask in any way.
                if _is_out_of_memory(failure):
                    raise
                self._tree_fault = f"a trial pack raised {type(failure).__name__}"
                return
            if not all(np.isfinite(array).all() for array in arrays.values()):
                # A NaN spreads through a mask, so only plain batches can name its row.
                self._tree_fault = "a pack gave NaN or infinite values"
                return
            if not any(np.less_equal(extent, passed).all() for passed in self._passed):
                found = {site: arrays[site][[order.index(row) for row in tried]] for site in sites}
                error = layouts.error_against_singles(
                    self.loaded, found, [rows[row] for row in tried]
                )
                if not error <= layouts.tolerance(model.dtype):
                    self._tree_fault = f"a trial pack was off by {error:.2g} of a row's norm"
                    return
                self._passed.append(extent)
            real = np.not_equal(order, extra)
            yield (
                [row for row in order if row != extra],
                {site: one[real] for site, one in arrays.items()},
            )

    def _run(
        self,
        batch: Batch,
        rows: Sequence[TokenRow],
        sites: Collection[Site],
        direction: Floats | None,
    ) -> dict[Site, Activations]:
        arrays = pool_batch(self.loaded, batch, rows, sites, direction)
        self.account.computed_tokens += batch.inputs["input_ids"].numel()
        return arrays


def _is_out_of_memory(error: Exception) -> bool:
    # On the CPU and on MPS it is a plain RuntimeError.
    phrases = ("out of memory", "can't allocate memory")
    is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_typed or any(phrase in str(error) for phrase in phrases)


def _check_finite(arrays: dict[Site, Activations], indices: list[int]) -> None:
    for (layer, _), array in arrays.items():
        if len(faulty := np.flatnonzero(~np.isfinite(array).all(axis=1))):
            raise RowError(
                indices[faulty[0]],
                f"has NaN or infinite activations at layer {layer}. "
                "Try model.dtype=float32; if they remain, the checkpoint is damaged.",
            )


def extract(
    model: str | PathLike[str],
    texts: Any,
    *,
    layers: Sequence[int | str],
    pooling: Pooling = "last",
    dtype: Dtype = "auto",
    device: str = "auto",
    revision: str = "main",
    trust_remote_code: bool = False,
    pooled_part: PooledPart | None = None,
    base: str | PathLike[str] | None = None,
) -> dict[int, Activations]:
    """Map each of `layers` to a float32 array (n_rows, n_features), in the order of `texts`.

    `model` is a Hugging Face Hub id or a folder, of a model or of a LoRA adapter, whose own base
    model `base` replaces. Layer 0 is the embeddings, and layer k the output of block k, before any
    final norm; "50%" stands for the layer nearest to half the depth. `dtype` is the one that the
    model computes in. `texts` is a list of texts and chats, or a DataFrame or Dataset. A chat, as a
    list of `{"role": ..., "content": ...}`, is pooled over its last reply, or over that reply's
    `pooled_part`: "answer", "reasoning" or "both".
    """
    if is_in_memory(texts):
        texts = _texts_in(texts)
    if isinstance(texts, str | Mapping) or not len(texts) or not len(layers):
        raise InputError("texts and layers must be lists with one item or more.")
    if pooling not in get_args(Pooling):
        raise InputError(f"Unknown pooling '{pooling}'. {suggest(pooling, get_args(Pooling))}")
    if pooled_part not in (None, *get_args(PooledPart)):
        hint = suggest(str(pooled_part), get_args(PooledPart))
        raise InputError(f"Unknown pooled_part '{pooled_part}'. {hint}")
    names = {"name": str(model), "revision": revision, "base": base and str(base)}
    # A study states an adapter's commit together with its base's.
    if joined := re.fullmatch(r"([0-9a-f]{40})\+(\S+)", revision):
        names |= {"revision": joined[1], "base_revision": joined[2]}
    running = {"dtype": dtype, "device": device, "trust_remote_code": trust_remote_code}
    wanted = LayerChoice.checked({"layers": [*layers]}).layers
    extractor = Extractor(ModelSettings.checked(names | running))
    with naming_model(str(model)):
        chosen = resolve_layers(wanted, extractor.config.num_hidden_layers)
    extractor.depth = chosen[-1]
    rows = extractor.tokenize([Prompt.of(text, pooled_part) for text in texts])
    pooled = extractor.pool(rows, [(layer, pooling) for layer in chosen])
    return {layer: pooled[layer, pooling] for layer in chosen}


def _texts_in(table: Any) -> list[Any]:
    unused = dict.fromkeys(("label_column", "true_column", "domain_column"), "")
    try:
        texts = read_domain(table, None, trim=False, **unused).texts
    except InputError as error:
        raise InputError(f"{error} Give one column, or read_domain(table, ...).texts.") from None
    if len(texts) != len(table):
        raise InputError(
            f"{len(table) - len(texts)} rows have no text, so the activations would not line up "
            "with the rows. Drop them first."
        )
    return texts
