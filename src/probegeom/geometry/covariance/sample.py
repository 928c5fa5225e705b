"""The eigendecomposition of a sample covariance, from which every estimator follows."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from probegeom.geometry.arrays import EPSILON, Flags, Floats

CHUNK_ROWS = 2048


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

    def directions(self, rows: Floats, classes: Flags | None = None) -> Floats:
        """The covariance's eigenvectors (d, r), given the arguments that `decompose` had."""
        if self.n_rows >= self.n_features:
            return self.vectors
        directions: Floats = centre(rows, classes).T @ self.in_rows
        return directions

    @property
    def in_rows(self) -> Floats:
        """With fewer rows than features, each eigenvector as a mix (n, r) of the centred rows."""
        coordinates: Floats = self.vectors / np.sqrt(self.n_rows * self.eigenvalues)
        return coordinates


def decompose(
    rows: Floats, classes: Flags | None = None, *, centred: Floats | None = None
) -> SampleSpectrum:
    """The spectrum of `rows` (n, d) about their mean, or about their class's mean, in float64.
    `centred` is the result of `centre`, if the caller has it."""
    n_rows, n_features = rows.shape
    if n_rows < n_features:
        centred = centre(rows, classes) if centred is None else centred
        scatter = centred @ centred.T
        squared_norms = scatter.diagonal()
        squares = np.einsum("ij,ij->j", centred, centred)
    else:
        scatter = np.zeros((n_features, n_features))
        norms = []
        for chunk in _centred_chunks(rows, classes):
            scatter += chunk.T @ chunk
            norms.append(np.einsum("ij,ij->i", chunk, chunk))
        squared_norms = np.concatenate(norms)
        squares = scatter.diagonal()

    eigenvalues, vectors = np.linalg.eigh(scatter)
    # Centring and duplicate rows leave eigenvalues that are only rounding error.
    rank = int((eigenvalues > eigenvalues[-1] * max(n_rows, n_features) * EPSILON).sum())
    return SampleSpectrum(
        eigenvalues=eigenvalues[::-1][:rank] / n_rows,
        vectors=np.ascontiguousarray(vectors[:, ::-1][:, :rank]),
        variances=squares / n_rows,
        fourth_moment=float(np.mean(squared_norms**2)),
        n_rows=n_rows,
        degrees=_count_distinct(rows) - (1 if classes is None else 2),
    )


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
        chunks = np.array_split(indices, len(indices) // CHUNK_ROWS + 1)
        origin = rows[indices[0]].astype(np.float64)
        mean = origin + sum((rows[chunk] - origin).sum(axis=0) for chunk in chunks) / len(indices)
        yield from (rows[chunk] - mean for chunk in chunks)


def _count_distinct(rows: Floats) -> int:
    # A few features usually tell all rows apart, which spares reading the others.
    for part in (rows[:, :: rows.shape[1] // 16 + 1], rows):
        count = len({blake2b(row.tobytes(), digest_size=16).digest() for row in part})
        if count == len(rows):
            break
    return count
