"""Reading rows of any length: whole where they fit, and otherwise in overlapping pieces."""

import logging
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from probegeom.activations.extractor import Extractor
from probegeom.activations.layouts import PACK_SIZES, attention_fits
from probegeom.activations.passes import OutOfMemoryError
from probegeom.activations.readouts import Activations, Readings, Readout
from probegeom.activations.token_row import TokenRow
from probegeom.errors import RowError

# If a piece of this length does not fit in memory, the row's length is not the cause.
SHORTEST_FALLBACK = 32


@dataclass(frozen=True)
class Piece:
    """`n_averaged` of the whole row's "mean" tokens are read here."""

    row: TokenRow
    n_averaged: int


def cut(row: TokenRow, length: int, tokenizer: Any) -> list[Piece]:
    """Each pooled token is read once, after half a piece of context or more, and the last one
    after as much as fits. Every piece has the special tokens that frame the row."""
    averaged, (last,) = row.pooled["mean"], row.pooled["last"]
    if len(row.ids) <= length:
        return [Piece(row, len(averaged))]
    opening, closing = _frame(row, tokenizer)
    first, size = len(opening), max(length - len(opening) - len(closing), 2)
    body = row.ids[: len(row.ids) - len(closing)]
    waiting, pieces = sorted({*averaged, last}), []
    while waiting:
        start = first if waiting[0] < first + size else waiting[0] - size // 2
        start = max(min(start, last + 1 - size), first)
        n_read = bisect_left(waiting, start + size)
        read = [position - start + first for position in waiting[:n_read]]
        del waiting[:n_read]
        # A mean leaves out a last token that is special.
        n_averaged = n_read - 1 if not waiting and last != averaged[-1] else n_read
        ids = opening + body[start : start + size] + closing
        piece = TokenRow(ids, {"last": read[-1:], "mean": read[:n_averaged] or read})
        pieces.append(Piece(piece, n_averaged))
    return pieces


def _frame(row: TokenRow, tokenizer: Any) -> tuple[list[int], list[int]]:
    """Such as BOS, or an encoder's [CLS] and [SEP]."""
    opening = row.ids[:1] if row.ids[0] in tokenizer.all_special_ids else []
    plain = tokenizer("a", return_special_tokens_mask=True)
    is_closed = plain["special_tokens_mask"][-1] and row.ids[-1] == plain["input_ids"][-1]
    is_pooled = row.pooled["last"] == [len(row.ids) - 1]
    return opening, row.ids[-1:] if is_closed and not is_pooled else []


@dataclass(frozen=True)
class PieceReader:
    """As `Extractor.stream`, but the model sees at most `length` tokens at a time."""

    extractor: Extractor
    length: int
    readouts: Collection[Readout]

    def stream(self, rows: Mapping[int, TokenRow]) -> Iterator[Readings]:
        # Rows that no pack could hold go alone, so that the others keep the prefix tree.
        limit = min(self.length, PACK_SIZES[-1])
        short = {number: row for number, row in rows.items() if len(row.ids) <= limit}
        done: set[int] = set()
        with suppress(OutOfMemoryError):
            for readings in self.extractor.stream(short, self.readouts):
                done.update(readings)
                yield readings
        for number, row in rows.items():
            if number not in done:
                try:
                    yield {number: self._read_alone(row)}
                except RowError as error:  # It names a piece.
                    raise RowError(number, error.problem) from None

    def _read_alone(self, row: TokenRow) -> dict[Readout, Activations]:
        length = min(self.length, len(row.ids))
        while length > SHORTEST_FALLBACK:
            with suppress(OutOfMemoryError):
                if attention_fits(self.extractor.loaded, length):
                    return self._read_pieces(row, length)
            length = -(-length // 2)
            logging.getLogger(__name__).warning(
                "Memory is short for a row of %d tokens, so it is read in pieces of %d.",
                len(row.ids),
                length,
            )
        return self._read_pieces(row, length)

    def _read_pieces(self, row: TokenRow, length: int) -> dict[Readout, Activations]:
        pieces = cut(row, length, self.extractor.tokenizer)
        if all(readout.pooling == "last" for readout in self.readouts):
            pieces = pieces[-1:]
        found: Readings = {}
        step = max(self.extractor.runner.batch_tokens // length, 1)
        for first in range(0, len(pieces), step):
            some = dict(enumerate((piece.row for piece in pieces[first : first + step]), first))
            for readings in self.extractor.stream(some, self.readouts):
                found |= readings
        counts = [piece.n_averaged for piece in pieces]
        return {
            readout: readout.join([found[index][readout] for index in sorted(found)], counts)
            for readout in self.readouts
        }
