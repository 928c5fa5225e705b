"""Token ids for each row, and which of them are pooled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from probegeom.activations.settings import Pooling
from probegeom.errors import InputError


@dataclass(frozen=True)
class TokenRow:
    """A row's token ids, and for each pooling the positions that it averages."""

    ids: list[int]
    pooled: dict[Pooling, list[int]]


def tokenize(tokenizer: Any, texts: Sequence[str], *, max_tokens: int) -> list[TokenRow]:
    """Tokenise without padding or truncation. A row that is empty or too long is an error."""
    encoded = tokenizer(list(texts), return_special_tokens_mask=True, verbose=False)
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id} | {
        tokenizer.bos_token_id,
        tokenizer.eos_token_id,
    }
    rows = []
    for index, ids in enumerate(encoded["input_ids"]):
        added = encoded["special_tokens_mask"][index]
        own = [position for position in range(len(ids)) if not added[position]]
        if not own:
            raise InputError(f"Row {index + 1} has no tokens to pool. Remove it.")
        if len(ids) > max_tokens:
            raise InputError(
                f"Row {index + 1} ({texts[index][:40]!r}...) has {len(ids)} tokens and the limit "
                f"is {max_tokens}. Shorten it, or raise model.max_tokens if the model allows."
            )
        # Position 0 is the attention sink, whose norm would swamp the mean, BOS or not.
        content = [position for position in own if position and ids[position] not in special]
        rows.append(TokenRow(ids, {"last": own[-1:], "mean": content or own[-1:]}))
    return rows
