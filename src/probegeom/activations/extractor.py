"""Running one model over rows of tokens, as quickly as is exact."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from probegeom.activations.borrowed import Borrowed, borrow
from probegeom.activations.checkpoint import load_config, stated_context
from probegeom.activations.configs import short_context
from probegeom.activations.devices import release_memory
from probegeom.activations.hub import is_commit
from probegeom.activations.loading import LoadedModel, load_copies
from probegeom.activations.model_record import weights_of
from probegeom.activations.passes import Runner
from probegeom.activations.prompts import Prompt
from probegeom.activations.readouts import Activations, PooledState, Readings, Readout
from probegeom.activations.settings import Dtype, Layers, ModelSettings, resolve_layers
from probegeom.activations.token_row import Pooling, TokenRow
from probegeom.activations.tokenizer import load_tokenizer
from probegeom.activations.tokens import tokenize_numbered
from probegeom.data.chats import PooledPart
from probegeom.data.reading.arrow import is_in_memory
from probegeom.data.reading.domains import read_domain
from probegeom.errors import InputError, RowError
from probegeom.settings import Settings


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
        self._short_context = short_context(config.to_dict()) or sys.maxsize

    @cached_property
    def runner(self) -> Runner:
        if self._borrowed:
            copies = [LoadedModel.as_it_is(self._borrowed.model)]
        else:
            copies = load_copies(self.settings, depth=self.layers[-1])
        return Runner(copies, self.settings.batch_tokens, prefix_tree=self.settings.prefix_tree)

    @property
    def loaded(self) -> LoadedModel:
        return self.runner.copies[0]

    def load(self) -> None:
        _ = self.runner

    def unload(self) -> None:
        """Make room for another model. This one loads again if it is needed."""
        vars(self).pop("runner", None)
        release_memory()

    def how_computed(self) -> dict[str, Any]:
        """Of the rows that were streamed last."""
        loaded, copies = self.loaded, self.runner.copies
        device = (
            str(loaded.placement or loaded.device.type)
            .removeprefix("on ")
            .removeprefix("split over ")
        )
        if copies[1:]:
            gpus = (str(n) for one in copies if one.placement for n in one.placement.gpus)
            device = f"GPUs {', '.join(gpus)}, in {len(copies)} copies"
        return {"dtype": loaded.dtype_name, "device": device} | vars(self.runner.account)

    def tokenize(
        self,
        prompts: Mapping[int, Prompt],
        problems: dict[int, str] | None = None,
        *,
        any_length: bool = False,
        poolings: Collection[Pooling] = ("last", "mean"),
    ) -> dict[int, TokenRow]:
        """As `tokenize_numbered`. `any_length` is for a caller that cuts long rows into pieces, and
        `poolings` are those that it will read."""
        limit = sys.maxsize if any_length else self.max_tokens
        rows = tokenize_numbered(self.tokenizer, prompts, limit, problems)
        for number, row in rows.items():
            if len(row.needed) <= self._short_context < len(row.ids):
                rows[number] = replace(row, ids=row.needed)
        return rows

    def pool(self, prompts: Sequence[Prompt], pooling: Pooling) -> dict[int, Activations]:
        """A float32 array (n_rows, n_features) for each layer."""
        rows = self.tokenize(dict(enumerate(prompts)), poolings=[pooling])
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
        """As `Runner.stream`."""
        self._check_embeddings(rows)
        return self.runner.stream(rows, readouts)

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
    max_tokens: int = 2048,
) -> dict[int, Activations]:
    """Map each of `layers` to a float32 array (n_rows, n_features), in the order of `texts`.

    `model` is a Hugging Face Hub id or a folder, of a model or of a LoRA adapter, whose own base
    model `base` replaces. Layer 0 is the embeddings, and layer k the output of block k, before any
    final norm; "50%" stands for the layer nearest to half the depth. `dtype` is the one that the
    model computes in. `texts` is a list of texts and chats, or a DataFrame or Dataset. A chat, as a
    list of `{"role": ..., "content": ...}`, is pooled over its last reply, or over that reply's
    `pooled_part`: "answer", "reasoning" or "both". `chat_template` and `max_tokens` are as the
    `model.` settings of those names, so a longer row is refused.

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
    settings = ModelSettings.checked(names | running | {"max_tokens": max_tokens})
    extractor = Extractor(settings, asked.layers, borrowed)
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
