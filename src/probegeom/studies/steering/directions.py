"""The directions to steer along. Probes' weights read a layer, and displacements write to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.outliers import ordinary_rows
from probegeom.geometry.probes.fits import class_means
from probegeom.geometry.probes.linear import Probe, Probes
from probegeom.probing.settings import CovarianceSettings
from probegeom.probing.similarities import similarities_to

Direction = Literal["weights", "covariance_weights", "mean_difference"]
RANDOM = "random"
TITLES = {
    "mean_difference": "Mean difference, δ",
    "weights": "Probe's weights, w",
    "covariance_weights": "Covariance times weights, Σw",
    RANDOM: "Random, in absolute value",
}


@dataclass(frozen=True)
class Directions:
    """Each of the `units` (n, d) has a kind and a source, which is a domain, a given probe or the
    number of a random draw. `spread` is the rows' typical distance from their mean, `n_huge` counts
    by domain the rows that were left out, and `similarities` are by kind, source and target."""

    layer: int
    units: Floats
    kinds: list[str]
    sources: list[str]
    spread: float
    n_huge: list[int]
    similarities: Floats


def find_directions(
    layer: int,
    read: Callable[[str], tuple[Floats, Flags]],
    probes: Mapping[str, Probe],
    given: Mapping[str, Probe],
    covariance: CovarianceSettings,
    n_random: int,
    seed: int,
) -> Directions:
    """`read` gives a domain's rows and labels, and `probes` has its probe. What belongs to no
    domain, as given probes and random directions do, takes the mean of the domains' covariances."""
    differences = np.stack([class_means(*_ordinary(*read(name)))[0] for name in probes])
    stacked, width = Probes.stack(list(probes.values())), differences.shape[1]
    given_weights = {name: probe.directions[0] for name, probe in given.items()}
    vectors: dict[tuple[str, str], Floats] = {}
    mapped, random = {name: np.zeros(width) for name in given}, np.zeros((n_random, width))
    rng, similarities, traces, n_huge = np.random.default_rng(seed), [], [], []
    for index, (name, own) in enumerate(zip(probes, stacked.directions, strict=True)):
        rows, positive = _ordinary(*(whole := read(name)))
        cov = covariance.leading_estimate(rows, positive)
        vectors["mean_difference", name] = differences[index]
        vectors["weights", name], vectors["covariance_weights", name] = own, cov @ own
        mapped = {other: total + cov @ given_weights[other] for other, total in mapped.items()}
        # A sum of draws from each N(0, Σ) is a draw from N(0, the sum of the Σ).
        random += (cov.power(0.5) @ rng.standard_normal((n_random, width)).T).T
        similarities.append(similarities_to(index, stacked, differences, cov))
        traces.append(cov.trace)
        n_huge.append(len(whole[0]) - len(rows))
    for name, own in given_weights.items():
        vectors["weights", name], vectors["covariance_weights", name] = own, mapped[name]
    vectors |= {(RANDOM, str(draw)): vector for draw, vector in enumerate(random, start=1)}
    units = np.stack([vector / (np.linalg.norm(vector) or 1) for vector in vectors.values()])
    kinds, sources = map(list, zip(*vectors, strict=True))
    spread = float(np.sqrt(np.mean(traces)))
    return Directions(layer, units, kinds, sources, spread, n_huge, np.stack(similarities, axis=2))


def _ordinary(rows: Floats, positive: Flags) -> tuple[Floats, Flags]:
    """Without outliers. A few of them would turn δ, Σw and random draws into their direction."""
    kept = ordinary_rows(rows, positive)
    return rows[kept], positive[kept]
