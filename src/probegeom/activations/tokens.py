"""What a model is shown, as tokens, and which of them are pooled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from jinja2 import TemplateError

from probegeom.activations.settings import Pooling
from probegeom.data.domain import Turn
from probegeom.errors import InputError

# Some templates print today's date. This is the one that Llama 3's falls back on.
TEMPLATE_DATE = date(2024, 7, 26)
DATE_FIELDS = [f"%{code}" for code in ["-d", *"aAbBdeFHIjmMpSTyY"]]
FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f" | replace('{field}', '{TEMPLATE_DATE:{field}}')" for field in DATE_FIELDS)
    + " }}{% endmacro %}"
)
PLACEHOLDER = "\ue000reply\ue000"
CHUNK_ROWS = 1000
ANCHOR = "a"


@dataclass(frozen=True)
class Prompt:
    """Plain `text`, or a chat of which `text` is the pooled turn. `span` narrows it further."""

    text: str
    messages: tuple[Turn, ...] = ()
    span: tuple[int, int] | None = None

    @classmethod
    def of(cls, item: str | Sequence[Mapping[str, str]]) -> "Prompt":
        """From a text, or from a chat as transformers takes it."""
        if isinstance(item, str):
            return cls(item)
        try:
            messages = tuple((turn["role"], turn["content"] + "") for turn in item)
            return cls(messages[_pooled_turn(messages)][1], messages)
        except (TypeError, KeyError, IndexError):
            raise InputError(
                f"Expected a text, or a list of turns with a role and a content, not {item!r:.60}."
            ) from None


@dataclass(frozen=True)
class Rendered:
    """`is_complete` says that a chat template has already written the special tokens."""

    text: str
    pooled: tuple[int, int]
    is_complete: bool


def render(tokenizer: Any, prompt: Prompt) -> Rendered:
    start, end = prompt.span or (0, len(prompt.text))
    if not prompt.messages:
        return Rendered(prompt.text, (start, end), is_complete=False)

    # Few templates mark the reply, so see where a placeholder for it lands.
    turn = _pooled_turn(prompt.messages)
    marked = list(prompt.messages)
    marked[turn] = (marked[turn][0], PLACEHOLDER)
    before, found, after = _format_chat(tokenizer, marked).rpartition(PLACEHOLDER)
    whole = _format_chat(tokenizer, prompt.messages)
    # Templates may trim a turn, or rework the reasoning that opens it; its end stays in place.
    reply = prompt.text.strip()
    limit = len(whole) - len(after) if whole.endswith(after) else len(whole)
    position = whole.rfind(reply, len(before) if whole.startswith(before) else 0, limit)
    if not found or position < 0:
        raise InputError("the chat template alters or drops the turn that is pooled")
    shift = position - prompt.text.index(reply)
    pooled = max(start + shift, position), min(end + shift, position + len(reply))
    return Rendered(whole, pooled, is_complete=tokenizer.chat_template is not None)


def _pooled_turn(messages: Sequence[Turn]) -> int:
    replies = [index for index, (role, _) in enumerate(messages) if role == "assistant"]
    return replies[-1] if replies else len(messages) - 1


def _format_chat(tokenizer: Any, messages: Sequence[Turn]) -> str:
    if tokenizer.chat_template is None:
        return "\n".join(f"{role.capitalize()}: {content}" for role, content in messages)
    turns = [{"role": role, "content": content} for role, content in messages]
    try:
        template = FIXED_CLOCK + tokenizer.get_chat_template()
        text: str = tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False)
    except TemplateError as error:
        raise InputError(f"the model's chat template refuses it ({error})") from None
    return text


@dataclass(frozen=True)
class TokenRow:
    """A row's token ids, and for each pooling the positions that it averages."""

    ids: list[int]
    pooled: dict[Pooling, list[int]]


def tokenize(tokenizer: Any, prompts: Sequence[Prompt], *, max_tokens: int) -> list[TokenRow]:
    """Tokenise without padding or truncation. A row that is empty or too long is an error."""
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    special |= {tokenizer.bos_token_id, tokenizer.eos_token_id}
    rows = []
    for index, (ids, own) in enumerate(_encode(tokenizer, prompts)):
        if not own:
            raise _row_error(index, prompts, "has no tokens to pool. Remove it")
        if len(ids) > max_tokens:
            raise _row_error(
                index,
                prompts,
                f"has {len(ids)} tokens and the limit is {max_tokens}. Shorten it, or raise "
                "model.max_tokens if the model allows",
            )
        # Position 0 is the attention sink, whose norm would swamp the mean, BOS or not.
        content = [position for position in own if position and ids[position] not in special]
        rows.append(TokenRow(ids, {"last": own[-1:], "mean": content or own[-1:]}))
    return rows


def _encode(tokenizer: Any, prompts: Sequence[Prompt]) -> Iterator[tuple[list[int], list[int]]]:
    """Each row's ids, and the positions of the tokens in its pooled characters."""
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
            yield encoded[index]["input_ids"], _own_positions(encoded[index], chunk[index])


def _own_positions(encoded: dict[str, Any], rendered: Rendered) -> list[int]:
    own = [position for position, added in enumerate(encoded["special_tokens_mask"]) if not added]
    if rendered.pooled == (0, len(rendered.text)):
        return own
    if "offset_mapping" not in encoded:
        raise InputError("Chats and spans need a fast tokeniser (tokenizer.json). Add one.")
    (start, end), offsets = rendered.pooled, encoded["offset_mapping"]
    return [p for p in own if start < end and offsets[p][0] < end and offsets[p][1] > start]


def _render_row(tokenizer: Any, prompts: Sequence[Prompt], index: int) -> Rendered:
    try:
        return render(tokenizer, prompts[index])
    except InputError as error:
        raise _row_error(index, prompts, f"cannot be used: {error}. Change the row") from None


def _row_error(index: int, prompts: Sequence[Prompt], problem: str) -> InputError:
    text = prompts[index].text
    return InputError(f"Row {index + 1} ({text[:40]!r}{'...' * (len(text) > 40)}) {problem}.")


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
