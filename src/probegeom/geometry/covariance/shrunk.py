"""Shrinkage towards the identity, which seldom needs an eigendecomposition."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from probegeom.geometry.arrays import Floats
from probegeom.geometry.covariance.factored import Covariance
from probegeom.geometry.covariance.sample import Scatter

# Past this, the scatter matrix would lose more digits than the eigenbasis.
MAX_CONDITION = 1e6


class ShrunkCovariance(Covariance):
    """cXᵀX + λI for centred rows X. Products and solves work from their scatter, and eigenvectors
    are found only when something asks for them. Built from its fields, it is a plain Covariance."""

    _scatter: Scatter | None = None
    _factor: float

    @classmethod
    def of(cls, scatter: Scatter, amount: float) -> "ShrunkCovariance":
        moments = scatter.moments
        # The constructor would want the two fields that are left for later.
        vars(estimate := object.__new__(cls)).update(
            remainder=np.full(moments.n_features, amount * moments.mean_variance),
            shrinkage=amount,
            span=scatter.span,
            _scatter=scatter,
            _factor=(1 - amount) / moments.n_rows,
        )
        return estimate

    @cached_property
    def eigenvalues(self) -> Floats:
        assert self._scatter
        shrunk: Floats = self._factor * self._scatter.spectrum[0] + self.remainder[0]
        return shrunk

    @cached_property
    def coordinates(self) -> Floats:
        assert self._scatter
        values, vectors = self._scatter.spectrum
        return vectors if self.span is None else vectors / np.sqrt(values)

    @property
    def trace(self) -> float:
        """Shrinkage keeps the sample's."""
        scatter = self._scatter
        return self.n_features * scatter.moments.mean_variance if scatter else super().trace

    @property
    def participation_ratio(self) -> float:
        if not (self._scatter and self.trace):
            return super().participation_ratio
        moments = self._scatter.moments
        spread = (self._factor * moments.n_rows) ** 2 * moments.distance
        return self.trace**2 / (spread + self.trace * moments.mean_variance)

    def solve(self, vectors: ArrayLike) -> Floats:
        if not (self._scatter and self._is_well_conditioned):
            return super().solve(vectors)
        columns, level, matrix = self._as_rows(vectors).T, self.remainder[0], self._scatter.matrix
        inner = self._factor * matrix + level * np.eye(len(matrix))
        if self.span is None:
            return np.linalg.solve(inner, columns)
        # Woodbury's identity: Σ⁻¹ = (I − cXᵀ(λI + cXXᵀ)⁻¹X)/λ.
        mix = np.linalg.solve(inner, self.span @ columns)
        solved: Floats = (columns - self._factor * (self.span.T @ mix)) / level
        return solved

    @property
    def _is_well_conditioned(self) -> bool:
        return bool(self.trace < MAX_CONDITION * self.remainder[0])

    def _within_span(self, inward: Floats) -> Floats:
        if self._scatter and self.span is not None:
            return self._factor * inward
        if self._scatter and self._is_well_conditioned:
            return self._factor * (inward @ self._scatter.matrix)
        return super()._within_span(inward)
