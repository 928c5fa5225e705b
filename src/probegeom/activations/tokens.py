"""Token ids for each row, and which of them are pooled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from probegeom.activations.prompts import Prompt, Rendered, render
from probegeom.activations.settings import Pooling
from probegeom.errors import InputError

CHUNK_ROWS = 1000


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
