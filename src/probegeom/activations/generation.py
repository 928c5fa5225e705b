"""Reading a layer while a user's own model generates, from the states that it computes anyway."""

from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import Cache, StaticCache

from probegeom.activations.batching import EndOfPass
from probegeom.activations.checkpoint import stated_context
from probegeom.activations.hidden import at_layer
from probegeom.activations.loading import LoadedModel
from probegeom.activations.prompts import is_in_template, pooled_in_reply
from probegeom.activations.token_row import TokenRow
from probegeom.activations.tokens import pooled_row, special_ids
from probegeom.data.chats import PooledPart
from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats

_CANNOT_FOLLOW = (
    "watch follows greedy search and sampling from whole input_ids. Drop beams, assistants, "
    "guidance, inputs_embeds and a static cache, or give the finished texts to `score`."
)
# What generate writes if nothing sets a limit.
_USUAL_NEW_TOKENS = 20


@dataclass(frozen=True)
class Written:
    """One sequence without its padding, and the `products` of the tokens that a mean takes.
    `row` is None if there are none."""

    row: TokenRow | None
    products: Floats
    is_chat: bool


class Generation:
    """One call of `generate`. `products` (sequence, position, k) are those of the states with
    `directions`, for all of `ids` but the newest token, which the model has yet to read."""

    def __init__(
        self,
        loaded: LoadedModel,
        tokenizer: Any,
        layer: int,
        directions: Floats,
        pooled_part: PooledPart | None,
    ) -> None:
        self._loaded, self._layer, self._pooled_part = loaded, layer, pooled_part
        self._tokenizer, self._special = tokenizer, special_ids(tokenizer)
        self._directions = torch.tensor(directions.T, dtype=torch.float32)
        self._pending: list[torch.Tensor] = []
        self._cache: Cache | None = None
        self._mask: torch.Tensor | None = None
        self._ends: list[int] = []
        self._pad: int | None = None
        self.ids = self.products = torch.empty(0)
        self.n_prompt = self.most_new_tokens = 0

    def run(self, generate: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """What `generate` returns."""
        model = self._loaded.model
        config = _config_of(model, args[1] if args[1:] else None, options)
        if config.get_generation_mode(options.get("assistant_model")) not in (
            "greedy_search",
            "sample",
        ):
            raise InputError(_CANNOT_FOLLOW)
        ends = config.eos_token_id
        self._ends = [] if ends is None else torch.as_tensor(ends).flatten().tolist()
        self._pad, self._mask = config.pad_token_id, options.get("attention_mask")
        self.most_new_tokens = config.max_new_tokens or config.max_length or _USUAL_NEW_TOKENS
        criteria = [self._after_step, *(options.get("stopping_criteria") or ())]
        with (
            at_layer(self._loaded, self._layer, self._read),
            model.get_decoder().register_forward_hook(self._keep_cache),
        ):
            return generate(*args, **options | {"stopping_criteria": criteria})

    def finish(self, sequences: torch.Tensor, *, is_cache_shared: bool) -> None:
        """A sequence that was cut short ends in a token that the model never read. One more step
        reads it, as far as the layer."""
        model, width = self._loaded.model, sequences.shape[1]
        # On a GPU, generate may run one step too many and take it back.
        self.ids, self.products = sequences, self.products[:, :width]
        context = stated_context(model.config.get_text_config(), self._tokenizer) or width
        if self.products.shape[1] < width <= context and any(self.are_open()):
            cache = deepcopy(self._cache) if is_cache_shared else self._cache
            step = {"cache": cache, "cache_implementation": None, "num_return_sequences": 1}
            self._pending.clear()
            with at_layer(self._loaded, self._layer, self._read_and_end), suppress(EndOfPass):
                type(model).generate(
                    model,
                    input_ids=sequences,
                    attention_mask=self._attended(),
                    max_new_tokens=1,
                    pad_token_id=0,
                    **step,
                )
            self.products = torch.cat([self.products, self._pending[-1][:, -1:]], dim=1)
        self._cache = None

    def are_open(self) -> list[bool]:
        """Whether each sequence's newest token is text, and neither its end nor padding."""
        return [one not in self._fillers for one in self.ids[:, -1].tolist()]

    def written(self, index: int) -> Written:
        """As far as it has been read. As in a log, a chat is pooled over what the model wrote, and
        a plain text whole."""
        first = self.n_prompt - int(self._attended()[index, : self.n_prompt].sum())
        prompt = self.ids[index, first : self.n_prompt].tolist()
        reply = self.ids[index, self.n_prompt : self.products.shape[1]].tolist()
        reply = reply[: min((reply.index(x) for x in self._ends if x in reply), default=None)]
        while reply and reply[-1] in self._fillers:
            reply.pop()
        ids = prompt + reply
        if is_chat := is_in_template(self._tokenizer, asked := self._decode(prompt)):
            spans = pooled_in_reply(asked, self._decode(reply), self._pooled_part)
            own = [len(prompt) + place for span in spans for place in self._within(reply, *span)]
        else:
            own = [place for place, token in enumerate(ids) if place and token not in self._special]
        row = pooled_row(ids, sorted(set(own)), self._special) if own else None
        products = self.products[index, first:].cpu().numpy()
        return Written(row, products[row.pooled["mean"] if row else []], is_chat)

    @property
    def _fillers(self) -> list[int | None]:
        return [*self._ends, self._pad] if self._ends else []

    def _attended(self) -> torch.Tensor:
        """The mask of `ids`. Without one, generate takes the prompt's pads for padding."""
        mask, given = torch.ones_like(self.ids), self._mask
        if given is None and self._pad is not None and self._pad not in self._ends:
            given = self.ids[:, : self.n_prompt] != self._pad
        if given is not None:
            mask[:, : self.n_prompt] = given.repeat_interleave(len(mask) // len(given), dim=0)
        return mask

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _within(self, ids: list[int], start: int, end: int) -> range:
        """The tokens that overlap these characters. A search decodes far less than a walk would."""
        search = partial(bisect_right, range(len(ids)))
        return range(
            search(start, key=lambda place: len(self._decode(ids[: place + 1]))),
            # A token that continues a character starts where that character does.
            search(end - 1, key=lambda place: len(self._decode(ids[:place]).rstrip("\ufffd"))),
        )

    def _read(self, states: torch.Tensor) -> None:
        self._directions = self._directions.to(states.device)
        with torch.autocast(states.device.type, enabled=False):
            self._pending.append(states.float() @ self._directions)

    def _read_and_end(self, states: torch.Tensor) -> None:
        self._read(states)
        raise EndOfPass

    def _keep_cache(self, _decoder: Any, _args: Any, output: Any) -> None:
        self._cache = next((one for one in output.values() if isinstance(one, Cache)), None)
        if isinstance(self._cache, StaticCache):  # The next step would be compiled, hooks and all.
            raise InputError(_CANNOT_FOLLOW)

    def _after_step(self, input_ids: torch.Tensor, _scores: Any, **_: Any) -> torch.Tensor:
        """A stopping criterion that stops nothing. What was read since the last one ends before
        the newest token: one position, or all of them if there is no cache."""
        new, n_read = torch.cat(self._pending, dim=1), input_ids.shape[1] - 1
        if not self.n_prompt:
            self.n_prompt = n_read
            if new.shape[1] > n_read or (self._mask is not None and self._mask.shape[1] != n_read):
                raise InputError(_CANNOT_FOLLOW)
            # A cache that was given holds positions whose states are gone.
            new = torch.nn.functional.pad(new, (0, 0, n_read - new.shape[1], 0), value=torch.nan)
        elif new.shape[1] == 1:
            new = torch.cat([self.products, new], dim=1)
        if new.shape[:2] != (len(input_ids), n_read):
            raise InputError(_CANNOT_FOLLOW)
        self.ids, self.products, self._pending = input_ids, new, []
        return torch.zeros(len(input_ids), dtype=torch.bool, device=input_ids.device)


def _config_of(model: Any, given: Any, options: dict[str, Any]) -> Any:
    """As generate resolves it: the call's options, then its config, then the model's."""
    config = deepcopy(given or options.get("generation_config") or type(model.generation_config)())
    config.update(**model.generation_config.to_dict(), defaults_only=True)
    config.update(**options)
    return config
