"""Two classes of synthetic rows, and probes at a spread of angles to the one fitted on them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.covariance.estimators import Scope, estimate_covariance
from probegeom.geometry.probes.scores import auroc
from probegeom.geometry.probes.similarity import cosines_to
from probegeom.geometry.probes.theory import closed_form_auroc

N_FEATURES = 64
N_PROBES = 200
# The largest standard deviation over the smallest, in every case but the isotropic one.
ANISOTROPY = 100.0


@dataclass(frozen=True)
class Case:
    """`separation` is the optimal probe's z, and `prior` the share of positive rows."""

    title: str
    noise: Literal["gaussian", "student", "lognormal"] = "gaussian"
    degrees: float = np.inf
    anisotropy: float = ANISOTROPY
    separation: float = 5.0
    prior: float = 0.5
    reference: Literal["lda", "mean_difference"] = "lda"
    scope: Scope = "total"

    def theory(self, similarities: Floats) -> Floats:
        """The closed form at the true separation and prior, with nothing estimated."""
        return closed_form_auroc(similarities, separation=self.separation, prior=self.prior)


DISTRIBUTIONS = {
    "isotropic": Case("Isotropic Gaussian", anisotropy=1.0),
    "anisotropic": Case("Anisotropic Gaussian"),
    "student_3": Case("Student-t, 3 degrees", "student", degrees=3),
    "student_2.5": Case("Student-t, 2.5 degrees", "student", degrees=2.5),
    "skewed": Case("Skewed heavy tails", "lognormal"),
}
FAILURES = {
    "within_class": Case("Within-class covariance", scope="within"),
    "mean_difference": Case("Mean-difference reference", reference="mean_difference"),
    "weak": Case("Weak separation, z = 1", separation=1.0),
    "imbalanced": Case("Imbalance, 2% positive", prior=0.02),
}
CASES = DISTRIBUTIONS | FAILURES


def simulate(case: Case, *, n_rows: int, seed: int) -> dict[str, Floats]:
    """Each probe's `cosine` and `mahalanobis` cosine to the reference, and `auroc` on new rows."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(N_FEATURES, N_FEATURES)))[0]
    mixing = rotation * np.geomspace(case.anisotropy, 1, N_FEATURES)
    positive = np.arange(n_rows) < round(case.prior * n_rows)
    seen, fresh = (_white_rows(case, positive, rng) @ mixing for _ in range(2))

    reference = seen[positive].mean(axis=0) - seen[~positive].mean(axis=0)
    within = estimate_covariance(seen, "empirical", labels=positive, keep_huge=True)
    if case.reference == "lda":
        reference = within.solve(reference)
    weights = np.vstack([reference, _fan_around(reference, rng)])
    cov = (
        within if case.scope == "within" else estimate_covariance(seen, "empirical", keep_huge=True)
    )
    return {
        "cosine": cosines_to(weights, 0)[1:],
        "mahalanobis": cosines_to(weights, 0, cov)[1:],
        "auroc": auroc(weights[1:] @ fresh.T, positive),
    }


def _white_rows(case: Case, positive: Flags, rng: np.random.Generator) -> Floats:
    """Unit covariance within each class, and the classes apart along the first axis."""
    rows = rng.normal(size=(len(positive), N_FEATURES))
    if case.noise == "student":
        rows *= np.sqrt((case.degrees - 2) / rng.chisquare(case.degrees, (len(rows), 1)))
    elif case.noise == "lognormal":
        rows = (np.exp(rows) - np.sqrt(np.e)) / np.sqrt(np.e * (np.e - 1))
    rows[:, 0] += case.separation * positive
    return rows


def _fan_around(reference: Floats, rng: np.random.Generator) -> Floats:
    """Unit vectors at even angles from 0 to π, each turned in a random direction."""
    axis = reference / np.linalg.norm(reference)
    aside = rng.normal(size=(N_PROBES, len(axis)))
    aside -= np.outer(aside @ axis, axis)
    aside /= np.linalg.norm(aside, axis=1, keepdims=True)
    angles = np.linspace(0, np.pi, N_PROBES)[:, None]
    probes: Floats = np.cos(angles) * axis + np.sin(angles) * aside
    return probes
