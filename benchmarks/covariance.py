"""The Mahalanobis cosine under Ledoit–Wolf at 600 × 8,192, against scikit-learn's dense route."""

import time

import numpy as np
from sklearn.covariance import ledoit_wolf

import probegeom as pg

N_ROWS, N_FEATURES, ROUNDS = 600, 8192, 3


def factored(rows: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    return pg.mahalanobis_cosine(a, b, pg.estimate_covariance(rows, "ledoit_wolf"))


def dense(rows: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    # The function does not invert the estimate, as the class does by default.
    matrix, _ = ledoit_wolf(rows)
    mapped = matrix @ b
    return float(a @ mapped / np.sqrt((a @ matrix @ a) * (b @ mapped)))


def main() -> None:
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(N_ROWS, N_FEATURES)) / np.sqrt(np.arange(1, N_FEATURES + 1))
    a, noise = rng.normal(size=(2, N_FEATURES))
    seconds, values = {factored: np.inf, dense: np.inf}, {}
    for route in [factored, dense] * ROUNDS:
        started = time.perf_counter()
        values[route] = route(rows, a, a + noise)
        seconds[route] = min(seconds[route], time.perf_counter() - started)
    difference = abs(values[factored] - values[dense])
    if not difference < 1e-10:
        raise SystemExit(f"The routes disagree by {difference:.1e}; no time counts.")
    print(
        f"Ledoit–Wolf MCS: {seconds[factored]:.3f} s, and {seconds[dense]:.1f} s in scikit-learn: "
        f"a ratio of {seconds[dense] / seconds[factored]:.0f}; they differ by {difference:.0e}."
    )


if __name__ == "__main__":
    main()
