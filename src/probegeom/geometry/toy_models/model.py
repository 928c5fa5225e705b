"""The sparse data, and a trained model, which needs no PyTorch."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats, as_array, finite_array

ToyKind = Literal["linear", "relu", "absolute_value"]


class SparseFeatures:
    """Independent features, each active with probability `density` and then uniform on [0, 1].

    `density` is one minus the sparsity, and `importance` weighs a feature's squared error. Each
    is one number for all features, or an array (n_features,).
    """

    def __init__(self, n_features: int, *, density: ArrayLike, importance: ArrayLike = 1.0) -> None:
        check_count("n_features", n_features)
        self.n_features = n_features
        self.density = _for_each_feature(density, "density", n_features)
        self.importance = _for_each_feature(importance, "importance", n_features)
        if self.density.min() <= 0 or self.density.max() > 1:
            raise InputError("density is a probability: it must be above 0 and at most 1.")
        if self.importance.min() < 0 or not self.importance.any():
            raise InputError("importance must not be negative, nor zero for every feature.")

    @property
    def mean(self) -> Floats:
        return self.density / 2

    @property
    def variance(self) -> Floats:
        return self.density / 3 - self.density**2 / 4

    def sample(
        self, n_rows: int, *, seed: int | np.random.Generator = 0, signed: bool = False
    ) -> Floats:
        """Rows (n_rows, n_features). If `signed`, active features are uniform on [-1, 1]."""
        check_count("n_rows", n_rows)
        rng, shape = np.random.default_rng(seed), (n_rows, self.n_features)
        values = rng.uniform(-1 if signed else 0, 1, shape)
        return np.where(rng.random(shape) < self.density, values, 0.0)


def check_count(name: str, value: object, *, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value}.")


def _for_each_feature(values: ArrayLike, name: str, n_features: int) -> Floats:
    array = finite_array(np.atleast_1d(as_array(values)), name, ndim=1).astype(np.float64)
    if len(array) not in (1, n_features):
        raise InputError(f"{name} must be one number or {n_features}, not {len(array)}.")
    return np.broadcast_to(array, n_features)


@dataclass(frozen=True, eq=False)
class ToyModel:
    """`linear` is WᵀWx + b, `relu` ReLU(WᵀWx + b), and `absolute_value` ReLU(R ReLU(Wx) + b).

    `weights` W is (n_hidden, n_features). `readout` R is (n_features, n_hidden), and is Wᵀ for
    the first two kinds. `loss` is the mean of Σ importance · error² over rows that neither
    trained nor chose the model, and `loss_se` is its standard error.
    """

    kind: ToyKind
    weights: Floats
    readout: Floats
    bias: Floats
    loss: float
    loss_se: float

    def hidden(self, X: ArrayLike) -> Floats:
        """The hidden vectors (n_rows, n_hidden) of `X` (n_rows, n_features)."""
        rows = finite_array(X, "X", ndim=2)
        if rows.shape[1] != len(self.bias):
            raise InputError(f"X has {rows.shape[1]} features and the model {len(self.bias)}.")
        hidden = rows @ self.weights.T
        return np.maximum(hidden, 0) if self.kind == "absolute_value" else hidden

    def predict(self, X: ArrayLike) -> Floats:
        """The outputs (n_rows, n_features)."""
        output = self.hidden(X) @ self.readout.T + self.bias
        return output if self.kind == "linear" else np.maximum(output, 0)
