"""Rows to train probes on, with the work that fits on the same rows can share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import LinAlgError, cho_factor

from probegeom.geometry.arrays import EPSILON, Floats
from probegeom.geometry.covariance.sample import nonzero_spectrum
from probegeom.geometry.outliers import dead_features
from probegeom.geometry.probes.linear import Probe

# Of a kernel in double precision, as a share of its trace.
LEAST_EIGENVALUE = 1e-10


@dataclass(frozen=True, eq=False)
class Design:
    """`rows` (n, d). Their standardised form Z and its Gram matrix are computed once, on demand,
    and serve every penalty and every labelling."""

    rows: Floats

    @property
    def is_wide(self) -> bool:
        """With fewer rows than features, a penalised optimum is a mix of the rows, w = Zᵀα, and is
        found in n dimensions (the representer theorem)."""
        return len(self.rows) < len(self.rows.T)

    @property
    def standardised(self) -> Floats:
        return self._standardising[0]

    @cached_property
    def gram(self) -> Floats:
        """The smaller of ZZᵀ and ZᵀZ."""
        rows = self.standardised
        return rows @ rows.T if self.is_wide else rows.T @ rows

    @cached_property
    def single(self) -> Floats:
        """Z in single precision, whose products take under half the time."""
        return self.standardised.astype(np.float32)

    @cached_property
    def rough_kernel(self) -> Floats | None:
        """`kernel` to about seven digits, if those suffice to tell the rows apart."""
        return _as_kernel(self.single @ self.single.T, float(np.finfo(np.float32).eps))

    @cached_property
    def kernel(self) -> Floats | None:
        """ZZᵀ plus a constant, or None if some rows are mixes of the others, as copies are."""
        return _as_kernel(self.gram.copy(), LEAST_EIGENVALUE)

    @cached_property
    def in_span(self) -> tuple[Floats, Floats]:
        """Wide rows in an orthonormal basis of their span, and that basis as mixes of the rows."""
        values, vectors = nonzero_spectrum(self.gram, self.rows.shape)
        return vectors * np.sqrt(values), vectors / np.sqrt(values)

    def probe(self, coefficients: Floats, bias: float) -> Probe:
        """For raw rows, from α if the design is wide, and else from the weights on Z."""
        rows, mean, scale = self._standardising
        weights = (coefficients @ rows if self.is_wide else coefficients) / scale
        return Probe(weights, float(bias - weights @ mean))

    @cached_property
    def _standardising(self) -> tuple[Floats, Floats, Floats]:
        rows = self.rows.astype(np.float64, order="C")
        # Measured from one of the rows, a constant feature centres to exactly zero.
        rows -= (origin := rows[0].copy())
        rows -= (offset := rows.mean(axis=0))
        mean, scale = origin + offset, np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
        # An infinite scale gives a feature no weight.
        scale[dead_features(self.rows, scale)] = np.inf
        scale[scale <= len(rows) * EPSILON * np.abs(mean)] = np.inf
        rows *= 1 / scale
        return rows, mean, scale


def _as_kernel(gram: Floats, least_share: float) -> Floats | None:
    """Centring leaves one zero eigenvalue. A constant feature fills it, and beside a free bias
    changes no fit. Any other eigenvalue that rounding could hide makes the matrix unusable."""
    trace = gram.trace()
    gram += trace / gram.size
    kernel = gram.astype(np.float64)
    gram[np.diag_indices_from(gram)] -= least_share * trace
    try:
        cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
    except LinAlgError:
        return None
    return kernel
