"""Iterative nullspace projection: Ravfogel et al., INLP (ACL 2020)."""

from collections.abc import Callable

import numpy as np

from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.probes.fits import class_means
from probegeom.geometry.probes.linear import Probe

# As a share of the rows' spread. Below it, a probe would be fitted to rounding.
LEAST_DIFFERENCE = 1e-9


def nullspace_directions(
    rows: Floats, positive: Flags, fit: Callable[[Floats], Probe], count: int, removed: Floats
) -> Floats:
    """Fit a probe, project its direction out, and repeat, in what `removed` (k, d) leaves.

    The directions (count, d) are orthonormal, to each other and to `removed`, so that each gives
    raw rows the score that its probe gave the projected ones, up to scale and offset. They are
    fewer if the class means become equal, after which no linear probe finds anything.
    """
    rest = rows - rows.mean(axis=0, dtype=np.float64)
    spread, basis = np.linalg.norm(rest) / np.sqrt(len(rest)), removed
    rest -= rest @ basis.T @ basis
    for _ in range(count):
        if np.linalg.norm(class_means(rest, positive)[0]) <= LEAST_DIFFERENCE * spread:
            break
        # A probe standardises the features, so its weights need not lie in the rows' span.
        weights = fit(rest).weights
        weights = weights - basis @ weights @ basis
        direction = weights / np.linalg.norm(weights)
        basis = np.vstack([basis, direction])
        rest = rest - np.outer(rest @ direction, direction)
    return basis[len(removed) :]
