"""One factored type for every covariance estimate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from probegeom.errors import InputError
from probegeom.geometry.arrays import EPSILON, Floats, as_array, symmetric_matrix


@dataclass(frozen=True, eq=False)
class Covariance:
    """A d×d covariance that is never formed unless `to_dense` is called.

    It has `eigenvalues` (k,) along the orthonormal columns of `basis` (d, k), and is the diagonal
    matrix `remainder` (d,) on what they leave. The remainder is constant unless k is 0.
    `shrinkage` is the weight on the identity, for the estimators that have one. `cov @ v` is Σv.
    """

    # The basis itself or, where rows `span` (n, d) it, its coordinates (n, k) in those rows.
    coordinates: Floats
    eigenvalues: Floats
    remainder: Floats
    shrinkage: float | None = None
    span: Floats | None = None

    @cached_property
    def basis(self) -> Floats:
        """Formed only on demand: it costs more than the estimate, and products do not need it."""
        return self.coordinates if self.span is None else self.span.T @ self.coordinates

    @property
    def n_features(self) -> int:
        return len(self.remainder)

    @property
    def participation_ratio(self) -> float:
        """The effective dimension (Σλ)²/Σλ², or NaN where nothing varies."""
        spectrum = self.spectrum()
        return float(spectrum.sum() ** 2 / (spectrum @ spectrum)) if spectrum.any() else np.nan

    @property
    def trace(self) -> float:
        """The total variance."""
        return float(self.eigenvalues.sum() + self.remainder[len(self.eigenvalues) :].sum())

    def spectrum(self) -> Floats:
        """All d eigenvalues, largest first."""
        rest = self.remainder[len(self.eigenvalues) :]
        return np.sort(np.concatenate([self.eigenvalues, rest]))[::-1]

    def diagonal(self) -> Floats:
        """The variance of each feature."""
        loadings = self.eigenvalues - self.remainder[0]
        variances: Floats = np.einsum("ik,ik,k->i", self.basis, self.basis, loadings)
        return variances + self.remainder

    def to_dense(self) -> Floats:
        """The d×d matrix."""
        dense: Floats = (self.basis * (self.eigenvalues - self.remainder[0])) @ self.basis.T
        dense[np.diag_indices_from(dense)] += self.remainder
        return dense

    def __matmul__(self, vectors: ArrayLike) -> Floats:
        """Σv, for one vector (d,) or for columns (d, m)."""
        rows = self._as_rows(vectors)
        inward = rows if self.span is None else rows @ self.span.T
        outward = self._within_span(inward)
        along_basis = outward if self.span is None else outward @ self.span
        return (along_basis + rows * self.remainder).T

    def solve(self, vectors: ArrayLike) -> Floats:
        """Σ⁻¹v, for one vector (d,) or for columns (d, m). A singular estimate is refused."""
        return self.power(-1) @ vectors

    def power(self, exponent: float) -> "Covariance":
        """The symmetric matrix power. A negative power of a singular estimate is refused."""
        spectrum = self.spectrum()
        rank = int((spectrum > spectrum[0] * self.n_features * EPSILON).sum())
        if exponent < 0 and rank < self.n_features:
            raise InputError(
                f"The covariance is singular (rank {rank} of {self.n_features}), so it cannot be "
                "inverted. Use a shrinkage estimator such as ledoit_wolf."
            )
        basis_is_complete = len(self.eigenvalues) == self.n_features
        remainder = np.zeros(self.n_features) if basis_is_complete else self.remainder**exponent
        return Covariance(self.coordinates, self.eigenvalues**exponent, remainder, span=self.span)

    def _as_rows(self, vectors: ArrayLike) -> Floats:
        rows = as_array(vectors).astype(np.float64, copy=False).T
        if rows.ndim not in (1, 2) or rows.shape[-1] != self.n_features:
            raise InputError(
                f"Expected shape ({self.n_features},) or ({self.n_features}, m), "
                f"not {rows.T.shape}."
            )
        return rows

    def _within_span(self, inward: Floats) -> Floats:
        """What the estimate adds to its remainder, in the coordinates of the span."""
        loadings = self.eigenvalues - self.remainder[0]
        outward: Floats = (self._projected(inward) * loadings) @ self.coordinates.T
        return outward

    def _projected(self, inward: Floats) -> Floats:
        return inward @ self.coordinates


def as_covariance(cov: Covariance | ArrayLike) -> Covariance:
    """An estimate as it is, or a square array in factored form."""
    if isinstance(cov, Covariance):
        return cov
    matrix = symmetric_matrix(cov)
    eigenvalues, basis = np.linalg.eigh(matrix)
    if eigenvalues[0] < -np.sqrt(EPSILON) * abs(eigenvalues[-1]):
        raise InputError("cov has a negative eigenvalue, so it is not a covariance.")
    return Covariance(basis, np.maximum(eigenvalues, 0), np.zeros(len(matrix)))


def pseudo_inverse(cov: Covariance) -> Covariance:
    """Σ⁺, which is the inverse where there is variance, and zero where there is none."""
    least = cov.spectrum()[0] * cov.n_features * EPSILON
    eigenvalues, remainder = (
        1 / np.where(values > least, values, np.inf) for values in (cov.eigenvalues, cov.remainder)
    )
    return Covariance(cov.coordinates, eigenvalues, remainder, span=cov.span)
