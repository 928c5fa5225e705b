"""Many toy models as one set of tensors.

Tensors are indexed (setting, restart, unit, row). All models read the same random numbers, and
each starts from weights that its own setting seeds, so none depends on the others in its batch.
The numbers are drawn on the CPU, so every device sees the same data.
"""

import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from probegeom.geometry.arrays import Floats
from probegeom.geometry.sparse_features import SparseFeatures
from probegeom.geometry.toy_models import ToyKind


class ToyBatch:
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


def _starts(features: SparseFeatures, n_hidden: int, restarts: int, seed: int) -> Floats:
    """Xavier-normal weights and readouts, (2, restart, n_hidden, n_features)."""
    identity = zlib.crc32(features.density.tobytes() + features.importance.tobytes())
    rng = np.random.default_rng([seed, identity])
    scale = np.sqrt(2 / (n_hidden + features.n_features))
    return rng.normal(0, scale, (restarts, 2, n_hidden, features.n_features)).swapaxes(0, 1)
