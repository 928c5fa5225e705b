"""Loading a model onto the hardware at hand. Its weights load right or not at all."""

from __future__ import annotations

import atexit
import logging
import re
import shutil
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any, Self

import torch
import transformers
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_MAPPING, AutoConfig, AutoModel
from transformers.quantizers.auto import AutoHfQuantizer, AutoQuantizationConfig

from probegeom.activations.adapters import Adapter
from probegeom.activations.checkpoint import Checkpoint
from probegeom.activations.configs import UNPACKED, idle_layers, ignored_weights
from probegeom.activations.devices import choose_device, choose_dtype
from probegeom.activations.head import NoHeadError, causal_loader, why_no_head, why_not_causal
from probegeom.activations.placement import Placement, placing_options, tokens_that_fit, usable_gpus
from probegeom.activations.shortcuts import keep_memory_between_operations, prepack_weights
from probegeom.errors import InputError

if TYPE_CHECKING:  # Running a model needs no pydantic.
    from probegeom.activations.settings import ModelSettings

# Constants that older versions saved, and that models now compute. Transformers lists them for
# some architectures only.
LEFTOVERS = (
    r"\.inv_freq$",
    r"(^|\.)position_ids$",
    r"\.(attn|attention)\.(bias|masked_bias|causal_mask)$",
)


@dataclass(frozen=True)
class LoadedModel:
    """`placement` is for CUDA, and a model that we have loaded."""

    model: Any
    n_blocks: int
    device: torch.device
    placement: Placement | None = None

    @classmethod
    def as_it_is(cls, model: Any) -> Self:
        """A user's own, with all of its blocks."""
        return cls(model, model.config.get_text_config().num_hidden_layers, model.device)

    @property
    def dtype_name(self) -> str:
        return str(self.model.dtype).removeprefix("torch.")

    def batch_tokens(self, setting: int | str) -> int:
        """What `model.batch_tokens` comes to for this model, now."""
        if isinstance(setting, int):
            return setting
        return tokens_that_fit(
            self.model, is_spilled=bool(self.placement and self.placement.spilled)
        )

    @cached_property
    def blocks(self) -> torch.nn.ModuleList:
        return _find_blocks(self.model, self.n_blocks)

    @cached_property
    def idle_layers(self) -> list[int]:
        return idle_layers(self.model.config.get_text_config().to_dict())


def load_copies(settings: ModelSettings, *, depth: int) -> list[LoadedModel]:
    """As many as the GPUs have room for, each on GPUs of its own."""
    gpus = usable_gpus(settings.device)
    copies = [first := load_model(settings, depth=depth, gpus=gpus)]
    if not (taken := first.placement):
        return copies
    n_bytes, count = first.model.get_memory_footprint(), len(taken.gpus)
    others = [one for one in gpus.items() if one[0] not in taken.gpus]
    while not taken.spilled and 0 < count <= len(others):
        own, others = dict(others[:count]), others[count:]
        if sum(own.values()) >= n_bytes:
            copies.append(load_model(settings, depth=depth, gpus=own))
    logging.getLogger(__name__).warning("%s runs %s.", settings.name, where(copies))
    return copies


def where(copies: Sequence[LoadedModel]) -> str:
    places = [str(one.placement or f"on {one.device}") for one in copies]
    return f"as {len(places)} copies: {'; '.join(places)}" if places[1:] else places[0]


def load_model(
    settings: ModelSettings,
    *,
    depth: int | None = None,
    head: bool = False,
    gpus: Mapping[int, int] | None = None,
) -> LoadedModel:
    """One copy of the model, on as few of the usable `gpus` as hold it.

    With `head` it is whole, and must predict the next token. Without, it has no head and no blocks
    past `depth`, unless an adapter or its own code needs them.
    """
    checkpoint = Checkpoint.locate(settings, weights=True)
    config = checkpoint.load(AutoConfig)
    n_blocks = config.get_text_config().num_hidden_layers
    own_classes = getattr(config, "auto_map", {}) if settings.trust_remote_code else {}
    adapter = checkpoint.adapter and Adapter(settings.name, checkpoint.adapter)
    if head and (reason := why_not_causal(config)):
        raise NoHeadError(settings.name, reason)
    loader: Any = AutoModel
    options = _quantisation_options(settings.name, config)
    if adapter:
        loader, class_options = adapter.loader(config, head=head)
        options |= class_options
    elif head or ("AutoModelForCausalLM" in own_classes and "AutoModel" not in own_classes):
        loader = causal_loader(config)
    elif depth is not None and not own_classes and type(config) in MODEL_MAPPING:
        n_blocks = max(depth, 1)
        loader = _with_fewer_blocks(MODEL_MAPPING[type(config)], n_blocks)

    device = choose_device(settings.device)
    options["device_map"] = device
    if gpus := usable_gpus(settings.device) if gpus is None else gpus:
        options |= placing_options(gpus, scratch := mkdtemp(prefix="probegeom-offload-"))
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    model, report = checkpoint.load(
        loader,
        dtype=choose_dtype(settings.dtype, device),
        output_loading_info=True,
        # Kernels come from the Hub, which a compute node may not reach, and are not in the key.
        use_kernels=False,
        **options,
    )
    loaded = LoadedModel(model, n_blocks, device)
    if unexpected := report["unexpected_keys"]:
        # A tensor that only the list of blocks could own is of a block that was not built.
        deeper = [] if head or depth is None else loaded.blocks[max(depth, 1) :].modules()
        unused = [loaded.blocks, *deeper]
        if ignored := _ignored_by_used_modules(model, unexpected, unused, head=head):
            raise ignored_weights(settings.base or settings.name, ignored)
    if gpus:
        loaded = replace(
            loaded, placement=(placed := Placement.of(model, [*loaded.blocks][:depth]))
        )
        if placed.spilled:
            warnings.warn(placed.spill_warning(settings.name), stacklevel=1)
    if adapter:
        adapter.attach(model)
    model.eval()
    missing = sorted(name for name in report["missing_keys"] if "pooler" not in name)
    if head:
        if type(model.get_output_embeddings()).__module__.startswith("peft."):
            raise InputError(
                f"The adapter {settings.name} changes the output matrix, which this study reads. "
                "Merge it with peft's merge_and_unload(), and name the folder that you save."
            )
        if reason := why_no_head(model, missing):
            raise NoHeadError(settings.name, reason)
        return loaded
    if adapter and model.base_model is not model:  # Its head never runs.
        missing = [name for name in missing if name.startswith(f"{model.base_model_prefix}.")]
    if missing:
        raise InputError(
            f"{settings.name} lacks {len(missing)} weights, such as {missing[0]}, which would be "
            "random. Use a complete checkpoint."
        )
    prepack_weights(loaded.blocks)
    keep_memory_between_operations()
    return loaded


def _quantisation_options(name: str, config: Any) -> dict[str, Any]:
    text_config = config.get_text_config()
    stated = getattr(config, "quantization_config", None)
    if not (stated := stated or getattr(text_config, "quantization_config", None)):
        return {}
    # Transformers would skip a method that it does not know, and read the weights as plain ones.
    if not AutoHfQuantizer.supports_quant_method(stated):  # type: ignore[no-untyped-call]
        raise InputError(
            f"{name} is quantised by {stated['quant_method']}, which this version of transformers "
            "cannot load. Upgrade it, or use the original weights."
        )
    if stated.get("quant_method") in UNPACKED:
        unpacking = AutoQuantizationConfig.from_dict(stated | {"dequantize": True})
        return {"quantization_config": unpacking}
    return {}


def _with_fewer_blocks(model_class: Any, n_blocks: int) -> type:
    """Drops blocks before their weights load. Lowering the config's count instead would change
    the models that scale by their depth."""

    def build(model: Any, config: Any, *args: Any, **kwargs: Any) -> None:
        model_class.__init__(model, config, *args, **kwargs)
        del _find_blocks(model, config.get_text_config().num_hidden_layers)[n_blocks:]

    # Transformers looks up a model's abilities by its name and module.
    members = {"__init__": build, "__module__": model_class.__module__}
    return type(model_class.__name__, (model_class,), members)


def _find_blocks(model: Any, n_blocks: int) -> torch.nn.ModuleList:
    """The transformer blocks, whatever the architecture calls them."""
    for module in model.get_decoder().modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == n_blocks:
            return module
    raise InputError(
        f"{type(model).__name__} has no list of {n_blocks} blocks to read. Choose another model."
    )


def _ignored_by_used_modules(
    model: Any, unexpected: Iterable[str], unused: Iterable[torch.nn.Module], *, head: bool
) -> list[str]:
    """Those of the `unexpected` tensors that lie in the text model, or with `head` in its output
    matrix, and in none of the `unused` modules. A whole part that the text model lacks, such as a
    head or layers that predict further tokens, is not in it.
    Transformers would drop them and carry on."""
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
