"""A language model's last step, from final hidden states to the next token's probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from probegeom.geometry.arrays import Floats
from probegeom.geometry.covariance.sample import CHUNK_ROWS


@dataclass(frozen=True, eq=False)
class OutputLayer:
    """The logits are `scale` × (`matrix` λ + `bias`), softly limited to ±`cap` if there is one."""

    matrix: Floats
    bias: Floats
    scale: float = 1.0
    cap: float | None = None

    def products(self, states: Floats) -> Floats:
        """γ·λ as (n_states, n_tokens) in float64, without a float64 copy of the matrix."""
        starts = range(0, len(self.matrix), CHUNK_ROWS)
        rows = states.astype(np.float64)
        return np.hstack([rows @ self.matrix[start : start + CHUNK_ROWS].T for start in starts])

    def logits(self, products: Floats) -> Floats:
        """From `products`, which add when states do, so that steering needs no second product."""
        scaled = self.scale * (products + self.bias)
        return scaled if self.cap is None else self.cap * np.tanh(scaled / self.cap)

    def log_probabilities(self, products: Floats) -> Floats:
        return log_softmax(self.logits(products), axis=-1)
