"""One ridge probe on many domains' rows, from which any domains can be left out cheaply."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers

PENALTY = 0.1


@dataclass(frozen=True, eq=False)
class GeneralProbe:
    """`rows` are standardised within their domain, and so must be the rows that it scores."""

    rows: Floats
    signs: Floats
    domains: Integers
    inverse: Floats

    @classmethod
    def fit(cls, rows: Sequence[Floats], positive: Sequence[Flags]) -> "GeneralProbe":
        """Both arguments are by domain."""
        stacked = np.concatenate(rows)
        kernel = stacked @ stacked.T / stacked.shape[1] + PENALTY * np.eye(len(stacked))
        domains = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        return cls(stacked, 2.0 * np.concatenate(positive) - 1, domains, np.linalg.inv(kernel))

    def weights(self, without: Flags) -> Floats:
        """As if fitted without these domains, by the inverse of a partitioned matrix."""
        gone = without[self.domains]
        dual = self.inverse @ np.where(gone, 0, self.signs)
        dual -= np.linalg.solve(self.inverse[np.ix_(gone, gone)], dual[gone]) @ self.inverse[gone]
        weights: Floats = np.where(gone, 0, dual) @ self.rows
        return weights
