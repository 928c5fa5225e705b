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
        centred = np.concatenate(list(_centred_chunks(rows, classes)))
        directions: Floats = centred.T @ (self.vectors / np.sqrt(self.n_rows * self.eigenvalues))
        return directions


def decompose(rows: Floats, classes: Flags | None = None) -> SampleSpectrum:
    """The spectrum of `rows` (n, d) about their mean, or about their class's mean, in float64."""
    n_rows, n_features = rows.shape
    if n_rows < n_features:
        centred = np.concatenate(list(_centred_chunks(rows, classes)))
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
    n_distinct = len({blake2b(row.tobytes(), digest_size=16).digest() for row in rows})
    return SampleSpectrum(
        eigenvalues=eigenvalues[::-1][:rank] / n_rows,
        vectors=np.ascontiguousarray(vectors[:, ::-1][:, :rank]),
        variances=squares / n_rows,
        fourth_moment=float(np.mean(squared_norms**2)),
        n_rows=n_rows,
        degrees=n_distinct - (1 if classes is None else 2),
    )


def _centred_chunks(rows: Floats, classes: Flags | None) -> Iterator[Floats]:
    of_row = np.zeros(len(rows), dtype=int) if classes is None else classes.astype(int)
    spans = [slice(start, start + CHUNK_ROWS) for start in range(0, len(rows), CHUNK_ROWS)]
    _, first, counts = np.unique(of_row, return_index=True, return_counts=True)
    # Measured from one of the rows, a constant feature centres to exactly zero.
    origins = rows[first].astype(np.float64)
    totals = np.zeros_like(origins)
    for span in spans:
        membership = np.eye(len(origins))[of_row[span]]
        totals += membership.T @ (rows[span] - origins[of_row[span]])
    means = origins + totals / counts[:, None]
    for span in spans:
        yield rows[span] - means[of_row[span]]
