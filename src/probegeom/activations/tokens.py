"""What a model is shown, as tokens, and which of them are pooled."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probegeom.activations.prompts import Prompt, Rendered, render
from probegeom.activations.token_row import TokenRow
from probegeom.errors import InputError, RowError

ANCHOR = "a"
QUOTED_CHARACTERS = 40


class _Unusable(Exception):
    """What is wrong with a row, and the fix."""


def tokenize(tokenizer: Any, prompts: Sequence[Prompt], *, max_tokens: int) -> list[TokenRow]:
    return list(tokenize_numbered(tokenizer, dict(enumerate(prompts)), max_tokens).values())


def tokenize_numbered(
    tokenizer: Any,
    prompts: Mapping[int, Prompt],
    max_tokens: int,
    problems: dict[int, str] | None = None,
) -> dict[int, TokenRow]:
    """Without padding or truncation. A row that cannot be used, as one that is empty or too long,
    is entered in `problems`, or else is an error."""
    special, rows, n_without_reasoning = special_ids(tokenizer), {}, 0
    for number, prompt in prompts.items():
        try:
            rendered, ids, own = _checked(tokenizer, prompt, max_tokens)
        except _Unusable as cause:
            ellipsis = "..." if len(prompt.text) > QUOTED_CHARACTERS else ""
            problem = f"({prompt.text[:QUOTED_CHARACTERS]!r}{ellipsis}) {cause}."
            if problems is None:
                raise RowError(number, problem) from None
            problems[number] = problem
            continue
        n_without_reasoning += rendered.lacks_earlier_reasoning
        # Position 0 is the attention sink, whose norm is huge, BOS or not. A mean leaves it out,
        # and a row that has nothing else to pool moves away from it.
        if own == [0]:
            ids, own = [_start_token(tokenizer), *ids][: max(max_tokens, 2)], [1]
        rows[number] = pooled_row(ids, own, special)
    if n_without_reasoning:
        logging.getLogger(__name__).warning(
            "In %d chats, the model's template leaves out the reasoning of earlier replies, as it "
            "does when the model writes.",
            n_without_reasoning,
        )
    return rows


def special_ids(tokenizer: Any) -> set[int]:
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    return special | {tokenizer.bos_token_id, tokenizer.eos_token_id}


def pooled_row(ids: list[int], own: list[int], special: set[int]) -> TokenRow:
    """`own` are the positions of the text that is pooled."""
    content = [position for position in own if position and ids[position] not in special]
    return TokenRow(ids, {"last": own[-1:], "mean": content or own[-1:]})


def _checked(
    tokenizer: Any, prompt: Prompt, max_tokens: int
) -> tuple[Rendered, list[int], list[int]]:
    try:
        rendered = render(tokenizer, prompt)
    except InputError as error:
        raise _Unusable(f"cannot be used: {error}. Change the row, or the model") from None
    ids, own = encode(tokenizer, rendered)
    if not own:
        part = f" of its {prompt.pooled_part}" if prompt.pooled_part else ""
        raise _Unusable(f"has no tokens{part} to pool. Remove it")
    if len(ids) > max_tokens:
        raise _Unusable(
            f"has {len(ids)} tokens and the limit is {max_tokens}. Shorten it, or raise "
            "model.max_tokens if the model allows"
        )
    return rendered, ids, own


def encode(tokenizer: Any, rendered: Rendered) -> tuple[list[int], list[int]]:
    """The ids, and the positions of those that overlap the pooled characters."""
    encoded = tokenizer(
        rendered.text,
        add_special_tokens=not rendered.is_complete,
        return_special_tokens_mask=True,
        return_offsets_mapping=tokenizer.is_fast,
        verbose=False,
    )
    ids, is_added = encoded["input_ids"], encoded["special_tokens_mask"]
    own = [position for position, added in enumerate(is_added) if not added]
    if not rendered.pooled:
        return ids, []
    if rendered.pooled != [(0, len(rendered.text))]:
        if not tokenizer.is_fast:
            raise InputError("Chats and spans need a fast tokeniser (tokenizer.json). Add one.")
        offsets, spans = encoded["offset_mapping"], rendered.pooled
        own = [p for p in own if any(offsets[p][0] < b and offsets[p][1] > a for a, b in spans)]
    if is_added[:2] == [1, 0] and ids[0] == ids[1]:  # A saved rollout starts with its own BOS.
        return ids[1:], [position - 1 for position in own]
    return ids, own


def _start_token(tokenizer: Any) -> int:
    """Any token takes up the sink's role, so a tokeniser without BOS and EOS gets a plain one."""
    plain = tokenizer("\n.", add_special_tokens=False)["input_ids"]
    choices = (tokenizer.bos_token_id, tokenizer.eos_token_id, *plain, 0)
    return int(next(token for token in choices if token is not None))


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


def token_ends(tokenizer: Any, ids: Sequence[int]) -> NDArray[np.int64]:
    """How many characters each token completes, with those before. Spaces do not count, since
    tokenisers differ in them."""
    return np.cumsum([len("".join(text.split())) for text in token_texts(tokenizer, ids)])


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
