"""Adding a vector to a layer, and reading the logits that follow."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from probegeom.activations.batching import Batch
from probegeom.activations.hidden import FINAL, Place, at_layer
from probegeom.activations.loading import LoadedModel
from probegeom.geometry.arrays import Floats


@contextmanager
def steering(loaded: LoadedModel, layer: Place, vectors: Floats) -> Iterator[None]:
    """Add a vector (feature,), or one for each row (row, feature), at every position but the
    first, which is the attention sink. It serves one forward pass, or one call of `generate`."""
    added, n_passes = torch.tensor(vectors, dtype=torch.float32).unsqueeze(-2), 0

    def add(states: torch.Tensor) -> None:
        nonlocal n_passes
        is_new_token = n_passes > 0 and states.shape[1] == 1
        states[:, 0 if is_new_token else 1 :] += added.to(states.dtype).to(states.device)
        n_passes += 1

    with at_layer(loaded, layer, add):
        yield


class SteeredBatch:
    """One batch's logits at `slots`, under any number of vectors.

    The blocks up to `layer` do not depend on the vector, so they run once. A model whose later
    blocks need more of them than their output shows that at once, and then runs whole.
    """

    def __init__(
        self, loaded: LoadedModel, layer: Place, batch: Batch, slots: Sequence[int]
    ) -> None:
        self._loaded, self._layer, self._batch, self._slots = loaded, layer, batch, list(slots)
        self._skipped = list(loaded.blocks[: None if layer == FINAL else layer])
        outputs: list[Any] = []
        with self._skipped[-1].register_forward_hook(lambda *call: outputs.append(_copy(call[2]))):
            self.unsteered = self._run()
        try:
            (self._output,) = outputs
            with self._skipping():
                is_exact = torch.allclose(self._run(), self.unsteered, rtol=1e-5, atol=1e-5)
        except Exception:  # A model may fail on a skipped block in any way.
            is_exact = False
        if not is_exact:
            self._skipped = []

    def logits(self, vectors: Floats) -> torch.Tensor:
        """(slot, token) in float32, for `vectors` as `steering` takes them."""
        with self._skipping(), steering(self._loaded, self._layer, vectors):
            return self._run()

    @torch.inference_mode()
    def _run(self) -> torch.Tensor:
        def at_slots(_head: Any, args: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor]:
            return (self._batch.by_slot(args[0])[None, self._slots],)

        model = self._loaded.model
        with model.get_output_embeddings().register_forward_pre_hook(at_slots):
            logits: torch.Tensor = self._batch.run(model).logits[0].float()
        return logits

    @contextmanager
    def _skipping(self) -> Iterator[None]:
        with ExitStack() as changes:
            for block in self._skipped:
                changes.callback(setattr, block, "forward", block.forward)
                # Only the last one's output is read, and steering changes it in place.
                give = _copy if block is self._skipped[-1] else lambda output: output
                block.forward = lambda *_, give=give, **__: give(self._output)
            yield


def _copy(output: Any) -> Any:
    return output.clone() if isinstance(output, torch.Tensor) else (output[0].clone(), *output[1:])
