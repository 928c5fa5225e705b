"""Two probes that agree in a small signal subspace, and are random in all other directions."""

import numpy as np
from scipy.fft import idct

from probegeom.geometry.arrays import Floats
from probegeom.geometry.covariance.factored import Covariance
from probegeom.geometry.probes.similarity import cosines_to

N_FEATURES = 8192
N_SIGNAL = 10
N_NUISANCE = 1000
# Of each probe's squared length, and so the cosine that is expected.
SHARED = 0.1
# Variances are relative to a signal direction's.
FLOOR = 1e-4
NUISANCE_VARIANCES = np.geomspace(FLOOR, 10, 11)


def simulate_subspace(seed: int) -> dict[str, Floats]:
    """The probes' `cosine` and `mahalanobis` cosine at each of NUISANCE_VARIANCES."""
    rng = np.random.default_rng(seed)
    # Cosine waves with random signs are a dense orthonormal basis that needs no factorisation.
    waves = idct(np.eye(N_SIGNAL + N_NUISANCE, N_FEATURES), norm="ortho")
    basis = (waves * rng.choice([-1.0, 1.0], N_FEATURES)).T
    signal = basis[:, :N_SIGNAL]
    shared = signal @ rng.normal(size=N_SIGNAL)
    own = rng.normal(size=(2, N_FEATURES))
    own -= own @ signal @ signal.T
    weights = np.sqrt(SHARED) * shared / np.linalg.norm(shared)
    weights = weights + np.sqrt(1 - SHARED) * own / np.linalg.norm(own, axis=1, keepdims=True)
    similarities = []
    for variance in NUISANCE_VARIANCES:
        eigenvalues = np.repeat([1, variance], [N_SIGNAL, N_NUISANCE])
        cov = Covariance(basis, eigenvalues, np.full(N_FEATURES, FLOOR))
        similarities.append(cosines_to(weights, 0, cov)[1])
    return {
        "cosine": np.full(len(similarities), cosines_to(weights, 0)[1]),
        "mahalanobis": np.array(similarities),
    }


def expected_similarity(variances: Floats) -> Floats:
    """The share of a probe's score variance that comes from the signal subspace."""
    n_others = N_FEATURES - N_SIGNAL
    mean_variance = (N_NUISANCE * variances + (n_others - N_NUISANCE) * FLOOR) / n_others
    return SHARED / (SHARED + (1 - SHARED) * mean_variance)
