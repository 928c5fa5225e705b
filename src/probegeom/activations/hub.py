"""Fetching from the Hugging Face Hub. A commit whose files are cached needs no network."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from probegeom.errors import InputError

# In order of preference.
WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin")
# Configuration, tokeniser, chat template and remote code; not a README or a training log.
SUPPORT_FILES = (
    *("config.json", "*.index.json", "*token*.json", "vocab.*", "merges.txt", "*.model"),
    *("*.tiktoken", "chat_template.*", "adapter_config.json", "*.py"),
)
OTHER_FORMATS = ["*/*", "consolidated*"]


def fetch_config(name: str, revision: str) -> Path:
    import huggingface_hub

    with _explaining(name, revision):
        return Path(huggingface_hub.hf_hub_download(name, "config.json", revision=revision))


def fetch_model(name: str, revision: str) -> Path:
    """The folder in the Hub's cache that holds all that is needed to run the model."""
    with _explaining(name, revision):
        if folder := _snapshot(name, revision, local_files_only=False):
            return folder
    raise InputError(f"{name} has no safetensors or PyTorch weights. Choose another model.")


def cached_or_fetched(name: str, revision: str) -> Path:
    """As `fetch_model`, but without a single request for a commit that it has fetched."""
    if re.fullmatch("[0-9a-f]{40}", revision):
        with suppress(OSError):
            folder = _snapshot(name, revision, local_files_only=True)
            if folder and any(folder.glob("*token*")):
                return folder
    return fetch_model(name, revision)


def _snapshot(name: str, revision: str, *, local_files_only: bool) -> Path | None:
    import huggingface_hub
    from huggingface_hub.utils.tqdm import tqdm

    class ShownIfSlow(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"delay": 2})  # type: ignore[no-untyped-call]

    for weights in WEIGHT_FILES:
        folder = huggingface_hub.snapshot_download(
            name,
            revision=revision,
            allow_patterns=[*SUPPORT_FILES, weights],
            ignore_patterns=OTHER_FORMATS,
            local_files_only=local_files_only,
            tqdm_class=ShownIfSlow,
        )
        if any(Path(folder).glob(weights)):
            return Path(folder)
    return None


@contextmanager
def _explaining(name: str, revision: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise InputError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, "
            "then run `hf auth login`."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{name} has no revision '{revision}'. Correct model.revision.") from None
    except errors.RemoteEntryNotFoundError:
        raise InputError(
            f"The Hub has no config.json for '{name}'. Check model.name; LoRA adapters and GGUF "
            "files are not supported."
        ) from None
    except (errors.HfHubHTTPError, errors.HFValidationError, errors.LocalEntryNotFoundError):
        raise InputError(
            f"The model '{name}' is not a folder, and the Hugging Face Hub did not supply it. "
            "Check model.name and the connection; a private or gated model needs `hf auth login`."
        ) from None
