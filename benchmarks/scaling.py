"""The stages after extraction on synthetic activations, as whole runs of the command."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

# Domains, rows in each, and features.
CASES = {
    "70B width": (18, 1000, 8192),
    "usual": (18, 600, 960),
    "rows × 10": (18, 6000, 960),
    "domains × 10": (180, 600, 960),
}
STAGES = ("probe", "covariance", "compare", "pooled_probe", "regress", "studies")
RANK = 100


def write_domains(folder: Path, n_domains: int, n_rows: int, n_features: int) -> None:
    """A decaying spectrum over noise, with class directions that partly agree."""
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(RANK, n_features)) / np.arange(1, RANK + 1)[:, None] ** 0.7
    labels = np.arange(n_rows) % 2
    folder.mkdir()
    for index in range(n_domains):
        latent = rng.normal(size=(n_rows, RANK))
        latent[:, :5] += np.outer(labels, rng.normal(size=5)) * 2
        rows = (latent @ mixing).astype(np.float32)
        rows += rng.standard_normal(rows.shape, dtype=np.float32) / 2
        np.savez(folder / f"d{index:03d}.npz", layer_1=rows, labels=labels)


def measure(folder: Path) -> str:
    command = [sys.executable, "-m", "probegeom", "run", "data.path=arrays", "splits=1"]
    started = time.perf_counter()
    run = subprocess.Popen([*command, "tracking.enabled=false"], cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(run.pid, 0)
    if status:
        raise SystemExit("The study failed.")
    cells = [f"{time.perf_counter() - started:.0f}", f"{usage.ru_maxrss / 1e6:.2f}"]
    for stage in STAGES:
        records = folder.glob(f"results/{stage}/*/stage.json")
        cells.append(f"{sum(json.loads(path.read_bytes())['seconds'] for path in records):.1f}")
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    cases = parser.parse_args().cases
    print("Case | Size | Wall, s | Largest process, GB |", " | ".join(STAGES))
    for case in cases:
        with TemporaryDirectory() as folder:
            write_domains(Path(folder, "arrays"), *CASES[case])
            print(case, "|", CASES[case], "|", measure(Path(folder)), flush=True)


if __name__ == "__main__":
    main()
