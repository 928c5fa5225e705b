"""Short digests of rows, by which a detector or a label sheet knows them again without text."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from probegeom.data.domain import Row
from probegeom.geometry.arrays import Floats
from probegeom.hashing import digest

Fingerprints = NDArray[np.int64]
NO_ROWS: Fingerprints = np.empty(0, dtype=np.int64)
# Few enough hexadecimal digits for a signed integer, which every reader of safetensors has.
N_DIGITS = 15


def fingerprint_rows(rows: Iterable[Row]) -> Fingerprints:
    """Text is compared as text, since batching moves the last digits of its activations."""
    return _shortened(digest(row.content) for row in rows)


def fingerprint_keys(keys: Iterable[str]) -> Fingerprints:
    """Of groups' keys, or of their contexts."""
    return _shortened(map(digest, keys))


def fingerprint_arrays(rows: Floats) -> Fingerprints:
    return _shortened(hashlib.sha256(row.tobytes()).hexdigest() for row in rows.astype(np.float32))


def _shortened(digests: Iterable[str]) -> Fingerprints:
    return np.array([int(one[:N_DIGITS], 16) for one in digests], dtype=np.int64)
