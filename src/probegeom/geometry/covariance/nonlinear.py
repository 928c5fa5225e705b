"""Analytical nonlinear shrinkage: Ledoit and Wolf (2020), Annals of Statistics 48(5)."""

import numpy as np

from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats
from probegeom.geometry.covariance.sample import SampleSpectrum

# The kernel must stay clear of zero, which takes 12 degrees of freedom.
NONLINEAR_MIN_DEGREES = 12
ROOT5 = np.sqrt(5)
SERIES_FROM = 50.0


def shrink_nonlinearly(sample: SampleSpectrum) -> tuple[Floats, float]:
    """The shrunk nonzero eigenvalues, and the value that the null space takes."""
    n, rank = sample.degrees, len(sample.eigenvalues)
    if n < NONLINEAR_MIN_DEGREES:
        raise InputError(
            f"The nonlinear estimator needs {NONLINEAR_MIN_DEGREES} distinct rows beyond the "
            f"means it removes, and has {n}. Add rows, or use ledoit_wolf."
        )
    if rank == 0:
        return sample.eigenvalues, 0.0
    # A rank below the rows' means that they lie in a subspace. The paper leaves that out; we
    # shrink within the subspace.
    dimension = sample.n_features if rank >= n else rank
    eigenvalues = sample.eigenvalues * sample.n_rows / n

    bandwidth = n ** (-1 / 3)
    widths = bandwidth * eigenvalues
    distances = (eigenvalues[:, None] - eigenvalues) / widths
    density = np.mean(3 / (4 * ROOT5) * np.maximum(1 - distances**2 / 5, 0) / widths, axis=1)
    hilbert = np.mean(_kernel_hilbert(distances) / widths, axis=1)

    if dimension <= n:
        scaled = np.pi * dimension / n * eigenvalues
        squared_modulus = (scaled * density) ** 2 + (1 - dimension / n - scaled * hilbert) ** 2
        return eigenvalues / squared_modulus, 0.0
    hilbert_at_zero = np.mean(_kernel_hilbert(np.array([-1 / bandwidth])) / widths)
    null_value = n / (np.pi * (dimension - n) * hilbert_at_zero)
    return 1 / (np.pi**2 * eigenvalues * (density**2 + hilbert**2)), float(null_value)


def _kernel_hilbert(x: Floats) -> Floats:
    """The Hilbert transform of the Epanechnikov kernel of unit variance."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logarithm = np.log(np.abs((ROOT5 - x) / (ROOT5 + x)))
        logarithm[np.isinf(logarithm)] = 0
        exact = -3 / 10 * x + 3 / (4 * ROOT5) * (1 - x**2 / 5) * logarithm
        # Far out, the two terms above cancel to noise, and activations' spectra do reach that
        # far. The kernel's moments give the expansion in 1/x.
        inverse_square = 1 / x**2
        series = -np.polyval([125 / 21, 15 / 7, 1, 1], inverse_square) / x
    return np.where(np.abs(x) < SERIES_FROM, exact, series) / np.pi
