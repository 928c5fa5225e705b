"""Which words are single tokens."""

from collections.abc import Sequence
from typing import Any

ANCHOR = "a"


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
