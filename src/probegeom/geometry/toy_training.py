"""Training the toy models of Elhage et al. (2022), many at once."""

import math
from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np
import torch

from probegeom.errors import InputError, suggest
from probegeom.geometry.arrays import Floats
from probegeom.geometry.sparse_features import SparseFeatures, check_count
from probegeom.geometry.toy_batch import ToyBatch
from probegeom.geometry.toy_models import ToyKind, ToyModel

EVALUATION_ROWS = 16384
# Three independent streams of rows: a loss measured where a restart won would flatter it.
TRAINING, SELECTION, REPORTING = range(3)
# On sparse data most outputs of the absolute-value model die in the first steps, and the true
# gradient cannot bring them back. It is used alone once this share of the steps has passed.
REVIVING_SHARE = 0.5

Observer = Callable[[int, Callable[[], list[ToyModel]]], object]


def train_toy_models(
    features: SparseFeatures | Sequence[SparseFeatures],
    *,
    n_hidden: int,
    kind: ToyKind = "relu",
    steps: int = 3000,
    batch_size: int = 512,
    restarts: int = 1,
    learning_rate: float = 0.01,
    decay: bool = True,
    seed: int = 0,
    device: str = "auto",
    on_step: Observer | None = None,
) -> list[ToyModel]:
    """One model for each of `features`: the best of `restarts`, all trained as one batch.

    AdamW reads fresh rows at every step. With `decay` its rate falls to zero along a cosine.
    `on_step(step, snapshot)` is called after each step, counting from 1; `snapshot()` evaluates
    the models as they stand, on the same rows each time.
    """
    settings = [features] if isinstance(features, SparseFeatures) else list(features)
    counts = {"n_hidden": n_hidden, "steps": steps, "batch_size": batch_size, "restarts": restarts}
    for name, count in counts.items():
        check_count(name, count)
    check_count("seed", seed, least=0)
    if len({one.n_features for one in settings}) != 1:
        raise InputError("Give one or more SparseFeatures, all with the same n_features.")
    if kind not in get_args(ToyKind):
        raise InputError(f"Unknown kind '{kind}'. {suggest(kind, get_args(ToyKind))}")
    if not 0 < learning_rate < math.inf:
        raise InputError(f"learning_rate must be above 0, not {learning_rate}.")

    batch = ToyBatch(
        settings, kind, n_hidden=n_hidden, restarts=restarts, seed=seed, device=_device(device)
    )
    optimiser = torch.optim.AdamW(batch.parameters, lr=learning_rate, fused=True)
    rng = _stream(seed, TRAINING)
    for step in range(steps):
        share = (1 + math.cos(math.pi * step / steps)) / 2 if decay else 1
        optimiser.param_groups[0]["lr"] = learning_rate * share
        optimiser.zero_grad()
        revive = kind == "absolute_value" and step < REVIVING_SHARE * steps
        batch.backpropagate(batch.draw(rng, batch_size), revive=revive)
        optimiser.step()
        if on_step:
            on_step(step + 1, lambda: _best_models(batch, seed))
    return _best_models(batch, seed)


def _best_models(batch: ToyBatch, seed: int) -> list[ToyModel]:
    loss, loss_se = _evaluate(batch, _stream(seed, REPORTING))
    if not np.isfinite(loss).all():
        raise InputError("Training diverged. Lower learning_rate, or the importances.")
    best = np.zeros(len(loss), dtype=int)
    if loss.shape[1] > 1:
        best = _evaluate(batch, _stream(seed, SELECTION))[0].argmin(axis=1)
    arrays = [one.numpy(force=True) for one in (batch.weights, batch.readout, batch.bias)]
    models = []
    for at in enumerate(best):
        weights, readout, bias = (array[at].astype(np.float64) for array in arrays)
        models.append(
            ToyModel(batch.kind, weights, readout, bias, float(loss[at]), float(loss_se[at]))
        )
    return models


def _evaluate(batch: ToyBatch, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The mean loss and its standard error, (setting, restart)."""
    chunk = 256
    total, squares = np.zeros((2, *batch.bias.shape[:2]))
    for _ in range(EVALUATION_ROWS // chunk):
        losses = batch.row_losses(batch.draw(rng, chunk))
        total += losses.sum(dim=-1).numpy(force=True)
        squares += losses.square().sum(dim=-1).numpy(force=True)
    mean = total / EVALUATION_ROWS
    variance = np.maximum(squares / EVALUATION_ROWS - mean**2, 0)
    return mean, np.sqrt(variance / (EVALUATION_ROWS - 1))


def _stream(seed: int, purpose: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[purpose]))


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError):  # PyTorch asserts that it was built with CUDA.
        raise InputError(f"PyTorch finds no device '{name}'. Use auto.") from None
