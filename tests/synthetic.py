"""Seeded arrays for tests."""

import numpy as np
from hypothesis import strategies as st

SEEDS = st.integers(0, 2**32 - 1)


def correlated_rows(n_rows, n_features, seed=0):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(n_features, n_features)) * rng.lognormal(size=n_features)
    return rng.normal(size=(n_rows, n_features)) @ mixing + rng.normal(size=n_features) * 5


def two_classes(n_rows, n_features, seed=0, gap=1.0):
    rows = correlated_rows(n_rows, n_features, seed)
    positive = np.arange(n_rows) % 2 == 0
    shift = np.random.default_rng(seed + 1).normal(size=n_features) * rows.std(axis=0) * gap
    return rows + np.outer(positive, shift), positive
