"""Reading the residual stream of a stock model."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch

from probegeom.activations.loading import find_blocks
from probegeom.errors import InputError


class _DeepestLayerRead(Exception):
    """Ends the forward pass early."""


@torch.inference_mode()
def visit_layers(
    model: Any,
    inputs: dict[str, torch.Tensor],
    layers: Collection[int],
    visit: Callable[[int, torch.Tensor], None],
) -> None:
    """Call `visit(layer, states)` with states of shape (batch × sequence, features).

    Hooks see each block's own output, where `output_hidden_states` would apply the final norm to
    the last, and no block past the deepest layer runs.
    """

    def read(layer: int, states: torch.Tensor) -> None:
        if states.shape[:-1] != inputs["input_ids"].shape:
            raise InputError(
                f"{type(model).__name__} does not keep one vector a token. Choose another model."
            )
        visit(layer, states.flatten(0, 1))
        if layer == max(layers):
            raise _DeepestLayerRead

    def before_first(_block: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        read(0, args[0] if args else kwargs["hidden_states"])

    def after(layer: int, _block: Any, _args: Any, output: Any) -> None:
        read(layer, output if isinstance(output, torch.Tensor) else output[0])

    blocks = find_blocks(model)
    with ExitStack() as hooks, suppress(_DeepestLayerRead):
        for layer in layers:
            hooks.enter_context(
                blocks[layer - 1].register_forward_hook(partial(after, layer))
                if layer
                else blocks[0].register_forward_pre_hook(before_first, with_kwargs=True)
            )
        model(**{name: value.to(model.device) for name, value in inputs.items()}, use_cache=False)
