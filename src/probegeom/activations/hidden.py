"""Reading the residual stream of a stock model."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import accumulate
from typing import Any, Final, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from probegeom.activations.batching import Batch
from probegeom.activations.devices import input_device
from probegeom.activations.loading import LoadedModel
from probegeom.activations.settings import Pooling
from probegeom.activations.shortcuts import feed_forward_only
from probegeom.activations.tokens import TokenRow
from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats

Activations = NDArray[np.float32]
Site = tuple[int, Pooling]
# In place of a layer, this marks the tokens' own projections among a batch's arrays.
PROJECTIONS: Site = (-1, "mean")
# A layer, or the states that the output matrix reads, which come after the final norm.
Place = int | Literal["final"]
FINAL: Final = "final"


class _DeepestLayerRead(Exception):
    """Ends the forward pass early."""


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


@torch.inference_mode()
def pool_batch(
    loaded: LoadedModel,
    batch: Batch,
    rows: Sequence[TokenRow],
    sites: Collection[Site],
    direction: Floats | None = None,
) -> dict[Site, Activations]:
    """An array for each layer and pooling, with the batch's rows in the order of its slots.

    No block past the deepest layer runs. With a `direction`, PROJECTIONS has for each row the
    product of it with every token that mean pooling takes at that layer, padded with zeros.
    """
    bags = {
        pooling: [
            [slots[p] for p in rows[row].pooled[pooling]] for row, slots in batch.slots.items()
        ]
        for pooling in {
            pooling for _, pooling in [*sites, *[PROJECTIONS] * (direction is not None)]
        }
    }
    layers = sorted({layer for layer, _ in sites})
    pooled = {}

    def read(layer: int, states: torch.Tensor) -> None:
        if states.shape[:-1] != batch.inputs["input_ids"].shape:
            raise InputError("The model does not keep one vector a token. Choose another model.")
        for site in sites:
            if site[0] == layer:
                pooled[site] = _average(states.flatten(0, 1), bags[site[1]])
        if layer == layers[-1]:
            if direction is not None:
                pooled[PROJECTIONS] = _project(states.flatten(0, 1), bags["mean"], direction)
            raise _DeepestLayerRead

    model, blocks = loaded.model, loaded.blocks
    with ExitStack() as changes, suppress(_DeepestLayerRead):
        for layer in layers:
            changes.enter_context(at_layer(loaded, layer, partial(read, layer)))
        # Only packs have been tried against single rows, so only they take this shortcut.
        if batch.is_packed and layers[-1]:
            used = sorted({slot for of_rows in bags.values() for bag in of_rows for slot in bag})
            changes.enter_context(feed_forward_only(blocks[layers[-1] - 1], used))
        inputs = {name: value.to(input_device(model)) for name, value in batch.inputs.items()}
        model(**inputs, use_cache=False)
    if skipped := sorted({layer for layer, _ in set(sites) - set(pooled)}):
        raise InputError(f"The model skips block {skipped[0]} on text. Choose other layers.")
    return pooled


def _average(states: torch.Tensor, bags: list[list[int]]) -> Activations:
    chosen: Activations = states[[slot for bag in bags for slot in bag]].float().cpu().numpy()
    if len(chosen) == len(bags):
        return chosen
    sizes = [len(bag) for bag in bags]
    with np.errstate(invalid="ignore"):
        sums = np.add.reduceat(chosen, [0, *accumulate(sizes[:-1])], dtype=np.float64)
    means: Activations = (sums / np.array(sizes)[:, None]).astype(np.float32)
    return means


def _project(states: torch.Tensor, bags: list[list[int]], direction: Floats) -> Activations:
    products = (
        (states.float() @ torch.tensor(direction, dtype=torch.float32).to(states.device))
        .cpu()
        .numpy()
    )
    padded = np.zeros((len(bags), max(map(len, bags))), dtype=np.float32)
    for line, bag in zip(padded, bags, strict=True):
        line[: len(bag)] = products[bag]
    return padded
