"""What a model's name stands for, found without loading the model or torch."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probegeom.errors import InputError
from probegeom.hashing import digest

LAYER_COUNT_KEYS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
# Weights, configuration and tokeniser; a README or a training log does not change the model.
MODEL_FILES = ("*.safetensors", "pytorch_model*.bin", "*config.json", "*token*", "*.model")
VOCABULARY_FILES = ("vocab.*", "merges.txt", "*.jinja")


@dataclass(frozen=True)
class ModelIdentity:
    """`commit` is the Hub's, or a digest of a folder's files. `name` holds no path."""

    name: str
    commit: str
    n_layers: int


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
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} has no config.json. Give a folder written by save_pretrained.")
    n_layers = _count_layers(name, folder / "config.json")
    files = {path for pattern in MODEL_FILES + VOCABULARY_FILES for path in folder.glob(pattern)}
    if not any(path.suffix in (".safetensors", ".bin") for path in files):
        raise InputError(f"{name} has no weights. Give a folder written by save_pretrained.")
    content = digest({path.name: digest_file(path) for path in files if path.is_file()})
    return ModelIdentity(folder.name, f"sha256:{content}", n_layers)


def identify_on_hub(name: str, revision: str) -> ModelIdentity:
    from huggingface_hub import errors, hf_hub_download

    try:
        config = Path(hf_hub_download(name, "config.json", revision=revision))
    except errors.GatedRepoError:
        raise InputError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, "
            "then run `hf auth login`."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{name} has no revision '{revision}'. Correct model.revision.") from None
    except (errors.HfHubHTTPError, errors.HFValidationError, errors.EntryNotFoundError, OSError):
        raise InputError(
            f"The model '{name}' is not a folder, and the Hugging Face Hub did not supply it. "
            "Check model.name and the connection; a private or gated model needs `hf auth login`."
        ) from None
    # The Hub's cache names each snapshot folder after its commit.
    return ModelIdentity(name, config.parent.name, _count_layers(name, config))


def _count_layers(name: str, config_file: Path) -> int:
    try:
        config: dict[str, Any] = json.loads(config_file.read_bytes())
    except ValueError as error:
        raise InputError(f"The config.json of {name} is damaged ({error}). Replace it.") from None
    if config.get("is_encoder_decoder"):
        raise InputError(f"{name} is an encoder-decoder model. Choose a causal language model.")
    for section in (config.get("text_config") or {}, config):
        for key in LAYER_COUNT_KEYS:
            if isinstance(section.get(key), int):
                return int(section[key])

    # Only the model's own class knows an unusual or omitted count, and it is slow to import.
    from transformers import AutoConfig

    try:
        loaded = AutoConfig.from_pretrained(config_file.parent, trust_remote_code=False)
        return int(loaded.get_text_config().num_hidden_layers)
    except (AttributeError, ValueError):
        raise InputError(
            f"{name} does not say how many layers it has. Choose a transformers language model."
        ) from None
