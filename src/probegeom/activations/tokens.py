"""What a model is shown, as tokens, and which of them are pooled."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from probegeom.activations.prompts import Prompt, Rendered, render
from probegeom.activations.settings import Pooling
from probegeom.errors import InputError, RowError

CHUNK_ROWS = 1000
ANCHOR = "a"


@dataclass(frozen=True)
class TokenRow:
    """A row's token ids, and for each pooling the positions that it averages. `is_reworked` says
    that the tokeniser or template, left to itself, would have doubled BOS or lost a part, and
    `is_started` that it was given a start token because it would have been pooled at position 0."""

    ids: list[int]
    pooled: dict[Pooling, list[int]]
    is_reworked: bool = False
    is_started: bool = False


def tokenize(tokenizer: Any, prompts: Sequence[Prompt], *, max_tokens: int) -> list[TokenRow]:
    """Tokenise without padding or truncation. A row that is empty or too long is an error."""
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    special |= {tokenizer.bos_token_id, tokenizer.eos_token_id}
    rows, n_without_reasoning = [], 0
    for index, (encoded, rendered) in enumerate(_encode(tokenizer, prompts)):
        ids, is_added = encoded["input_ids"], encoded["special_tokens_mask"]
        # A saved rollout starts with its own BOS.
        if is_doubled := list(is_added[:2]) == [1, 0] and ids[0] == ids[1]:
            encoded = {name: column[1:] for name, column in encoded.items()}
        ids, own = encoded["input_ids"], _own_positions(encoded, rendered)
        n_without_reasoning += rendered.lacks_earlier_reasoning
        if not own:
            part = f" of its {prompts[index].pooled_part}" * bool(prompts[index].pooled_part)
            raise _row_error(index, prompts, f"has no tokens{part} to pool. Remove it")
        if len(ids) > max_tokens:
            raise _row_error(
                index,
                prompts,
                f"has {len(ids)} tokens and the limit is {max_tokens}. Shorten it, or raise "
                "model.max_tokens if the model allows",
            )
        # Position 0 is the attention sink, whose norm is huge, BOS or not. A mean leaves it out,
        # and a row that has nothing else to pool moves away from it.
        if is_started := own == [0]:
            ids, own = [_start_token(tokenizer), *ids][: max(max_tokens, 2)], [1]
        content = [position for position in own if position and ids[position] not in special]
        pooled: dict[Pooling, list[int]] = {"last": own[-1:], "mean": content or own[-1:]}
        rows.append(TokenRow(ids, pooled, is_doubled or rendered.is_reworked, is_started))
    if n_without_reasoning:
        logging.getLogger(__name__).warning(
            "In %d chats, the model's template leaves out the reasoning of earlier replies, as it "
            "does when the model writes.",
            n_without_reasoning,
        )
    return rows


def _start_token(tokenizer: Any) -> int:
    """Any token takes up the sink's role, so a tokeniser without BOS and EOS gets a plain one."""
    plain = tokenizer("\n.", add_special_tokens=False)["input_ids"]
    choices = (tokenizer.bos_token_id, tokenizer.eos_token_id, *plain, 0)
    return int(next(token for token in choices if token is not None))


def _encode(tokenizer: Any, prompts: Sequence[Prompt]) -> Iterator[tuple[dict[str, Any], Rendered]]:
    for first in range(0, len(prompts), CHUNK_ROWS):
        indices = range(first, min(first + CHUNK_ROWS, len(prompts)))
        chunk = {index: _render_row(tokenizer, prompts, index) for index in indices}
        encoded = {}
        for is_complete in {one.is_complete for one in chunk.values()}:
            alike = [index for index in indices if chunk[index].is_complete == is_complete]
            batch = tokenizer(
                [chunk[index].text for index in alike],
                add_special_tokens=not is_complete,
                return_special_tokens_mask=True,
                return_offsets_mapping=tokenizer.is_fast,
                verbose=False,
            )
            for line, index in enumerate(alike):
                encoded[index] = {name: column[line] for name, column in batch.items()}
        for index in indices:
            yield encoded[index], chunk[index]


def _own_positions(encoded: dict[str, Any], rendered: Rendered) -> list[int]:
    own = [position for position, added in enumerate(encoded["special_tokens_mask"]) if not added]
    if rendered.pooled == [(0, len(rendered.text))] or not rendered.pooled:
        return own if rendered.pooled else []
    if "offset_mapping" not in encoded:
        raise InputError("Chats and spans need a fast tokeniser (tokenizer.json). Add one.")
    offsets, spans = encoded["offset_mapping"], rendered.pooled
    return [p for p in own if any(offsets[p][0] < end and offsets[p][1] > a for a, end in spans)]


def _render_row(tokenizer: Any, prompts: Sequence[Prompt], index: int) -> Rendered:
    try:
        return render(tokenizer, prompts[index])
    except InputError as error:
        raise _row_error(
            index, prompts, f"cannot be used: {error}. Change the row, or the model"
        ) from None


def _row_error(index: int, prompts: Sequence[Prompt], problem: str) -> RowError:
    text = prompts[index].text
    return RowError(index, f"({text[:40]!r}{'...' * (len(text) > 40)}) {problem}.")


def token_texts(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """The characters that each token completes. Decoded alone, a token could lose its leading
    space, or be part of a character."""
    decode = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
    texts, start, done = [], 0, 0
    for end in range(1, len(ids) + 1):
        text = decode(ids[start:end])
        if text.endswith("\ufffd") and end < len(ids):
            texts.append("")
        else:
            texts.append(text[len(decode(ids[start:done])) :])
            start, done = done, end
    return texts


def single_tokens(tokenizer: Any, words: Sequence[str]) -> dict[str, int]:
    """The id of each word that is one ordinary token when it follows a space.

    Words are tokenised after another, because some tokenisers add a space of their own at the
    start of a text, and would then see two.
    """
    texts = [ANCHOR, *(f"{ANCHOR} {word}" for word in words)]
    anchor, *encoded = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    special = set(tokenizer.all_special_ids)
    return {
        word: ids[-1]
        for word, ids in zip(words, encoded, strict=True)
        if ids[:-1] == anchor and ids[-1] not in special
    }
