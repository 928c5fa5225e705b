"""The library's way from texts to activations."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import get_args

from probegeom.activations.extractor import Extractor
from probegeom.activations.hidden import Activations
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import Dtype, ModelSettings, Pooling, resolve_layers
from probegeom.errors import InputError, suggest


def extract(
    model: str | PathLike[str],
    texts: Sequence[str | Sequence[Mapping[str, str]]],
    *,
    layers: Sequence[int],
    pooling: Pooling = "last",
    dtype: Dtype = "auto",
    device: str = "auto",
    revision: str = "main",
    trust_remote_code: bool = False,
) -> dict[int, Activations]:
    """Map each of `layers` to a float32 array (n_rows, n_features), in the order of `texts`.

    `model` is a Hugging Face Hub id or a folder. Layer 0 is the embeddings, and layer k the
    output of block k, before any final norm. `dtype` is the one that the model computes in.
    A chat, as a list of `{"role": ..., "content": ...}`, is pooled over its last reply.
    """
    if isinstance(texts, str) or not len(texts) or not len(layers):
        raise InputError("texts and layers must be lists with one item or more.")
    if pooling not in get_args(Pooling):
        raise InputError(f"Unknown pooling '{pooling}'. {suggest(pooling, get_args(Pooling))}")
    values = {"name": str(model), "dtype": dtype, "device": device, "revision": revision}
    extractor = Extractor(
        ModelSettings.checked(values | {"trust_remote_code": trust_remote_code}), depth=max(layers)
    )
    chosen = resolve_layers(list(layers), extractor.config.num_hidden_layers)
    rows = extractor.tokenize([Prompt.of(text) for text in texts])
    pooled = extractor.pool(rows, [(layer, pooling) for layer in chosen])
    return {layer: pooled[layer, pooling] for layer in chosen}
