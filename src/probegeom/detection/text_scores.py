"""A probe's scores of text, batch by batch as its model reads it, and of each token."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from probegeom.activations.readouts import EachToken, PooledState, Readout
from probegeom.activations.settings import state_pooling
from probegeom.activations.token_row import TokenRow
from probegeom.activations.tokens import token_texts
from probegeom.data.domain import Row
from probegeom.detection.detector_file import Combining, DetectorFile
from probegeom.detection.scoring import Block
from probegeom.detection.text_reading import Numbered, TextReader
from probegeom.geometry.arrays import Floats


@dataclass(frozen=True)
class ScoredTokens:
    """All of a row's tokens as text, and the `scores` of those at `positions`."""

    texts: list[str]
    positions: list[int]
    scores: Floats

    @classmethod
    def of(cls, tokenizer: Any, row: TokenRow, scores: Floats) -> Self:
        return cls(token_texts(tokenizer, row.ids), row.pooled["mean"], scores)

    def table(self) -> pd.DataFrame:
        tokens = [self.texts[position] for position in self.positions]
        return pd.DataFrame({"position": self.positions, "token": tokens, "score": self.scores})


class TextScorer:
    def __init__(self, file: DetectorFile, reader: TextReader) -> None:
        self.reader, self._probe, about = reader, file.probe, file.about
        self._state = PooledState(about.layer, state_pooling(about.pooling))
        self._products = EachToken(about.layer, file.probe.directions)

    def blocks(
        self,
        rows: Numbered,
        combining: Combining,
        problems: dict[int, str] | None,
        *,
        with_tokens: bool = False,
    ) -> Iterator[Block]:
        """`problems` is as in `TextReader.read`."""
        pooled = PooledState(self._state.layer, "mean" if combining.aggregate == "mean" else "last")
        readouts: set[Readout] = {self._state} if combining.is_maximum else {self._state, pooled}
        readouts |= {self._products} if combining.is_maximum or with_tokens else set()
        for tokens, found in self.reader.read(rows, readouts, problems):
            products, window = found.get(self._products, []), combining.window or 1
            each = list(map(self._probe.score_tokens, products))
            if combining.is_maximum:
                scores = np.array([self._probe.score_best_window(one, window) for one in products])
            else:
                scores = self._probe.score(found[pooled])
            lengths = np.array([len(row.pooled["mean"]) for row in tokens.values()], np.int64)
            spell = partial(ScoredTokens.of, self.reader.tokenizer)
            spellers = [partial(spell, *one) for one in zip(tokens.values(), each, strict=False)]
            yield Block(list(tokens), np.array(found[self._state]), scores, lengths, spellers)

    def tokens(self, rows: Sequence[Row]) -> list[ScoredTokens]:
        combining = Combining(aggregate="max", window=None)
        scored = {
            number: spell()
            for block in self.blocks(enumerate(rows), combining, None)
            for number, spell in zip(block.indices, block.tokens, strict=True)
        }
        return [scored[number] for number in range(len(rows))]
