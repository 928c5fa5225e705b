"""What a model's name stands for, found without loading the model or torch."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probegeom.activations.hub import SUPPORT_FILES, WEIGHT_FILES, fetch_config
from probegeom.errors import InputError
from probegeom.hashing import digest

LAYER_COUNT_KEYS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
WIDTH_KEYS = ("hidden_size", "n_embd", "d_model", "dim")
EXPERT_COUNT_KEYS = ("num_local_experts", "num_experts", "n_routed_experts")


@dataclass(frozen=True)
class ModelIdentity:
    """`commit` is the Hub's, or a digest of a folder's files, and `name` holds no path.
    `n_parameters` is an estimate, for requesting resources; a `width` of 0 is unknown."""

    name: str
    commit: str
    n_layers: int
    width: int
    n_parameters: int


def is_folder(name: str) -> bool:
    """Whether `name` is a folder rather than a Hub id. A path that leads nowhere is refused."""
    if Path(name).expanduser().is_dir():
        return True
    if name.startswith((".", "/", "~")) or name.count("/") > 1 or Path(name).exists():
        raise InputError(
            f"model.name={name} is not a folder. Give a folder written by save_pretrained, "
            "or a Hub id such as openai-community/gpt2."
        )
    return False


def identify_folder(name: str, digest_file: Callable[[Path], str]) -> ModelIdentity:
    folder = Path(name).expanduser().resolve()
    config = supported_config(name, folder)
    if not any(any(folder.glob(pattern)) for pattern in WEIGHT_FILES):
        raise InputError(f"{name} has no weights. Give a folder written by save_pretrained.")
    files = {path for pattern in SUPPORT_FILES + WEIGHT_FILES for path in folder.glob(pattern)}
    content = digest({path.name: digest_file(path) for path in files if path.is_file()})
    return ModelIdentity(folder.name, f"sha256:{content}", *_size(name, folder, config))


def identify_on_hub(name: str, revision: str) -> ModelIdentity:
    # The Hub's cache names each snapshot folder after its commit.
    folder = fetch_config(name, revision).parent
    return ModelIdentity(name, folder.name, *_size(name, folder, supported_config(name, folder)))


def supported_config(name: str, folder: Path) -> dict[str, Any]:
    """The model's config.json. Kinds of checkpoint that we cannot vouch for are refused."""
    if (folder / "adapter_config.json").exists():
        raise InputError(
            f"{name} is a LoRA adapter, which is not supported. Merge it into its base model with "
            "PEFT's merge_and_unload(), save that to a new folder, and name the folder."
        )
    try:
        config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError):
        raise InputError(
            f"{name} has no readable config.json. Give a folder written by save_pretrained."
        ) from None
    if config.get("is_encoder_decoder"):
        raise InputError(f"{name} is an encoder-decoder model. Choose a decoder or an encoder.")
    if config.get("quantization_config") or config.get("quantization"):
        raise InputError(f"{name} is quantised, which is not supported. Use the original weights.")
    return config


def _size(name: str, folder: Path, config: dict[str, Any]) -> tuple[int, int, int]:
    merged = config | (config.get("text_config") or {})

    def first(*keys: str) -> int | None:
        return next((merged[key] for key in keys if isinstance(merged.get(key), int)), None)

    n_layers = first(*LAYER_COUNT_KEYS) or _ask_for_layer_count(name, folder)
    width = first(*WIDTH_KEYS) or 0
    inner = first("moe_intermediate_size", "intermediate_size") or 4 * width
    block = 4 * width**2 + 3 * width * inner * (first(*EXPERT_COUNT_KEYS) or 1)
    return n_layers, width, n_layers * block + width * (first("vocab_size") or 0)


def _ask_for_layer_count(name: str, folder: Path) -> int:
    """Only the model's own class knows an unusual or omitted count, and it is slow to import."""
    from transformers import AutoConfig

    try:
        loaded = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        return int(loaded.get_text_config().num_hidden_layers)
    except (AttributeError, ValueError):
        raise InputError(
            f"{name} does not say how many layers it has. Choose a transformers language model."
        ) from None
