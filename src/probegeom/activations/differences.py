"""How the text differs that two models are shown for the same rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from probegeom.activations.prompts import Prompt, render
from probegeom.errors import InputError

N_COMPARED = 50
# In characters: of what both texts share on either side of a difference, and of the difference.
QUOTED_BESIDE, QUOTED = 20, 200


@dataclass(frozen=True)
class TextDifference:
    """`old` and `new` are excerpts of the first row that differs."""

    old: str
    new: str
    is_of_templates: bool

    def in_words(self, old_model: str, new_model: str) -> str:
        fix = " For the same chat template, name the former in model.chat_template."
        return (
            f"The models do not read the same text. Where {old_model} reads {self.old!r}, "
            f"{new_model} reads {self.new!r}.{fix if self.is_of_templates else ''}"
        )


def compare_texts(old: Any, new: Any, prompts: Iterable[Prompt]) -> TextDifference | None:
    """Under these two tokenisers, with their templates and the start tokens that they add."""
    for prompt in prompts:
        try:
            texts = [_shown(old, prompt), _shown(new, prompt)]
        except InputError:  # Tokenising refuses such a row by its number.
            continue
        if texts[0] != texts[1]:
            same_start = len(commonprefix(texts))  # noqa: RUF071
            same_end = len(commonprefix([text[same_start:][::-1] for text in texts]))  # noqa: RUF071
            start, end = max(same_start - QUOTED_BESIDE, 0), max(same_end - QUOTED_BESIDE, 0)
            first, second = (_shortened(text[start : len(text) - end]) for text in texts)
            is_of_templates = bool(prompt.messages) and old.chat_template != new.chat_template
            return TextDifference(first, second, is_of_templates)
    return None


def _shown(tokenizer: Any, prompt: Prompt) -> str:
    """What follows the pooled text cannot affect it."""
    rendered = render(tokenizer, prompt)
    text = rendered.text[: max((end for _, end in rendered.pooled), default=0)]
    plain = tokenizer("a", return_special_tokens_mask=True)
    if rendered.is_complete or not plain["special_tokens_mask"][0]:
        return text
    opening = str(tokenizer.convert_ids_to_tokens(plain["input_ids"][0]))
    return opening + text.removeprefix(opening)


def _shortened(text: str) -> str:
    return text if len(text) <= QUOTED else f"{text[: QUOTED // 2]}…{text[-QUOTED // 2 :]}"
