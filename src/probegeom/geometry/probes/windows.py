"""Scoring a row by its best window of tokens, so that a short passage is not lost in a long row.

With token states hₜ, the score is the maximum over windows of Σ aₜ w·hₜ / Σ aₜ + b. The attention
aₜ is exp(q·hₜ), or 1 for a probe without a query q (Kramár et al., arXiv 2601.11516).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from probegeom.geometry.arrays import Floats, Integers

WINDOW_TOKENS = 10
# Of token states that are in memory at once, unless a single row has more.
PIECE_NUMBERS = 2**21
# Double precision holds the sum of a window's attention up to this logit.
MAX_LOGIT = 600


@dataclass(frozen=True)
class Windows:
    """Every run of `window` tokens within rows that lie end to end. A shorter row is one window.
    `starts` has the number of each row's first window."""

    firsts: Integers
    widths: Integers
    starts: Integers

    @classmethod
    def of(cls, lengths: Integers, window: int) -> Self:
        widths = np.minimum(lengths, window)
        counts = lengths - widths + 1
        starts = np.cumsum(counts) - counts
        shifts = np.repeat(np.cumsum(lengths) - lengths - starts, counts)
        return cls(np.arange(counts.sum()) + shifts, np.repeat(widths, counts), starts)

    def means(self, values: Floats, attention: Floats) -> Floats:
        """Of each window's `values`, whose first axis is the token."""
        return self._sums(attention * values) / self._sums(attention)

    def highest(self, means: Floats) -> Floats:
        """By row."""
        return np.maximum.reduceat(means, self.starts)

    def best(self, means: Floats) -> Iterator[slice]:
        """The tokens of each row's highest window."""
        for start, own in zip(self.starts, np.split(means, self.starts[1:]), strict=True):
            first = self.firsts[at := start + own.argmax()]
            yield slice(first, first + self.widths[at])

    def _sums(self, values: Floats) -> Floats:
        # Running sums would lose the small terms that follow a token of great attention.
        bounds = np.column_stack([self.firsts, self.firsts + self.widths]).ravel()
        return np.add.reduceat(np.concatenate([values, values[:1]]), bounds)[::2]


def attention_of(logits: Floats) -> Floats:
    return np.exp(np.clip(logits, -MAX_LOGIT, MAX_LOGIT), dtype=np.float64)


@dataclass(frozen=True, eq=False)
class StoredRow:
    """Its tokens' `mean` state, their number, and what reads their states. `padded` is the same
    row within harmless text, which is trained on wherever this one is."""

    mean: Floats
    length: int
    read: Callable[[], Floats]
    padded: "StoredRow | None" = None


@dataclass(frozen=True, eq=False)
class TokenStates:
    """Rows whose tokens' states stay on disk, and which index as an array's rows do.

    Probes score them by a `window`. A probe that is trained on them `attends` or not, and learns
    to pass the `harmless` rows too.
    """

    rows: Sequence[StoredRow]
    window: int = WINDOW_TOKENS
    attends: bool = False
    harmless: Sequence[StoredRow] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Self:
        return replace(self, rows=[self.rows[at] for at in np.arange(len(self))[index]])

    @property
    def means(self) -> Floats:
        return np.array([row.mean for row in self.rows])

    def pieces(self) -> Iterator[tuple[Floats, Windows]]:
        """The states (token, feature) of a few whole rows at a time, and their windows."""
        lengths = np.array([row.length for row in self.rows])
        parts = np.cumsum(lengths) * len(self.rows[0].mean) // PIECE_NUMBERS
        for some in np.split(np.arange(len(self)), np.flatnonzero(np.diff(parts)) + 1):
            states = np.concatenate([self.rows[at].read() for at in some], dtype=np.float32)
            yield states, Windows.of(lengths[some], self.window)

    def scores(self, weights: Floats, queries: Floats | None) -> Floats:
        """By probe and row, without a bias."""
        found = []
        for states, windows in self.pieces():
            values = states @ weights.T.astype(np.float32)
            logits = values[:, :1] * 0 if queries is None else states @ queries.T.astype(np.float32)
            found.append(windows.highest(windows.means(values, attention_of(logits))))
        return np.concatenate(found).T


# What a probe reads of some rows: a pooled state for each, or their tokens' states.
States = Floats | TokenStates


def as_pooled(rows: States) -> Floats:
    """One state for each row, as covariances and the search for outliers take."""
    return rows.means if isinstance(rows, TokenStates) else rows


def joined(parts: Sequence[Any]) -> Any:
    """The rows of several `States` of one kind."""
    if not isinstance(parts[0], TokenStates):
        return np.concatenate(parts)
    return replace(parts[0], rows=[row for one in parts for row in one.rows])
