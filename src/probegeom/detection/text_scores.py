"""A probe's scores of text, batch by batch as its model reads it, and of each token."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from probegeom.activations.extractor import Extractor
from probegeom.activations.hidden import PROJECTIONS, Activations, Site
from probegeom.activations.identity import exact_model
from probegeom.activations.model_record import short_commit
from probegeom.activations.pieces import PieceReader
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import ModelSettings
from probegeom.activations.tokens import TokenRow, token_texts
from probegeom.data.domain import Row
from probegeom.detection.detector_file import Combining, Description
from probegeom.errors import InputError, RowError
from probegeom.geometry.arrays import Floats
from probegeom.geometry.probes.linear import Probe

# Rows are tokenised this many at a time, or fewer if they are long.
CHUNK_ROWS = 2000
CHUNK_CHARACTERS = 2_000_000

# Rows' numbers, their activations, their scores, and how many tokens a mean of each takes.
Block = tuple[list[int], Floats, Floats, NDArray[np.int64]]


@dataclass(frozen=True)
class ScoredTokens:
    """All of a row's tokens as text, and the `scores` of those at `positions`."""

    texts: list[str]
    positions: list[int]
    scores: Floats


class TextScorer:
    """The model loads with the first row, and stays. It reads a row whole, up to `piece_tokens`
    and its own context, and a longer one in pieces."""

    def __init__(
        self,
        probe: Probe,
        about: Description,
        model: ModelSettings,
        *,
        allow_other_model: bool,
        piece_tokens: int | None = None,
    ) -> None:
        identity, exact = exact_model(model)
        if identity.commit != about.commit and not allow_other_model:
            raise InputError(
                f"The detector was trained on {about.model} at {short_commit(about.commit)}, and "
                f"{model.name} is at {short_commit(identity.commit)}. To try it there all the "
                "same, as on a fine-tuned checkpoint, add --allow-other-model."
            )
        if identity.width not in (0, len(probe.weights)) or identity.n_layers < about.layer:
            raise InputError(
                f"The detector reads {len(probe.weights)} features at layer {about.layer}, and "
                f"{model.name} has {identity.width} in {identity.n_layers} layers. Use a model of "
                "the same size, or run a study on this one."
            )
        self.commit, self._probe, self._layer = identity.commit, probe, about.layer
        self._site: Site = (about.layer, "mean" if about.pooling == "mean" else "last")
        self._extractor = Extractor(exact, depth=about.layer)
        context = self._extractor.context or model.max_tokens
        self._piece_tokens = min(piece_tokens or context, context)

    def blocks(
        self, rows: dict[int, Row], combining: Combining, problems: dict[int, str] | None
    ) -> Iterator[Block]:
        """In any order. A row that the model cannot take is entered in `problems`, or else is an
        error."""
        aggregate = combining.aggregate
        pooled: Site = (self._layer, "mean" if aggregate == "mean" else "last")
        direction = self._probe.weights if combining.is_maximum else None
        for tokens, arrays in self._read(rows, {pooled, self._site}, direction, problems):
            if direction is None:
                scores = self._probe.score(arrays[pooled])
            else:
                each = map(self._unpadded, arrays[PROJECTIONS], tokens.values())
                scores = np.array([highest_mean(one, combining.window or 1) for one in each])
            lengths = np.array([len(row.pooled["mean"]) for row in tokens.values()], np.int64)
            yield list(tokens), arrays[self._site], scores, lengths

    def tokens(self, rows: Sequence[Row]) -> list[ScoredTokens]:
        found, numbered = {}, dict(enumerate(rows))
        for tokens, arrays in self._read(numbered, [self._site], self._probe.weights, None):
            for (number, row), products in zip(tokens.items(), arrays[PROJECTIONS], strict=True):
                texts = token_texts(self._extractor.tokenizer, row.ids)
                found[number] = ScoredTokens(
                    texts, row.pooled["mean"], self._unpadded(products, row)
                )
        return [found[number] for number in numbered]

    def _read(
        self,
        rows: dict[int, Row],
        sites: Collection[Site],
        direction: Floats | None,
        problems: dict[int, str] | None,
    ) -> Iterator[tuple[dict[int, TokenRow], dict[Site, Activations]]]:
        """Each batch's rows by number, and their arrays."""
        reader = PieceReader(self._extractor, self._piece_tokens, sites, direction)
        for chunk in _chunks(rows):
            tokens = self._tokenize({number: rows[number] for number in chunk}, problems)
            numbers, own = list(tokens), list(tokens.values())
            try:
                for done, arrays in reader.stream(own):
                    if done:  # A pass may hold the trial's row alone.
                        yield {numbers[index]: own[index] for index in done}, arrays
            except RowError as error:
                raise RowError(numbers[error.index], error.problem) from None

    def _unpadded(self, products: Floats, row: TokenRow) -> Floats:
        return products[: len(row.pooled["mean"])].astype(np.float64) + self._probe.bias

    def _tokenize(
        self, rows: dict[int, Row], problems: dict[int, str] | None
    ) -> dict[int, TokenRow]:
        prompts = [Prompt(*row.content) for row in rows.values()]
        try:
            tokens = self._extractor.tokenize(prompts, any_length=True)
        except RowError as error:
            numbers = list(rows)
            if problems is None:
                raise RowError(numbers[error.index], error.problem) from None
            problems[numbers.pop(error.index)] = error.problem
            alone = (self._tokenize({number: rows[number]}, problems) for number in numbers)
            return {number: row for found in alone for number, row in found.items()}
        return dict(zip(rows, tokens, strict=True))


def highest_mean(scores: Floats, window: int) -> float:
    """Over all runs of `window` tokens, or of all tokens if they are fewer."""
    width = min(window, len(scores))
    return float(np.lib.stride_tricks.sliding_window_view(scores, width).mean(axis=1).max())


def _chunks(rows: dict[int, Row]) -> Iterator[list[int]]:
    """In sorted order, so that rows which share a prefix still meet in the prefix tree."""
    chunk, size = [], 0
    for number in sorted(rows, key=lambda number: (rows[number].messages, rows[number].text)):
        row = rows[number]
        chunk.append(number)
        size += len(row.details or row.text) + sum(len(content) for _, content in row.messages)
        if len(chunk) == CHUNK_ROWS or size > CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    yield from filter(None, [chunk])
