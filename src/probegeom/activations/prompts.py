"""What a model is shown, and which of its characters are pooled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from jinja2 import TemplateError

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
