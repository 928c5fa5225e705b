"""Trained linear probes, apart from what fits them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats, finite_array
from probegeom.geometry.covariance.factored import Covariance
from probegeom.geometry.probes import similarity
from probegeom.geometry.probes.scores import linear_scores


@dataclass(frozen=True, eq=False)
class Probe:
    """A score `X @ weights + bias`; above zero predicts the positive class."""

    weights: Floats
    bias: float

    @property
    def width(self) -> int:
        return len(self.weights)

    @property
    def directions(self) -> Floats:
        return self.weights[None]

    def score(self, X: ArrayLike) -> Floats:
        """The raw score of each row of `X` (n_rows, n_features)."""
        rows = finite_array(X, "X", ndim=2)
        if rows.shape[1] != self.width:
            raise InputError(
                f"X has {rows.shape[1]} features and the probe {self.width}. "
                "Use activations of the probe's own model."
            )
        scores: Floats = linear_scores(rows, self.weights[None], np.array([self.bias]))[0]
        return scores

    def score_tokens(self, products: Floats) -> Floats:
        return products[:, 0].astype(np.float64) + self.bias

    def flipped(self) -> Self:
        return type(self)(-self.weights, -self.bias)

    def as_arrays(self) -> dict[str, Floats]:
        return {"weights": self.weights, "bias": np.array(self.bias)}


@dataclass(frozen=True, eq=False)
class Probes:
    """Probes of one width along leading axes, such as split and domain, which index as an array's
    do. Scoring and comparing take one axis."""

    weights: Floats
    biases: Floats

    @classmethod
    def stack(cls, probes: "Sequence[Probe | Probes]", axis: int = 0) -> Self:
        biases = [one.bias if isinstance(one, Probe) else one.biases for one in probes]
        return cls(np.stack([one.weights for one in probes], axis), np.stack(biases, axis))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> Self:
        return cls(arrays["weights"], arrays["bias"])

    def as_arrays(self) -> dict[str, Floats]:
        return {"weights": self.weights, "bias": self.biases}

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.weights[index], self.biases[index])

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    @property
    def width(self) -> int:
        return int(self.weights.shape[-1])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.biases.shape

    @property
    def directions(self) -> Floats:
        """The one that each probe reads, along a last axis."""
        return self.weights

    @property
    def lacks_bias(self) -> Flags:
        """Such a probe ranks rows, and does not classify them."""
        return np.isnan(self.biases)

    def at_random(self, rng: np.random.Generator) -> Self:
        """As many probes, which read isotropic random directions."""
        return type(self)(rng.normal(size=self.weights.shape), np.zeros(self.shape))

    def scores(self, rows: Floats) -> Floats:
        """By probe and row. An unknown bias counts as zero."""
        return linear_scores(rows, self.weights, np.nan_to_num(self.biases))

    def cosines_to(self, reference: int, cov: Covariance | Floats | None = None) -> Floats:
        """Each probe's Mahalanobis cosine with one of them, or without `cov` its plain cosine."""
        return similarity.cosines_to(self.weights, reference, cov)

    def contributions_to(self, reference: int, eigenvalues: Floats, basis: Floats) -> Floats:
        """What each eigendirection of Σ = basis · diag(eigenvalues) · basisᵀ adds to those
        cosines. The result is (m, r), and its rows sum to them."""
        coordinates = self.weights @ basis * np.sqrt(eigenvalues)
        lengths = np.linalg.norm(coordinates, axis=1, keepdims=True)
        units: Floats = coordinates / np.where(lengths > 0, lengths, np.nan)
        contributions: Floats = units * units[reference]
        return contributions

    def ranking_scores(self, rows: Floats) -> Floats:
        """By probe and row, without the biases, which change no ranking and may be unknown."""
        return linear_scores(rows, self.weights, np.zeros(len(self)))
