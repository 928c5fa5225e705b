"""Reading the residual stream of a stock model."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Final, Literal

import torch

from probegeom.activations.batching import Batch, EndOfPass
from probegeom.activations.loading import LoadedModel
from probegeom.activations.readouts import Readings, Readout
from probegeom.activations.shortcuts import feed_forward_only
from probegeom.activations.token_row import TokenRow
from probegeom.errors import InputError

# A layer, or the states that the output matrix reads, which come after the final norm.
Place = int | Literal["final"]
FINAL: Final = "final"


@contextmanager
def at_layer(
    loaded: LoadedModel, layer: Place, visit: Callable[[torch.Tensor], object]
) -> Iterator[None]:
    """Give `visit` the states (row, position, feature) of `layer` in each forward pass.

    They are the block's own output, where `output_hidden_states` would apply the final norm to
    the last, and `visit` may change them in place. Two shortcuts bear on a change: in a packed
    batch one position serves every row with that prefix, and prepacked weights are a copy, so
    that editing a block's weights has no effect.
    """

    def before(_block: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        visit(args[0] if args else kwargs["hidden_states"])

    def after(_block: Any, _args: Any, output: Any) -> None:
        visit(output if isinstance(output, torch.Tensor) else output[0])

    if layer == FINAL:
        hook = loaded.model.get_output_embeddings().register_forward_pre_hook(
            before, with_kwargs=True
        )
    else:
        while layer in loaded.idle_layers:  # The stream passes such a block unchanged.
            layer -= 1
        hook = (
            loaded.blocks[layer - 1].register_forward_hook(after)
            if layer
            else loaded.blocks[0].register_forward_pre_hook(before, with_kwargs=True)
        )
    with hook:
        yield


def pool_batch(
    loaded: LoadedModel, batch: Batch, rows: Sequence[TokenRow], readouts: Collection[Readout]
) -> Readings:
    """One forward pass, in which each readout is handed its layer's states. No block past the
    deepest of those layers runs."""
    slots = {
        pooling: [[own[p] for p in rows[row].pooled[pooling]] for row, own in batch.slots.items()]
        for pooling in {readout.pooling for readout in readouts}
    }
    layers = sorted({readout.layer for readout in readouts})
    reduced = {}

    def hand_over(layer: int, states: torch.Tensor) -> None:
        states = batch.by_slot(states)
        for readout in readouts:
            if readout.layer == layer:
                reduced[readout] = readout.reduce(states, slots[readout.pooling])
        if layer == layers[-1]:
            raise EndOfPass

    with ExitStack() as changes:
        for layer in layers:
            changes.enter_context(at_layer(loaded, layer, partial(hand_over, layer)))
        # Only packs have been tried against single rows, so only they take this shortcut.
        if batch.is_packed and layers[-1]:
            used = sorted({slot for by_row in slots.values() for own in by_row for slot in own})
            changes.enter_context(feed_forward_only(loaded.blocks[layers[-1] - 1], used))
        batch.run(loaded.model)
    if skipped := [readout.layer for readout in readouts if readout not in reduced]:
        raise InputError(f"The model skips block {min(skipped)} on text. Choose other layers.")
    readings: Readings = {row: {} for row in batch.slots}
    for readout, tensor in reduced.items():
        parts = readout.split(tensor.cpu().numpy(), slots[readout.pooling])
        for row, part in zip(batch.slots, parts, strict=True):
            readings[row][readout] = part
    return readings
