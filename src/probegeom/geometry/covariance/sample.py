"""The eigendecomposition of a sample covariance, from which every estimator follows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probegeom.geometry.arrays import EPSILON, Flags, Floats, first_copies

CHUNK_ROWS = 2048


@dataclass(frozen=True)
class Moments:
    """All that linear shrinkage needs of a sample covariance S. `distance` is ‖S − μI‖² in the
    Frobenius norm for the mean variance μ, and `fourth` the mean of ‖x‖⁴ over the centred rows."""

    n_rows: int
    n_features: int
    mean_variance: float
    distance: float
    fourth: float


@dataclass(frozen=True, eq=False)
class SampleSpectrum:
    """The r nonzero eigenvalues of XᵀX/n for centred rows X, largest first.

    `vectors` belong to the smaller of XXᵀ and XᵀX: (n, r) with fewer rows than features, else
    (d, r). `fourth_moment` is the mean of ‖x‖⁴, and `degrees` counts the distinct rows less the
    means that were removed.
    """

    eigenvalues: Floats
    vectors: Floats
    variances: Floats
    fourth_moment: float
    n_rows: int
    degrees: int

    @property
    def n_features(self) -> int:
        return len(self.variances)

    @property
    def moments(self) -> Moments:
        mean, n_null = float(self.variances.mean()), self.n_features - len(self.eigenvalues)
        distance = float(np.sum((self.eigenvalues - mean) ** 2) + n_null * mean**2)
        return Moments(self.n_rows, self.n_features, mean, distance, self.fourth_moment)

    def directions(self, rows: Floats, classes: Flags | None = None) -> Floats:
        """The covariance's eigenvectors (d, r), given the arguments that `decompose` had."""
        if self.n_rows >= self.n_features:
            return self.vectors
        return centre(rows, classes).T @ self.in_rows

    @property
    def in_rows(self) -> Floats:
        """With fewer rows than features, each eigenvector as a mix (n, r) of the centred rows."""
        return self.vectors / np.sqrt(self.n_rows * self.eigenvalues)


@dataclass(frozen=True, eq=False)
class Scatter:
    """For centred rows X, the smaller `matrix` of XXᵀ and XᵀX, and the mean of ‖x‖⁴. With fewer
    rows than features, `span` is X."""

    matrix: Floats
    fourth_moment: float
    shape: tuple[int, ...]
    span: Floats | None

    @classmethod
    def of(cls, rows: Floats, classes: Flags | None = None) -> "Scatter":
        """Of `rows` (n, d) about their mean, or about their class's mean, in float64."""
        if len(rows) < rows.shape[1]:
            span = centre(rows, classes)
            gram = span @ span.T
            return cls(gram, float(np.mean(gram.diagonal() ** 2)), rows.shape, span)
        matrix, fourth = np.zeros((rows.shape[1],) * 2), 0.0
        for chunk in _centred_chunks(rows, classes):
            matrix += chunk.T @ chunk
            fourth += _sum_of_fourth_powers(chunk)
        return cls(matrix, fourth / len(rows), rows.shape, None)

    @cached_property
    def moments(self) -> Moments:
        """XXᵀ has the eigenvalues of XᵀX, but for zeros."""
        (n, d), size = self.shape, len(self.matrix)
        mean = float(self.matrix.trace()) / n / d
        apart = self.matrix / n - mean * np.eye(size)
        distance = float(np.vdot(apart, apart)) + (d - size) * mean**2
        return Moments(n, d, mean, distance, self.fourth_moment)

    @cached_property
    def spectrum(self) -> tuple[Floats, Floats]:
        return nonzero_spectrum(self.matrix, self.shape)


def nonzero_spectrum(scatter: Floats, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Eigenvalues, largest first, and eigenvectors of XXᵀ or XᵀX, for rows X of that `shape`."""
    eigenvalues, vectors = np.linalg.eigh(scatter)
    # Centring and duplicate rows leave eigenvalues that are only rounding error.
    rank = int((eigenvalues > eigenvalues[-1] * max(shape) * EPSILON).sum())
    return eigenvalues[::-1][:rank], np.ascontiguousarray(vectors[:, ::-1][:, :rank])


def decompose(
    rows: Floats, classes: Flags | None = None, *, scatter: Scatter | None = None
) -> SampleSpectrum:
    """The spectrum of the `Scatter` of these arguments, which the caller may have already."""
    scatter = scatter or Scatter.of(rows, classes)
    (eigenvalues, vectors), span = scatter.spectrum, scatter.span
    squares = scatter.matrix.diagonal() if span is None else np.einsum("ij,ij->j", span, span)
    return SampleSpectrum(
        eigenvalues=eigenvalues / len(rows),
        vectors=vectors,
        variances=squares / len(rows),
        fourth_moment=scatter.fourth_moment,
        n_rows=len(rows),
        degrees=len(np.unique(first_copies(rows))) - (1 if classes is None else 2),
    )


def decompose_both(rows: Floats, classes: Flags) -> tuple[SampleSpectrum, SampleSpectrum]:
    """About the mean of all rows, and within the classes."""
    within, total = Scatter.of(rows, classes), None
    if within.span is None:
        # The total scatter adds n₀n₁/n · δδᵀ, for the difference δ of the classes' means.
        sums, fourth, n_high = np.zeros(rows.shape[1]), 0.0, int(classes.sum())
        for chunk, members in zip(_centred_chunks(rows, None), _chunks(classes), strict=True):
            sums += members @ chunk
            fourth += _sum_of_fourth_powers(chunk)
        between = np.outer(sums, sums) * len(rows) / (n_high * (len(rows) - n_high))
        total = Scatter(within.matrix + between, fourth / len(rows), rows.shape, None)
    return decompose(rows, scatter=total), decompose(rows, classes, scatter=within)


def centre(rows: Floats, classes: Flags | None = None) -> Floats:
    """`rows` less their mean or their class's mean, in float64."""
    if classes is None:
        # Measured from one of the rows, a constant feature centres to exactly zero.
        centred: Floats = np.subtract(rows, rows[0], dtype=np.float64)
        centred -= centred.mean(axis=0)
        return centred
    centred = np.empty(rows.shape)
    for members in (classes, ~classes):
        centred[members] = centre(rows[members])
    return centred


def _centred_chunks(rows: Floats, classes: Flags | None) -> Iterator[Floats]:
    """What `centre` gives, a few rows at a time and class by class."""
    for members in [np.ones(len(rows), dtype=bool)] if classes is None else [classes, ~classes]:
        indices = np.flatnonzero(members)
        chunks = _chunks(indices)
        origin = rows[indices[0]].astype(np.float64)
        mean = origin + sum((rows[chunk] - origin).sum(axis=0) for chunk in chunks) / len(indices)
        yield from (rows[chunk] - mean for chunk in chunks)


def _chunks(by_row: NDArray[Any]) -> list[NDArray[Any]]:
    return np.array_split(by_row, len(by_row) // CHUNK_ROWS + 1)


def _sum_of_fourth_powers(centred: Floats) -> float:
    return float(np.sum(np.einsum("ij,ij->i", centred, centred) ** 2))
