"""Array types, and the checks that public functions apply to what they are given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from probegeom.errors import InputError

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)


def as_array(values: Any) -> NDArray[Any]:
    """Also of torch tensors, or lists of them, on any device and with or without gradients."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        # NumPy has no bfloat16 or float8.
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return np.asarray(tensor.float() if is_narrow else tensor)
    if isinstance(values, list | tuple) and any(hasattr(one, "detach") for one in values):
        return np.array([as_array(one) for one in values])
    return np.asarray(values)


def as_numbers(keys: Sequence[Any]) -> Integers:
    """Each key's place among the distinct ones, without an array as wide as the longest text."""
    numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
    return np.array([numbers[key] for key in keys])


def first_copies(rows: Floats) -> Integers:
    """For each row, the number of the first that equals it."""
    numbers, suspects = np.arange(len(rows)), np.arange(len(rows))
    # A few features tell most rows apart, which spares reading the others.
    for features in (np.s_[:: rows.shape[1] // 16 + 1], np.s_[:]):
        part = np.ascontiguousarray(rows[suspects, features])
        as_bytes = part.view(f"V{part.itemsize * part.shape[1]}").ravel()
        _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
        numbers[suspects] = suspects[first[inverse]]
        suspects = np.flatnonzero(np.bincount(numbers)[numbers] > 1)
    return numbers


def finite_array(values: ArrayLike, name: str, *, ndim: int) -> Floats:
    """`values` as a non-empty array of finite floats; float32 is not copied."""
    try:
        array = as_array(values)
        if array.dtype.kind != "f" or array.dtype.itemsize > 8:
            array = array.astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers ({error}).") from None
    if array.ndim != ndim or array.size == 0:
        expected = "(n_features,)" if ndim == 1 else "(n_rows, n_features)"
        raise InputError(f"{name} must have shape {expected}, not {array.shape}.")
    # The extremes are NaN or infinite if any entry is, and need no second array.
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(f"{name} holds NaN or infinity at index {index}; remove or repair it.")
    return array


def binary_labels(labels: ArrayLike, n_rows: int) -> Flags:
    """Labels of 0 and 1 as booleans, with one a row and both classes present."""
    array = as_array(labels)
    if array.shape != (n_rows,):
        raise InputError(f"Expected {n_rows} labels, one a row, but got shape {array.shape}.")
    if not np.isin(array, (0, 1)).all():
        raise InputError("Labels must be 0 and 1, or booleans.")
    positive = array.astype(bool)
    if positive.all() or not positive.any():
        raise InputError("The labels hold one class only; both are needed.")
    return positive


def symmetric_matrix(cov: ArrayLike) -> Floats:
    """A covariance that was given as an array, in float64."""
    matrix = finite_array(cov, "cov", ndim=2).astype(np.float64, copy=False)
    is_square = matrix.shape[0] == matrix.shape[1]
    if not is_square or np.abs(matrix - matrix.T).max() > 1e-4 * np.abs(matrix).max():
        raise InputError(
            f"cov must be square and symmetric, and this one, of shape {matrix.shape}, is not. "
            "For activations or an output matrix, call estimate_covariance."
        )
    return matrix
