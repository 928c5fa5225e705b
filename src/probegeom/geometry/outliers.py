"""Rows and features whose size would bend a covariance or a probe, and so are not fitted on."""

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers

HUGE = 5
# In few dimensions, ordinary rows pass that limit. They do not pass this one, which is on the
# ninth decile of the rows within it. Few rows say little of a decile: at FEW_ROWS it doubles.
HUGE_BY_DECILE, FEW_ROWS, MIN_ROWS = 2.5, 20, 8
# Their median is a good enough centre, and costs little beside a fit.
N_CENTRE_ROWS = 65
BLOCK_NUMBERS = 250_000
# Two steps of bfloat16, the coarsest type that a model computes in.
ROUNDING = 2**-6
MAX_DEAD_VALUES = 3
# Features may have all sorts of units, so a small one is dead only if it stands apart from the
# lowest decile, or is negligible beside the median.
DEAD_BY_DECILE, DEAD_BY_MEDIAN = 0.01, 1e-5


def huge_rows(rows: Floats, positive: Flags | None = None) -> tuple[Integers, Floats]:
    """The rows that lie over HUGE times the median distance from the coordinate-wise median, and
    those ratios. The furthest comes first. A class that lies so far off as a whole is not huge."""
    if len(rows) < MIN_ROWS:
        return np.empty(0, dtype=int), np.empty(0)
    some = np.random.default_rng(0).permutation(len(rows))[:N_CENTRE_ROWS]
    # On so few rows, sorting is several times as fast as NumPy's median.
    ordered = np.sort(np.ascontiguousarray(rows[some].T))
    centre = ordered[:, [(len(some) - 1) // 2, len(some) // 2]].mean(axis=1, dtype=np.float64)
    blocks = (block - centre for block in np.array_split(rows, rows.size // BLOCK_NUMBERS + 1))
    distances = np.sqrt(np.concatenate([np.einsum("ij,ij->i", one, one) for one in blocks]))
    median = np.median(distances)
    decile = np.quantile(distances[distances <= HUGE * median], 0.9)
    limit = max(HUGE * median, HUGE_BY_DECILE * decile * (1 + FEW_ROWS / len(rows)))
    is_huge = distances > (limit if median else np.inf)
    for members in () if positive is None else (positive, ~positive):
        if members.any() and is_huge[members].mean() >= 0.5:
            own = np.flatnonzero(members)
            is_huge[own] = np.isin(own, own[huge_rows(rows[own])[0]])
    found = np.flatnonzero(is_huge)[np.argsort(-distances[is_huge], kind="stable")]
    return found, distances[found] / median


def ordinary_rows(rows: Floats, positive: Flags | None = None) -> Flags:
    """All but the outliers."""
    return ~np.isin(np.arange(len(rows)), huge_rows(rows, positive)[0])


def dead_features(rows: Floats, spreads: Floats | None = None) -> Integers:
    """Those that are all but constant, which standardising would blow up to a full feature. An
    exact constant gets no weight, and is harmless. `spreads` are the standard deviations."""
    spreads = (rows - rows[0]).std(axis=0, dtype=np.float64) if spreads is None else spreads
    if not (varies := spreads > 0).any():
        return np.flatnonzero(varies)
    decile, usual = np.quantile(spreads[varies], [0.1, 0.5], method="higher")
    is_dead = spreads < max(DEAD_BY_DECILE * decile, DEAD_BY_MEDIAN * usual)
    for feature in np.flatnonzero(
        spreads < np.minimum(ROUNDING * np.abs(rows[0]), spreads.max() / 2)
    ):
        values = np.unique(rows[:, feature])
        is_rounding = np.ptp(values) <= ROUNDING * np.abs(values[0])
        is_dead[feature] |= is_rounding and len(values) <= min(MAX_DEAD_VALUES, len(rows) - 1)
    return np.flatnonzero(varies & is_dead)
