"""Which activations of earlier releases are right, and under what key they lie.

150dc90 got some rows wrong. 0402b62 mended most and added `corrected` to their keys, and b510eec
added `started` for rows that had been pooled at position 0. Every store keeps to those keys, so
that right outputs are reused, and wrong ones and all that followed from them are not.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from probegeom.activations.identity import ModelIdentity
from probegeom.activations.prompts import Prompt, render
from probegeom.activations.settings import ModelSettings
from probegeom.activations.templates import choose_writer, whole
from probegeom.activations.tokens import encode, tokenize
from probegeom.data.domain import Domain, Row
from probegeom.files import read_json, write_json
from probegeom.hashing import digest
from probegeom.pipeline.locations import PINS
from probegeom.pipeline.plan import Plan
from probegeom.pipeline.store import KEY_LENGTH

FAULTS = ("corrected", "started")
# How every tokeniser's BOS begins.
BOS_OPENINGS = ("<", "[")


def key_marks(
    plan: Plan, identity: ModelIdentity, model: ModelSettings, domain: Domain, texts: str
) -> Callable[[int], list[str]]:
    """For a layer, those of FAULTS that its key must have. `texts` is the digest of the rows."""
    if model.states:  # No release read those.
        return lambda _: []
    may_be_long = (identity.short_context or model.max_tokens) < model.max_tokens
    found = {}
    if may_be_long or any(map(_may_be_affected, domain.rows)):
        found = _faults(plan, identity, model, domain, texts)
    marks = [name for name in FAULTS if found.get(name)]
    return lambda layer: ["corrected", *marks] if layer in identity.idle_layers else marks


def _may_be_affected(row: Row) -> bool:
    if row.messages or row.pooled_part or row.text.startswith(BOS_OPENINGS):
        return True
    # Tokenisers part words at spaces, so pooling that reaches a second word is past position 0.
    up_to_pooled = row.text[: row.span[1]] if row.span else row.text
    return len(up_to_pooled.split(maxsplit=1)) < 2


def _faults(
    plan: Plan, identity: ModelIdentity, model: ModelSettings, domain: Domain, texts: str
) -> dict[str, bool]:
    """The tokeniser is slow to load, so its answer is kept."""
    template = [model.chat_template] if model.chat_template else []
    key = digest([identity.commit, model.trust_remote_code, texts, *template])[:KEY_LENGTH]
    path = Path(plan.root, PINS, f"tokens-{key}.json")
    with suppress(OSError, ValueError, KeyError, TypeError):
        pinned = read_json(path)  # One that lacks an answer is from before that correction.
        return {name: bool(pinned[name]) for name in FAULTS}

    from probegeom.activations.extractor import Extractor

    extractor = plan.once(("tokeniser", repr(model)), lambda: Extractor(model))
    tokenizer, prompts = extractor.tokenizer, [Prompt(*row.content) for row in domain.rows]
    rows = tokenize(tokenizer, prompts, max_tokens=extractor.max_tokens)
    # Under LongRoPE, a long row changed the rotations of a short one in its batch.
    short, longest = identity.short_context or 0, max((len(row.ids) for row in rows), default=0)
    corrected, started = any(len(row.needed) <= short < longest for row in rows), False
    for prompt, row in zip(prompts, rows, strict=True):
        if row.pooled["last"] == [1]:  # It may have been moved there from position 0.
            started |= encode(tokenizer, render(tokenizer, prompt))[1] == [0]
        corrected = corrected or _was_misread(tokenizer, prompt)
    found = {"corrected": corrected, "started": started}
    write_json(path, {"format": 1} | found)
    return found


def _was_misread(tokenizer: Any, prompt: Prompt) -> bool:
    """150dc90 gave a text that starts with BOS a second one, put each chat through the template
    whole, and missed a processor's template."""
    if prompt.messages and prompt.chat.logged is not None:  # No release had such rows.
        return False
    if not prompt.messages or tokenizer.chat_template is None:
        rendered = render(tokenizer, prompt)
        if encode(tokenizer, rendered)[0] != tokenizer.encode(rendered.text, verbose=False):
            return True
    elif not tokenizer.init_kwargs.get("chat_template"):
        return True
    return bool(prompt.messages) and choose_writer(tokenizer, prompt.chat)[0].way is not whole
