"""Loading a tokeniser and a model onto the hardware at hand."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import MODEL_MAPPING, AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging as transformers_logging

from probegeom.activations.head import no_head, why_no_head, why_not_causal
from probegeom.activations.hub import cached_or_fetched
from probegeom.activations.identity import is_folder, supported_config
from probegeom.activations.settings import Dtype, ModelSettings
from probegeom.activations.shortcuts import keep_memory_between_operations, prepack_weights
from probegeom.errors import InputError


@dataclass(frozen=True)
class LoadedModel:
    model: Any
    n_blocks: int

    @cached_property
    def blocks(self) -> torch.nn.ModuleList:
        return _find_blocks(self.model, self.n_blocks)


def choose_device(device: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if device == "auto":
        return torch.device(next((kind for kind, found in available.items() if found), "cpu"))
    chosen = torch.device(device)
    if not available.get(chosen.type, True):
        raise InputError(f"model.device={device}, but PyTorch finds no such device. Use auto.")
    return chosen


def choose_dtype(dtype: Dtype, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the hardware has it. Emulated it is slower than float32, and
    float16 overflows on some models."""
    if dtype != "auto":
        named: torch.dtype = getattr(torch, dtype)
        return named
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def load_tokenizer(settings: ModelSettings) -> Any:
    tokenizer = from_pretrained(AutoTokenizer, settings)
    # Without its files, transformers builds an empty tokeniser instead of failing.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{settings.name} has no tokeniser. Save one beside the weights.")
    return tokenizer


def load_config(settings: ModelSettings) -> Any:
    return from_pretrained(AutoConfig, settings).get_text_config()


def load_model(
    settings: ModelSettings, *, depth: int | None = None, head: bool = False
) -> LoadedModel:
    """The model, spread over all GPUs if the device is `auto`.

    With `head` it is whole, and must predict the next token. Without, it has no head and, where
    possible, no blocks past `depth`.
    """
    config = from_pretrained(AutoConfig, settings)
    n_blocks = config.get_text_config().num_hidden_layers
    own_classes = getattr(config, "auto_map", {}) if settings.trust_remote_code else {}
    loader: Any = AutoModel
    if head or ("AutoModelForCausalLM" in own_classes and "AutoModel" not in own_classes):
        loader = AutoModelForCausalLM
    elif depth is not None and not own_classes and type(config) in MODEL_MAPPING:
        n_blocks = max(depth, 1)
        loader = _with_fewer_blocks(MODEL_MAPPING[type(config)], n_blocks)
    if head and (reason := why_not_causal(config)):
        raise no_head(settings.name, reason)

    device = choose_device(settings.device)
    model, report = from_pretrained(
        loader,
        settings,
        dtype=choose_dtype(settings.dtype, device),
        device_map="auto" if settings.device == "auto" and device.type == "cuda" else device,
        output_loading_info=True,
    )
    loaded = LoadedModel(model.eval(), n_blocks)
    missing = sorted(name for name in report["missing_keys"] if "pooler" not in name)
    if head:
        if reason := why_no_head(model, missing):
            raise no_head(settings.name, reason)
        return loaded
    if missing:
        raise InputError(
            f"{settings.name} lacks {len(missing)} weights, such as {missing[0]}, which would be "
            "random. Use a complete checkpoint."
        )
    prepack_weights(loaded.blocks)
    keep_memory_between_operations()
    return loaded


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


def from_pretrained(loader: Any, settings: ModelSettings, **options: Any) -> Any:
    folder = _model_folder(settings.name, settings.revision)
    supported_config(settings.name, folder)
    try:
        with _quiet():
            return loader.from_pretrained(
                folder, trust_remote_code=settings.trust_remote_code, **options
            )
    except (OSError, ValueError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{settings.name} needs to run its own code. If you trust it, set "
                "model.trust_remote_code=true."
            ) from None
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Could not load {settings.name}; check its files. {cause}") from error


def _model_folder(name: str, revision: str) -> Path:
    return Path(name).expanduser() if is_folder(name) else _fetch_once(name, revision)


_fetch_once = cache(cached_or_fetched)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the table of unused weights, since leaving out the head is intended, and the bar."""
    verbosity = transformers_logging.get_verbosity()
    had_bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity(logging.ERROR)
    if had_bars and not logging.getLogger(__name__).isEnabledFor(logging.DEBUG):
        transformers_logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if had_bars:
            transformers_logging.enable_progress_bar()  # type: ignore[no-untyped-call]
