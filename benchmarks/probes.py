"""A logistic probe at 500 × 8,192 on one thread, against scikit-learn at equal accuracy."""

import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import probegeom as pg

N_ROWS, N_FEATURES, ROUNDS, C = 500, 8192, 10, 0.1
# The weights' relative distance from the optimum, within which two fits count as equal.
ACCURACY = 1e-5
TOLERANCES = 10.0 ** -np.arange(4, 13)


def peer(rows: np.ndarray, labels: np.ndarray, solver: str, tolerance: float) -> np.ndarray:
    scaler = StandardScaler(copy=False)
    classifier = LogisticRegression(C=C, solver=solver, tol=tolerance, max_iter=10_000)
    with warnings.catch_warnings(action="ignore"):  # The tightest tolerances meet rounding.
        classifier.fit(scaler.fit_transform(rows.astype(np.float64)), labels)
    return classifier.coef_[0] / scaler.scale_


def best_times(fits: dict[str, Callable[[], np.ndarray]]) -> dict[str, float]:
    """They take turns, so that a slow spell of the machine meets them all."""
    seconds = dict.fromkeys(fits, np.inf)
    for name in [*fits] * ROUNDS:
        started = time.perf_counter()
        fits[name]()
        seconds[name] = min(seconds[name], time.perf_counter() - started)
    return seconds


def compare(exponent: float) -> None:
    """The variances of the rows' directions fall as their rank to the power −`exponent`."""
    rng = np.random.default_rng(0)
    labels = np.arange(N_ROWS) % 2
    latent = rng.normal(size=(N_ROWS, 2000))
    latent[:, :50] += np.outer(labels, rng.normal(size=50)) / 2
    latent /= np.arange(1, 2001) ** (exponent / 2)
    rows = (latent @ rng.normal(size=(2000, N_FEATURES))).astype(np.float32)
    optimum = peer(rows, labels, "newton-cg", 1e-14)

    def error(fit: Callable[[], np.ndarray]) -> float:
        return float(np.linalg.norm(fit() - optimum) / np.linalg.norm(optimum))

    def ours() -> np.ndarray:
        return pg.fit_probe(rows, labels, {"C": C}).weights

    if not error(ours) < ACCURACY:
        raise SystemExit(f"probegeom is off by {error(ours):.0e}; no time counts.")
    chosen = {"probegeom": ours}
    for solver in ("newton-cg", "lbfgs"):
        fits = [partial(peer, rows, labels, solver, tolerance) for tolerance in TOLERANCES]
        chosen[solver] = next((one for one in fits if error(one) < ACCURACY), fits[-1])
    seconds = best_times(chosen)
    for name, own in seconds.items():
        ratio, off = own / seconds["probegeom"], error(chosen[name])
        print(
            f"Exponent {exponent}, {name}: {own:.3f} s, off by {off:.0e}; a ratio of {ratio:.1f}."
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        for exponent in (1.0, 1.5):
            compare(exponent)
