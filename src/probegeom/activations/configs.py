"""What the config files of a model or an adapter say of it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probegeom.activations.hub import (
    ADAPTER_CONFIG,
)
from probegeom.errors import InputError

if TYPE_CHECKING:  # Running a model needs no pydantic.
    from probegeom.activations.settings import ModelSettings


# Left packed, such weights need kernels from the Hub, which a compute node may not reach.
UNPACKED = ("mxfp4", "fp8", "metal")


def is_folder(name: str) -> bool:
    """Whether `name` is a folder rather than a Hub id. A path that leads nowhere is refused."""
    if Path(name).expanduser().is_dir():
        return True
    if name.startswith((".", "/", "~")) or name.count("/") > 1 or Path(name).exists():
        raise InputError(
            f"The model {name} is not a folder. Give a folder written by save_pretrained, "
            "or a Hub id such as openai-community/gpt2."
        )
    return False


def supported_config(name: str, folder: Path) -> dict[str, Any]:
    """The model's config.json. Kinds of checkpoint that we cannot vouch for are refused."""
    config = _read_config(name, folder / "config.json")
    if config.get("is_encoder_decoder"):
        raise InputError(f"{name} is an encoder-decoder model. Choose a decoder or an encoder.")
    if quantisation(config) == "unknown":
        raise InputError(
            f"{name} is quantised by a method that it does not name, such as MLX's, which "
            "transformers cannot load. Use the original weights."
        )
    return config


def ignored_weights(name: str, tensors: Sequence[str]) -> InputError:
    return InputError(
        f"{name} holds tensors that transformers would ignore, such as {tensors[0]}, so its states "
        "would be wrong. Either it is quantised by a method that config.json does not name, such "
        "as ModelOpt's, or that file describes another architecture. Use the original weights, or "
        "correct config.json."
    )


def adapter_config(name: str, folder: Path) -> dict[str, Any] | None:
    """None for a whole model."""
    if not (folder / ADAPTER_CONFIG).exists():
        return None
    check_plain_lora(name, config := _read_config(name, folder / ADAPTER_CONFIG))
    return config


def check_plain_lora(name: str, config: dict[str, Any]) -> None:
    """Other kinds of adapter need peft's own forward pass."""
    unusual = [key for key in ("alora_invocation_tokens", "layer_replication") if config.get(key)]
    if config.get("peft_type") != "LORA" or unusual:
        kind = f"with {unusual[0]}" if unusual else f"of the kind {config.get('peft_type')}"
        raise InputError(
            f"{name} is an adapter {kind}, and only a plain LoRA adapter is supported. If peft's "
            "merge_and_unload() can merge it, save the result and name that folder."
        )


def find_base(
    settings: ModelSettings, named: str | None, revision: str | None
) -> tuple[str, str] | None:
    """The base model and its revision, from the settings or else as the adapter names them. A
    whole model has `named` None, and no base."""
    if named is None:
        if settings.base or settings.base_revision:
            raise InputError(
                f"model.base is for LoRA adapters, and {settings.name} is none. Drop it."
            )
        return None
    if settings.base:
        return settings.base, settings.base_revision or "main"
    return _locate_base(settings.name, named), settings.base_revision or revision or "main"


def _locate_base(adapter: str, named: str) -> str:
    """The Hub id or folder of the base model that an adapter names. A relative path starts from
    where it was trained: above the adapter's folder, or else here."""
    if named:
        above = Path(adapter).expanduser().parents if is_folder(adapter) else ()
        for home in (*above, Path(), *Path(adapter).expanduser().absolute().parents):
            if (home / Path(named).expanduser() / "config.json").exists():
                return str(home / Path(named).expanduser())
        with suppress(InputError):
            is_folder(named)
            return named
    raise InputError(
        f"{adapter} is a LoRA adapter, and its base model ({named or 'unnamed'}) is not here. "
        "Set model.base to that model's Hub id or folder."
    )


def quantisation(config: dict[str, Any]) -> str | None:
    """The method and its bits, as in "gptq 4-bit"."""
    merged = config | {k: v for k, v in (config.get("text_config") or {}).items() if v}
    if not (stated := merged.get("quantization_config") or merged.get("quantization")):
        return None
    stated = stated if isinstance(stated, dict) else {}
    if bits := next((n for n in (4, 8) if stated.get(f"load_in_{n}bit")), None):
        return f"bitsandbytes {bits}-bit"
    if not (method := stated.get("quant_method")):
        return "unknown"
    return f"{method} {stated['bits']}-bit" if stated.get("bits") else str(method)


def idle_layers(text_config: dict[str, Any]) -> list[int]:
    """Those whose block attends to an image and is skipped without one, as in Llama 3.2 Vision."""
    return [index + 1 for index in text_config.get("cross_attention_layers") or ()]


def short_context(text_config: dict[str, Any]) -> int | None:
    """With LongRoPE, a batch that is longer than this gets other rotations at every position."""
    rope = text_config.get("rope_parameters") or text_config.get("rope_scaling") or {}
    if not isinstance(rope, dict) or "long_factor" not in rope:
        return None
    key = "original_max_position_embeddings"
    length: int | None = text_config.get(key) or rope.get(key)
    return length


def _read_config(name: str, path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(config := json.loads(path.read_bytes()), dict):
            return config
    raise InputError(
        f"{name} has no readable {path.name}. Give a folder written by save_pretrained."
    )


def named_base(name: str, folder: Path) -> tuple[str | None, str | None]:
    """And its revision, as an adapter's config has them."""
    if not (adapter := adapter_config(name, folder)):
        return None, None
    return adapter.get("base_model_name_or_path") or "", adapter.get("revision")
