"""A trained toy model, which needs no PyTorch."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats, finite_array

ToyKind = Literal["linear", "relu", "absolute_value"]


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
