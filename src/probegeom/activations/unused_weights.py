"""Stored tensors that a model would run without. Transformers drops them and carries on."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import torch
import transformers
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

# Constants that older versions saved, and that models now compute. Transformers lists them for
# some architectures only.
LEFTOVERS = (
    r"\.inv_freq$",
    r"(^|\.)position_ids$",
    r"\.(attn|attention)\.(bias|masked_bias|causal_mask)$",
)


def ignored_by_used_modules(
    model: Any, unexpected: Iterable[str], unused: Iterable[torch.nn.Module], *, head: bool
) -> list[str]:
    """Those of the `unexpected` tensors that lie in the text model, or with `head` in its output
    matrix, and in none of the `unused` modules. A whole part that the text model lacks, such as a
    head or layers that predict further tokens, is not in it."""
    decoder = model.get_decoder()
    used = {*decoder.modules(), model.get_output_embeddings() if head else None}
    used -= {model, decoder, *unused}
    modules = dict(model.named_modules(remove_duplicate=False))
    harmless = re.compile("|".join([*LEFTOVERS, *_listed_as_harmless(model.config)]))
    prefix, ignored = f"{model.base_model_prefix}.", []
    for key in sorted(unexpected):
        # A checkpoint and the class that loads it need not agree on having a head.
        names = (key, key.removeprefix(prefix), prefix + key)
        owners = [_owner(name, modules) for name in names if ".pooler." not in f".{name}"]
        is_used = any(modules[owner] in used for owner in owners)
        if is_used and not any(map(harmless.search, names)):
            ignored.append(key)
    return ignored


def _listed_as_harmless(config: Any) -> list[str]:
    """By the classes with a head. Transformers has applied the loaded class's own list."""
    classes = [getattr(transformers, name, None) for name in config.architectures or ()]
    classes.append(MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None))
    lists = (getattr(one, "_keys_to_ignore_on_load_unexpected", None) for one in classes)
    return [pattern for patterns in lists for pattern in patterns or ()]


def _owner(name: str, modules: Collection[str]) -> str:
    """The innermost module on the way to a tensor. The model itself is named ""."""
    while name not in modules:
        name = name.rpartition(".")[0]
    return name
