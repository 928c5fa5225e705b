"""A model's pass over any number of rows of any length, a chunk at a time."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import Any

from probegeom.activations.borrowed import Borrowed
from probegeom.activations.identity import ModelIdentity
from probegeom.activations.pieces import PieceReader
from probegeom.activations.prompts import Prompt
from probegeom.activations.readouts import Activations, Readout
from probegeom.activations.served_states import open_extractor
from probegeom.activations.settings import Layers, ModelSettings
from probegeom.activations.token_row import TokenRow
from probegeom.data.domain import Row

# Rows are tokenised this many at a time, or fewer if they are long.
CHUNK_ROWS = 2000
CHUNK_CHARACTERS = 2_000_000
# This many chunks are sorted together.
CHUNKS_SORTED = 10

Numbered = Iterable[tuple[int, Row]]


class TextReader:
    """The model loads with the first row, and stays. It reads a row whole, up to `piece_tokens`
    and its own context, and a longer one in pieces. `settings` load exactly that `identity`."""

    def __init__(
        self,
        identity: ModelIdentity,
        settings: ModelSettings,
        layers: Layers,
        piece_tokens: int | None = None,
        borrowed: Borrowed | None = None,
    ) -> None:
        self.identity, self.extractor = identity, open_extractor(settings, layers, borrowed)
        context = self.extractor.context or settings.max_tokens
        self._piece_tokens = min(piece_tokens or context, context)

    @property
    def tokenizer(self) -> Any:
        return self.extractor.tokenizer

    def read(
        self, rows: Numbered, readouts: Collection[Readout], problems: dict[int, str] | None
    ) -> Iterator[tuple[dict[int, TokenRow], dict[Readout, list[Activations]]]]:
        """Each batch's rows by number, and what each readout gave for them, in any order. A row
        that the model cannot take is entered in `problems`, or else is an error."""
        stream = PieceReader(self.extractor, self._piece_tokens, readouts).stream
        if self.extractor.settings.states:  # Those are of the whole row.
            stream = partial(self.extractor.stream, readouts=readouts)
        poolings = {one.pooling for one in readouts}
        for chunk in _chunks(rows):
            tokens = self.extractor.tokenize(chunk, problems, any_length=True, poolings=poolings)
            # A pass may hold the trial's row alone, and then gives nothing.
            for readings in filter(None, stream(tokens)):
                found = {one: [own[one] for own in readings.values()] for one in readouts}
                yield {number: tokens[number] for number in readings}, found


def _chunks(rows: Numbered) -> Iterator[dict[int, Prompt]]:
    """Sorted, so that rows which share a prefix still meet in the prefix tree."""
    for batch in _batches(rows, CHUNKS_SORTED):
        batch.sort(key=lambda one: (one[1].messages, one[1].text))
        for chunk in _batches(batch, 1):
            yield {number: Prompt(*row.content) for number, row in chunk}


def _batches(rows: Numbered, n_chunks: int) -> Iterator[list[tuple[int, Row]]]:
    batch, size = [], 0
    for number, row in rows:
        batch.append((number, row))
        size += len(row.details or row.text) + sum(len(content) for _, content in row.messages)
        if len(batch) == n_chunks * CHUNK_ROWS or size > n_chunks * CHUNK_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
