"""How much faster toy models train as one batch than one at a time, on one CPU thread.

python benchmarks/superposition.py
"""

import sys
import time

import numpy as np
import torch
from tabulate import tabulate

from probegeom.geometry.toy_models.model import SparseFeatures
from probegeom.geometry.toy_models.training import train_toy_models

# Features, dimensions, models, batch size and steps: three of the study's shapes, trained briefly.
CASES = [(2, 1, 64, 256, 300), (80, 20, 7, 1024, 300), (400, 30, 8, 512, 150)]
# Sums are rounded in another order, and training amplifies that.
MAX_LOSS_GAP = 1e-3


def timed(batches, **options):
    started = time.perf_counter()
    models = [one for batch in batches for one in train_toy_models(batch, device="cpu", **options)]
    return models, time.perf_counter() - started


def measure(n_features, n_hidden, n_models, batch_size, steps):
    features = [SparseFeatures(n_features, density=p) for p in np.geomspace(1, 0.05, n_models)]
    options = {"n_hidden": n_hidden, "batch_size": batch_size, "steps": steps}
    together, batched_seconds = timed([features], **options)
    alone, single_seconds = timed(features, **options)
    gap = max(abs(one.loss / other.loss - 1) for one, other in zip(together, alone, strict=True))
    if gap > MAX_LOSS_GAP:
        sys.exit(f"The two ways disagree: a loss differs by {gap:.1e} of itself.")
    return {
        "Features, dimensions": f"{n_features}, {n_hidden}",
        "Models": n_models,
        "Largest relative gap in loss": f"{gap:.0e}",
        "One at a time (s)": f"{single_seconds:.2f}",
        "Batched (s)": f"{batched_seconds:.2f}",
        "Ratio": f"{single_seconds / batched_seconds:.1f}",
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    # The first optimiser of a process imports much of PyTorch.
    train_toy_models(SparseFeatures(2, density=1), n_hidden=1, steps=1, device="cpu")
    print(tabulate([measure(*case) for case in CASES], "keys", disable_numparse=True))
