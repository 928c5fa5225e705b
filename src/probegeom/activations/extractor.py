"""Running one model over rows of tokens, as quickly as is exact."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import torch

from probegeom.activations import layouts
from probegeom.activations.batching import Batch, sorted_batches
from probegeom.activations.borrowed import Borrowed, borrow
from probegeom.activations.checkpoint import load_config, load_tokenizer, stated_context
from probegeom.activations.devices import input_device
from probegeom.activations.hidden import pool_batch
from probegeom.activations.hub import is_commit
from probegeom.activations.identity import short_context
from probegeom.activations.loading import LoadedModel, load_model
from probegeom.activations.model_record import weights_of
from probegeom.activations.prefix_tree import Pack, group_packs, packs_as_batch
from probegeom.activations.prompts import Prompt
from probegeom.activations.readouts import Activations, PooledState, Readings, Readout
from probegeom.activations.settings import Dtype, Layers, ModelSettings, Pooling, resolve_layers
from probegeom.activations.tokens import TokenRow, tokenize_numbered
from probegeom.data.chats import PooledPart
from probegeom.data.reading.arrow import is_in_memory
from probegeom.data.reading.domains import read_domain
from probegeom.errors import InputError, RowError
from probegeom.settings import Settings


class OutOfMemoryError(InputError):
    """Of one row alone, which smaller batches cannot help."""


@dataclass
class Account:
    """How a set of rows was computed. `fallback` is why it was not by the prefix tree."""

    fallback: str | None = None
    tokens: int = 0
    computed_tokens: int = 0


class Extractor:
    """One model, to be read at `layers`. Its blocks up to the deepest of them load only once the
    rows have been checked. Rows come and go under the caller's numbers, which errors name.
    A `borrowed` model runs in place of the one that `settings` name."""

    def __init__(
        self, settings: ModelSettings, layers: Layers = "all", borrowed: Borrowed | None = None
    ) -> None:
        config = borrowed.model.config.get_text_config() if borrowed else load_config(settings)
        self.settings, self._borrowed = settings, borrowed
        self.layers = resolve_layers(layers, config.num_hidden_layers)
        self.tokenizer = borrowed.find_tokenizer(settings) if borrowed else load_tokenizer(settings)
        self.context = stated_context(config, self.tokenizer)
        self.max_tokens = min(settings.max_tokens, self.context or sys.maxsize)
        self.account = Account()
        self._batch_tokens = settings.batch_tokens
        self._tree_fault = None if settings.prefix_tree else "model.prefix_tree is off"
        # A row that is longer would change the rotations of shorter ones in its batch.
        self._short_context = short_context(config.to_dict()) or sys.maxsize
        self._passed: list[tuple[int, int, int]] = []

    @cached_property
    def loaded(self) -> LoadedModel:
        if self._borrowed:
            return LoadedModel.as_it_is(self._borrowed.model)
        return load_model(self.settings, depth=self.layers[-1])

    def tokenize(
        self,
        prompts: Mapping[int, Prompt],
        problems: dict[int, str] | None = None,
        *,
        any_length: bool = False,
    ) -> dict[int, TokenRow]:
        """As `tokenize_numbered`. `any_length` is for a caller that cuts long rows into pieces."""
        limit = sys.maxsize if any_length else self.max_tokens
        rows = tokenize_numbered(self.tokenizer, prompts, limit, problems)
        for number, row in rows.items():
            if len(row.needed) <= self._short_context < len(row.ids):
                rows[number] = replace(row, ids=row.needed)
        return rows

    def pool(self, prompts: Sequence[Prompt], pooling: Pooling) -> dict[int, Activations]:
        """A float32 array (n_rows, n_features) for each layer."""
        rows = self.tokenize(dict(enumerate(prompts)))
        pooled: dict[int, Activations] = {}
        for readings in self.stream(rows, self.states(pooling)):
            for number, reading in readings.items():
                for state, vector in reading.items():
                    if state.layer not in pooled:
                        pooled[state.layer] = np.empty((len(rows), len(vector)), np.float32)
                    pooled[state.layer][number] = vector
        return dict(sorted(pooled.items()))

    def states(self, pooling: Pooling) -> list[PooledState]:
        return [PooledState(layer, pooling) for layer in self.layers]

    def stream(
        self, rows: Mapping[int, TokenRow], readouts: Collection[Readout]
    ) -> Iterator[Readings]:
        """Batch by batch, in any order. Afterwards `account` describes these rows."""
        self.account = Account(tokens=sum(len(row.ids) for row in rows.values()))
        # This loads the model, which smaller batches would not help to fit.
        self._check_embeddings(rows)
        waiting = dict(rows)
        while waiting:
            long = [number for number, row in waiting.items() if len(row.ids) > self._short_context]
            numbers = long or list(waiting)
            try:
                for found in self._passes([waiting[number] for number in numbers], readouts):
                    readings = {numbers[index]: reading for index, reading in found.items()}
                    if error := _not_finite(readings):
                        raise error
                    for number in readings:
                        del waiting[number]
                    yield readings
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if self._batch_tokens == 1 or len(numbers) == 1:
                    raise OutOfMemoryError(
                        "Out of memory with one row at a time. Use a smaller model.dtype, shorter "
                        "rows or earlier layers, or a larger device."
                    ) from None
                self._batch_tokens //= 2

    def _check_embeddings(self, rows: Mapping[int, TokenRow]) -> None:
        model, size = self.loaded.model, np.inf
        with suppress(NotImplementedError, AttributeError):  # A model's own code need not say.
            size = model.get_input_embeddings().num_embeddings
        for number, row in rows.items():
            if (token := max(row.ids)) >= size:
                raise RowError(
                    number,
                    f"has the token {self.tokenizer.decode([token])!r}, for which "
                    "the model has no embedding. Save the model after resize_token_embeddings, "
                    "or use its own tokeniser.",
                )

    def _passes(self, rows: list[TokenRow], readouts: Collection[Readout]) -> Iterator[Readings]:
        whole, budget = [row.ids for row in rows], self._batch_tokens
        if self._tree_fault:
            layout = layouts.Layout(reason=self._tree_fault)
        elif len(whole[0]) > self._short_context:
            layout = layouts.Layout(reason="a row is past LongRoPE's short context")
        else:
            needed = [row.needed for row in rows]
            layout = layouts.choose_layout(self.loaded.model, whole, needed, batch_tokens=budget)
        if layout.packs:
            yield from self._tree_passes(layout.packs, rows, readouts)
            return
        self.account.fallback = layout.reason
        for batch in sorted_batches(whole, batch_tokens=budget):
            yield self._run(batch, rows, readouts)

    def _tree_passes(
        self, packs: Sequence[Pack], rows: list[TokenRow], readouts: Collection[Readout]
    ) -> Iterator[Readings]:
        """Stops at the first sign of a fault, which leaves the other rows to sorted batches."""
        longest = max(rows, key=lambda row: len(row.needed))
        extra, rows = len(rows), [*rows, longest]
        # The extra row goes in even if it is not compared, so that no domain's passes, and with
        # them its rounding, depend on the domains before it.
        groups = group_packs(packs, batch_tokens=self._batch_tokens)
        groups, tried = layouts.with_trial_first(groups, extra, longest.needed)
        # The trial compares states, whose norm says how much rounding can explain.
        states = {PooledState(readout.layer, readout.pooling) for readout in readouts}
        extent = max(map(len, packs)), len(longest.needed), max(one.layer for one in states)
        model = self.loaded.model
        for group in groups:
            batch = packs_as_batch(group, model.dtype, input_device(model))
            try:
                readings = self._run(batch, rows, {*readouts, *states})
            except Exception as failure:  # A model may fail on a custom mask in any way.
                if _is_out_of_memory(failure):
                    raise
                self._tree_fault = f"a trial pack raised {type(failure).__name__}"
                return
            if _not_finite(readings):
                # A NaN spreads through a mask, so only plain batches can name its row.
                self._tree_fault = "a pack gave NaN or infinite values"
                return
            if not any(np.less_equal(extent, passed).all() for passed in self._passed):
                singles = {row: rows[row] for row in tried}
                error = layouts.error_against_singles(self.loaded, readings, singles, states)
                if not error <= layouts.tolerance(model.dtype):
                    self._tree_fault = f"a trial pack was off by {error:.2g} of a row's norm"
                    return
                self._passed.append(extent)
            readings.pop(extra, None)
            yield readings

    def _run(self, batch: Batch, rows: list[TokenRow], readouts: Collection[Readout]) -> Readings:
        readings = pool_batch(self.loaded, batch, rows, readouts)
        self.account.computed_tokens += batch.inputs["input_ids"].numel()
        return readings


def _is_out_of_memory(error: Exception) -> bool:
    # On the CPU and on MPS it is a plain RuntimeError.
    phrases = ("out of memory", "can't allocate memory")
    is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_typed or any(phrase in str(error) for phrase in phrases)


def _not_finite(readings: Readings) -> RowError | None:
    for number, reading in readings.items():
        if layers := [one.layer for one, found in reading.items() if not np.isfinite(found).all()]:
            return RowError(
                number,
                f"has NaN or infinite activations at layer {min(layers)}. "
                "Try model.dtype=float32; if they remain, the checkpoint is damaged.",
            )
    return None


class _Asked(Settings):
    layers: Layers
    pooling: Pooling
    pooled_part: PooledPart | None


def extract(
    model: Any,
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
    tokenizer: Any = None,
    chat_template: str | PathLike[str] | None = None,
) -> dict[int, Activations]:
    """Map each of `layers` to a float32 array (n_rows, n_features), in the order of `texts`.

    `model` is a Hugging Face Hub id or a folder, of a model or of a LoRA adapter, whose own base
    model `base` replaces. Layer 0 is the embeddings, and layer k the output of block k, before any
    final norm; "50%" stands for the layer nearest to half the depth. `dtype` is the one that the
    model computes in. `texts` is a list of texts and chats, or a DataFrame or Dataset. A chat, as a
    list of `{"role": ..., "content": ...}`, is pooled over its last reply, or over that reply's
    `pooled_part`: "answer", "reasoning" or "both". `chat_template` is as `model.chat_template`.

    `model` may also be a loaded transformers or PEFT model, which runs as it is. Its `tokenizer` is
    by default the one under its own name, at `revision`.
    """
    if is_in_memory(texts):
        texts = _texts_in(texts)
    if isinstance(texts, str | Mapping) or not len(texts) or not len(layers):
        raise InputError("texts and layers must be lists with one item or more.")
    asked = _Asked.checked({"layers": [*layers], "pooling": pooling, "pooled_part": pooled_part})
    running = {"dtype": dtype, "device": device, "trust_remote_code": trust_remote_code}
    borrowed = borrow(model, tokenizer, running | {"base": base})
    name = borrowed.name if borrowed else str(model)
    names = {"name": name, "revision": revision, "base": base and str(base)}
    names["chat_template"] = chat_template and str(chat_template)
    # A study states an adapter's commit together with its base's.
    parts = weights_of(revision)
    if borrowed:  # It goes by its base's name.
        names["revision"] = parts[-1].commit
    elif is_commit(parts[0].commit):
        names |= {part.revision_key: part.commit for part in parts}
    extractor = Extractor(ModelSettings.checked(names | running), asked.layers, borrowed)
    return extractor.pool([Prompt.of(text, pooled_part) for text in texts], pooling)


def _texts_in(table: Any) -> list[Any]:
    unused = dict.fromkeys(("label_column", "true_column", "domain_column"), "")
    try:
        domain = read_domain(table, None, trim=False, **unused)
        texts = domain.texts
    except InputError as error:
        raise InputError(f"{error} Give one column, or read_domain(table, ...).texts.") from None
    if [row.number for row in domain.rows] != list(range(len(table))):
        raise InputError(
            "Some rows have no text, or several, so the activations would not line up with the "
            "rows. Drop those first, or give read_domain(table).texts."
        )
    return texts
