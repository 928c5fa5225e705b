"""The causal inner product: Park, Choe and Veitch (ICML 2024).

Throughout, `cov` is the covariance of the rows of a model's output matrix: an estimate, or a
square array. It is inverted here, so pass it as it is.
"""

import numpy as np
from numpy.typing import ArrayLike

from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats, as_array, finite_array
from probegeom.geometry.covariance.factored import Covariance, as_covariance


def concept_direction(output_matrix: ArrayLike, pairs: ArrayLike) -> Floats:
    """The mean of target row minus base row, (n_features,) in float64.

    `output_matrix` is (n_tokens, n_features), and `pairs` is (n_pairs, 2): base and target ids.
    """
    matrix, ids = as_array(output_matrix), as_array(pairs)
    if matrix.ndim != 2:
        raise InputError(f"output_matrix must be (n_tokens, n_features), not {matrix.shape}.")
    if ids.ndim != 2 or ids.shape[1] != 2 or not len(ids) or ids.dtype.kind not in "iu":
        raise InputError("pairs must hold one or more pairs of token ids: [(base, target), ...].")
    if ids.min() < 0 or ids.max() >= len(matrix):
        raise InputError(f"Token ids must be from 0 to {len(matrix) - 1}, the matrix's rows.")
    differences = matrix[ids[:, 1]].astype(np.float64) - matrix[ids[:, 0]]
    return finite_array(differences.mean(axis=0), "output_matrix", ndim=1)


def causal_inner_product(u: ArrayLike, v: ArrayLike, cov: Covariance | ArrayLike) -> float:
    """uᵀΣ⁻¹v for directions `u` and `v` among the output matrix's rows, both (n_features,)."""
    root = as_covariance(cov).power(-0.5)
    return float((root @ finite_array(u, "u", ndim=1)) @ (root @ finite_array(v, "v", ndim=1)))


def causal_cosine(u: ArrayLike, v: ArrayLike, cov: Covariance | ArrayLike) -> float:
    """The cosine under the causal inner product. A zero direction raises ValueError."""
    root = as_covariance(cov).power(-0.5)
    first, second = _whitened_unit(u, "u", root), _whitened_unit(v, "v", root)
    return float(np.clip(first @ second, -1, 1))


def whiten(vectors: ArrayLike, cov: Covariance | ArrayLike, *, states: bool = False) -> Floats:
    """Σ^(−1/2)γ for output rows or concept directions; with `states`, Σ^(1/2)λ for hidden states.

    `vectors` is (n_features,) or (n_rows, n_features). Nothing is centred, so the product of a
    whitened row and a whitened state is still the logit.
    """
    given = as_array(vectors)
    rows = finite_array(given, "vectors", ndim=1 if given.ndim == 1 else 2)
    covariance = as_covariance(cov)
    if rows.shape[-1] != covariance.n_features:
        raise InputError(f"vectors has {rows.shape[-1]} features and cov {covariance.n_features}.")
    return (covariance.power(0.5 if states else -0.5) @ rows.T).T


def steering_vector(direction: ArrayLike, cov: Covariance | ArrayLike) -> Floats:
    """Σ⁻¹δ/√(δᵀΣ⁻¹δ), to add to a final hidden state.

    α times it changes the logits with a standard deviation of α over the vocabulary.
    """
    root = as_covariance(cov).power(-0.5)
    return root @ _whitened_unit(direction, "direction", root)


def _whitened_unit(vector: ArrayLike, name: str, root: Covariance) -> Floats:
    whitened = root @ finite_array(vector, name, ndim=1)
    if not whitened.any():
        raise InputError(f"{name} is zero, so it has no direction.")
    return whitened / np.linalg.norm(whitened)
