"""Fitting and applying an eraser at 600 × 8,192, against the package concept-erasure."""

import time

import numpy as np
import torch
from concept_erasure import LeaceEraser

import probegeom as pg

N_ROWS, N_FEATURES, ROUNDS = 600, 8192, 3


def ours(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return pg.fit_eraser(rows, labels, "empirical")(rows)


def theirs(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    # Its defaults shrink the covariance and bound the trace, which takes longer still.
    x, z = torch.from_numpy(rows), torch.from_numpy(labels)
    return LeaceEraser.fit(x, z, shrinkage=False, constrain_cov_trace=False)(x).numpy()


def main() -> None:
    rng = np.random.default_rng(0)
    labels = np.arange(N_ROWS) % 2
    rows = rng.normal(size=(N_ROWS, N_FEATURES)) + np.outer(labels, rng.normal(size=N_FEATURES) / 4)
    rows /= np.sqrt(np.arange(1, N_FEATURES + 1))
    seconds, erased = {ours: np.inf, theirs: np.inf}, {}
    # The peer takes minutes, so it runs once.
    for route in [*[ours] * ROUNDS, theirs]:
        started = time.perf_counter()
        erased[route] = route(rows, labels)
        seconds[route] = min(seconds[route], time.perf_counter() - started)
    difference = np.abs(erased[ours] - erased[theirs]).max()
    if not difference < 1e-8:
        raise SystemExit(f"The erasers disagree by {difference:.1e}; no time counts.")
    print(
        f"Erasure: {seconds[ours]:.3f} s, and {seconds[theirs]:.0f} s in concept-erasure: a ratio "
        f"of {seconds[theirs] / seconds[ours]:.0f}; they differ by {difference:.0e}."
    )


if __name__ == "__main__":
    main()
