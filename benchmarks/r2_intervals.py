"""How often the 95% intervals of R² and Spearman hold, on simulated domains with and without twins.

Studies are samples of families from a large population, whose own figures are the truth.
"""

import numpy as np
from scipy.special import ndtr
from tabulate import tabulate

from probegeom.geometry.probes.regression import regress

WIDTH, POPULATION, EVALUATION_ROWS = 16, 300, 300
# Each seed draws a population, and this many studies from it.
SEEDS, N_STUDIES = range(100, 105), 200
STUDIES = [(6, 2), (10, 2), (12, 2), (18, 2), (22, 2), (6, 1), (8, 1), (11, 1), (18, 1)]


def population(rng: np.random.Generator, twin_sign: int) -> tuple[np.ndarray, np.ndarray]:
    """Similarities and AUROCs (source, target) of Gaussian classes. Domains 2i and 2i + 1 are
    twins: alike, or each the other's flip, and as well separated."""
    angles = rng.uniform(0, 2 * np.pi / 3, (POPULATION, 1))
    private = rng.normal(size=(POPULATION, WIDTH)) / np.sqrt(WIDTH)
    centres = np.cos(angles) * np.eye(WIDTH)[0] + np.sin(angles) * private
    twins = np.stack([centres, twin_sign * centres], axis=1).reshape(-1, WIDTH)
    directions, probes = twins + 0.05 * rng.normal(size=(2, *twins.shape))
    directions, probes = (
        x / np.linalg.norm(x, axis=1, keepdims=True) for x in (directions, probes)
    )
    separations = rng.uniform(1, 5, POPULATION).repeat(2)
    along = probes @ directions.T * separations
    covariances = probes @ probes.T + along * along.diagonal() / 4
    deviations = np.sqrt(1 + along**2 / 4)
    aurocs = ndtr(along / np.sqrt(2))
    noise = np.sqrt(4 / 3 * aurocs * (1 - aurocs) / EVALUATION_ROWS) * rng.normal(size=aurocs.shape)
    return covariances / (deviations * deviations.diagonal()), np.clip(aurocs + noise, 0, 1)


def coverage(
    n_domains: int, family_size: int, twin_sign: int, n_studies: int, seed: int = 0
) -> list[float | None]:
    """Of R² and of Spearman, and the mean width for R². None if intervals are withheld."""
    rng = np.random.default_rng(seed)
    values, aurocs = population(rng, twin_sign)
    truth = regress(values[None], aurocs[None], np.zeros(len(values), dtype=int), seed=0)
    found = []
    for _ in range(n_studies):
        families = rng.choice(POPULATION, n_domains // family_size, replace=False)
        domains = (2 * families[:, None] + np.arange(family_size)).ravel()
        pairs = np.ix_(domains, domains)
        one = regress(values[pairs][None], aurocs[pairs][None], domains // 2, seed=0)
        if np.isnan(one.r2_low):
            return [None] * 3
        holds = one.r2_low <= truth.r2 <= one.r2_high
        ranks_hold = one.spearman_low <= truth.spearman <= one.spearman_high
        found.append([holds, ranks_hold, one.r2_high - one.r2_low])
    return list(np.mean(found, axis=0))


def main() -> None:
    rows = []
    for n_domains, size in STUDIES:
        for sign, twins in ({1: "alike", -1: "flipped"} if size == 2 else {1: "none"}).items():
            found = [coverage(n_domains, size, sign, N_STUDIES, seed) for seed in SEEDS]
            means = found[0] if None in found[0] else np.mean(np.array(found), axis=0)
            rows.append([n_domains, twins, *means])
    headers = ["Domains", "Twins", "Coverage of R²", "Of Spearman", "Width for R²"]
    print(tabulate(rows, headers, "github", ["", "", ".0%", ".0%", ".2f"], missingval="withheld"))


if __name__ == "__main__":
    main()
