"""How rows are laid out for the model. Extraction sees only `Batch`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Batch:
    """One forward pass. `slots[row][p]` is where that row's position p lies in the model's
    hidden states, once their batch and sequence axes are flattened."""

    inputs: dict[str, torch.Tensor]
    slots: dict[int, Sequence[int]]


def sorted_batches(sequences: Sequence[list[int]], *, batch_tokens: int) -> Iterator[Batch]:
    """Batches of rows of like length, longest first so that a lack of memory shows at once."""
    order = sorted(range(len(sequences)), key=lambda row: -len(sequences[row]))
    start = 0
    while start < len(order):
        width = len(sequences[order[start]])
        rows = order[start : start + max(batch_tokens // width, 1)]
        start += len(rows)
        # Padding on the right moves no position. The mask comes from the lengths, so any id
        # will do and the tokeniser needs no pad token.
        ids = torch.tensor([sequences[row] + [0] * (width - len(sequences[row])) for row in rows])
        lengths = torch.tensor([len(sequences[row]) for row in rows])
        mask = (torch.arange(width) < lengths[:, None]).long()
        slots = {row: range(line * width, (line + 1) * width) for line, row in enumerate(rows)}
        yield Batch({"input_ids": ids, "attention_mask": mask}, dict(slots))
