"""Training the toy models of Elhage et al. (2022), many at once."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from probegeom.errors import InputError, suggest
from probegeom.geometry.arrays import Floats
from probegeom.geometry.toy_models.model import SparseFeatures, ToyKind, ToyModel, check_count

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


class ToyBatch:
    """Many toy models as one set of tensors.

    Tensors are indexed (setting, restart, unit, row). All models read the same random numbers, and
    each starts from weights that its own setting seeds, so none depends on the others in its batch.
    The numbers are drawn on the CPU, so every device sees the same data.
    """

    def __init__(
        self,
        settings: Sequence[SparseFeatures],
        kind: ToyKind,
        *,
        n_hidden: int,
        restarts: int,
        seed: int,
        device: torch.device,
    ) -> None:
        self.kind, self.device = kind, device
        self._slope = self._tensor(np.stack([-1 / one.density for one in settings]))[..., None]
        self._importance = self._tensor(np.stack([one.importance for one in settings]))
        starts = np.stack([_starts(one, n_hidden, restarts, seed) for one in settings], axis=1)
        self.weights = self._tensor(starts[0])
        self.bias = self._tensor(np.zeros_like(starts[0, :, :, 0]))
        self._untied = self._tensor(starts[1]) if kind == "absolute_value" else None
        held = (self.weights, self.bias, self._untied)
        self.parameters = [one.requires_grad_() for one in held if one is not None]

    @property
    def readout(self) -> Tensor:
        return (self.weights if self._untied is None else self._untied).mT

    def draw(self, rng: np.random.Generator, n_rows: int) -> Tensor:
        """Inputs (setting, feature, row). For uniform u, max(0, 1 − u/p) is active with
        probability p and then uniform, so one draw serves every density."""
        shape = (self.bias.shape[-1], n_rows)
        uniform = self._tensor(rng.random(shape, dtype=np.float32))
        inputs = (uniform * self._slope).add_(1).relu_()
        if self.kind == "absolute_value":
            inputs *= self._tensor(rng.random(shape, dtype=np.float32) - 0.5).sign_()
        return inputs

    def backpropagate(self, inputs: Tensor, *, revive: bool = False) -> None:
        """Add the gradient of each model's mean loss to its parameters. With `revive`, an output
        that is off while its target is on is pushed up too, though the ReLU is flat there."""
        before_relu, target = self._before_relu(inputs), self._target(inputs)
        # Writing the loss's derivative in place takes fewer passes over the largest tensors
        # than leaving it to autograd.
        with torch.no_grad():
            gradient = before_relu - target
            gradient *= self._importance[:, None, :, None] * (2 / inputs.shape[-1])
            if self.kind != "linear":
                passes = before_relu.maximum(target) if revive else before_relu.detach()
                gradient *= passes.sign_().relu_()
        torch.autograd.backward(before_relu, gradient)

    def row_losses(self, inputs: Tensor) -> Tensor:
        """(setting, restart, row)."""
        with torch.no_grad():
            output = self._before_relu(inputs)
            if self.kind != "linear":
                output.relu_()
            errors = output.sub_(self._target(inputs)).square_()
            return errors.mul_(self._importance[:, None, :, None]).sum(dim=2)

    def _before_relu(self, inputs: Tensor) -> Tensor:
        hidden = torch.einsum("srmn,snb->srmb", self.weights, inputs)
        if self.kind == "absolute_value":
            hidden = hidden.relu()
        # As one more hidden unit that is always 1, the bias needs no passes of its own.
        hidden = torch.nn.functional.pad(hidden, (0, 0, 0, 1), value=1.0)
        return torch.cat([self.readout, self.bias[..., None]], dim=-1) @ hidden

    def _target(self, inputs: Tensor) -> Tensor:
        return (inputs.abs() if self.kind == "absolute_value" else inputs)[:, None]

    def _tensor(self, values: Floats) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device).contiguous()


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


def _starts(features: SparseFeatures, n_hidden: int, restarts: int, seed: int) -> Floats:
    """Xavier-normal weights and readouts, (2, restart, n_hidden, n_features)."""
    identity = zlib.crc32(features.density.tobytes() + features.importance.tobytes())
    rng = np.random.default_rng([seed, identity])
    scale = np.sqrt(2 / (n_hidden + features.n_features))
    return rng.normal(0, scale, (restarts, 2, n_hidden, features.n_features)).swapaxes(0, 1)
