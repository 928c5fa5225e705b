"""Taking rows' states from vLLM's files, in place of running the model."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
import torch

from probegeom.activations.borrowed import Borrowed
from probegeom.activations.checkpoint import load_config
from probegeom.activations.extractor import Extractor
from probegeom.activations.prompts import Prompt
from probegeom.activations.readouts import Readings, Readout
from probegeom.activations.served import Request, read_requests
from probegeom.activations.settings import Layers, ModelSettings
from probegeom.activations.token_row import Pooling, TokenRow
from probegeom.activations.tokens import pooled_row, special_ids, token_ends, tokenize_numbered
from probegeom.errors import InputError, RowError

NO_REQUEST = (
    "is in none of the requests of model.states, whose text may have another template or system "
    "prompt. Give that folder itself as the input."
)


@dataclass(frozen=True)
class ServedRow(TokenRow):
    request: Request


class ServedStates(Extractor):
    """A row is found by its text, up to what is pooled: later tokens change no earlier state."""

    def __init__(self, settings: ModelSettings, layers: Layers) -> None:
        super().__init__(settings, layers)
        self._requests, width = (
            read_requests(settings.states or ()),
            load_config(settings).hidden_size,
        )
        # vLLM saves them from the shallowest, in whatever order they were asked for.
        self._saved = sorted(settings.state_layers or self.layers)
        if lacking := set(self.layers) - set(self._saved):
            raise InputError(f"model.state_layers lacks layer {min(lacking)}. Have vLLM save it.")
        for one in self._requests:
            if one.shape[2] != width:
                raise InputError(
                    f"{one.path} has {one.shape[2]} features, and {settings.name} {width}. Give "
                    "states of that model."
                )
            if one.shape[1] != len(self._saved):
                raise InputError(
                    f"{one.path} holds {one.shape[1]} layers, and does not say which. List them as "
                    "vLLM's eagle_aux_hidden_state_layer_ids did, in 'model.state_layers=[A,B]'."
                )

    def load(self) -> None:
        pass

    def how_computed(self) -> dict[str, Any]:
        return {"dtype": "the served type", "device": "vLLM"}

    def tokenize(
        self,
        prompts: Mapping[int, Prompt],
        problems: dict[int, str] | None = None,
        *,
        any_length: bool = False,
        poolings: Collection[Pooling] = ("last", "mean"),
    ) -> dict[int, TokenRow]:
        rows: dict[int, TokenRow] = {}
        for number, row in tokenize_numbered(self.tokenizer, prompts, 2**63, problems).items():
            if not isinstance(found := self._find(row, poolings), str):
                rows[number] = found
            elif problems is None:
                raise RowError(number, found)
            else:
                problems[number] = found
        return rows

    def stream(
        self, rows: Mapping[int, TokenRow], readouts: Collection[Readout]
    ) -> Iterator[Readings]:
        for number, row in rows.items():
            assert isinstance(row, ServedRow)
            first = min(row.pooled[one.pooling][0] for one in readouts)
            states, reading = torch.tensor(row.request.states(first, *row.pooled["last"])), {}
            for one in readouts:
                slots = [[position - first for position in row.pooled[one.pooling]]]
                reduced = one.reduce(states[:, self._saved.index(one.layer)], slots)
                (reading[one],) = one.split(reduced.numpy(), slots)
            yield {number: reading}

    @cached_property
    def _by_text(self) -> list[tuple[str, int]]:
        """Without spaces, which do not survive every tokeniser."""
        texts = ("".join(one.text(self.tokenizer).split()) for one in self._requests)
        return sorted((text, at) for at, text in enumerate(texts))

    def _find(self, row: TokenRow, poolings: Collection[Pooling]) -> ServedRow | str:
        """Or else the problem."""
        needed, known = row.needed, self._by_text
        text = "".join(self.tokenizer.decode(needed, clean_up_tokenization_spaces=False).split())
        places = range(bisect_left(known, (text,)), len(known))
        alike = takewhile(lambda place: known[place][0].startswith(text), places)
        requests = [self._requests[known[place][1]] for place in alike]
        # The very tokens come first, and then the row's own request before any that goes on.
        requests.sort(
            key=lambda one: (not np.array_equal(one.ids[: len(needed)], needed), len(one.ids))
        )
        problem = NO_REQUEST
        for request in requests:
            if pooled := self._pooled_in(request, row):
                if min(pooled[one][0] for one in poolings) >= request.n_missing:
                    return ServedRow(request.ids.tolist(), pooled, request)
                problem = (
                    f"lacks states that it needs, as {request.path.name} has none for its first "
                    f"{request.n_missing} tokens. Start vLLM with --no-enable-prefix-caching."
                )
        return problem

    def _pooled_in(self, request: Request, row: TokenRow) -> dict[Pooling, list[int]] | None:
        """A model may write a text in other tokens than its tokeniser would choose."""
        ids = request.ids.tolist()
        if ids[: len(row.needed)] == row.needed:
            return row.pooled
        ours, theirs = token_ends(self.tokenizer, row.needed), token_ends(self.tokenizer, ids)
        if ours[-1] not in theirs:
            return None
        is_pooled = np.isin(np.arange(len(ours)), [*row.pooled["mean"], *row.pooled["last"]])
        by_character = np.repeat(is_pooled, np.diff(ours, prepend=0))
        last = int(theirs.searchsorted(ours[-1]))
        own = [at for at in range(last + 1) if theirs[at] and by_character[theirs[at] - 1]]
        return pooled_row(ids, own, special_ids(self.tokenizer)).pooled if own else None


def open_extractor(
    settings: ModelSettings, layers: Layers, borrowed: Borrowed | None = None
) -> Extractor:
    return (
        ServedStates(settings, layers) if settings.states else Extractor(settings, layers, borrowed)
    )
