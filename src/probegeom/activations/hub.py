"""Fetching from the Hugging Face Hub. A commit whose files are cached needs no network."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from probegeom.errors import InputError

ADAPTER_CONFIG = "adapter_config.json"
# In order of preference.
WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
# Configuration, tokeniser, chat template and remote code; not a README or a training log.
SUPPORT_FILES = (
    *("config.json", "*.index.json", "*token*.json", "vocab.*", "merges.txt", "*.model"),
    *("*.tiktoken", "chat_template.*", ADAPTER_CONFIG, "*.py"),
)
# Mistral's own tokeniser file, which counts only where there is no other.
TEKKEN = "tekken.json"
# The files that may hold a vocabulary, in order of preference.
VOCABULARIES = ("tokenizer.json", "vocab.*", TEKKEN, "*.model")
# How a model generates changes no state, so that file is no part of a folder's digest.
FETCHED_FILES = (*SUPPORT_FILES, TEKKEN, "generation_config.json")
OTHER_FORMATS = ["*/*", "consolidated*"]


def fetch_config(name: str, revision: str) -> Path:
    """The folder in the Hub's cache that holds the model's config.json, or an adapter's config."""
    from huggingface_hub import errors, hf_hub_download

    with _explaining(name, revision):
        if is_commit(revision) and (folder := cached_folder(name, revision)):
            return folder
        with suppress(errors.EntryNotFoundError):
            return Path(hf_hub_download(name, ADAPTER_CONFIG, revision=revision)).parent
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent


def cached_folder(name: str, commit: str) -> Path | None:
    """As `fetch_config`, if that needs no request."""
    from huggingface_hub import try_to_load_from_cache

    for file in (ADAPTER_CONFIG, "config.json"):
        if isinstance(cached := try_to_load_from_cache(name, file, revision=commit), str):
            return Path(cached).parent
    return None


def fetch_model(name: str, revision: str, *, weights: bool = True) -> Path:
    """The folder in the Hub's cache that holds all that is needed to run the model, or without
    `weights` to tokenise for it. A commit that is there already needs no request."""
    from huggingface_hub import errors

    if is_commit(revision) and (folder := _cached(name, revision, weights=weights)):
        return folder
    with _explaining(name, revision):
        try:
            for kind in WEIGHT_FILES if weights else ["config.json"]:
                folder = _snapshot(name, revision, [*FETCHED_FILES, kind], is_local=False)
                if not weights or any(folder.glob(kind)):
                    return folder
        except errors.LocalEntryNotFoundError:
            if folder := _cached(name, revision, weights=weights):
                return folder
            raise
    raise InputError(f"{name} has no safetensors or PyTorch weights. Choose another model.")


def is_commit(revision: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40}", revision))


def _cached(name: str, revision: str, *, weights: bool) -> Path | None:
    """Another program may have filled the cache, with only the files that it read."""
    with suppress(OSError, ValueError, KeyError):
        folder = _snapshot(name, revision, ["config.json", ADAPTER_CONFIG], is_local=True)
        _snapshot(name, revision, _files_read(folder), is_local=True)
        has_tokenizer = any(folder.glob("*token*")) or (folder / TEKKEN).exists()
        # An adapter may have no tokeniser; its weights, which are fetched last, then vouch for it.
        if (folder / ADAPTER_CONFIG).exists() and not has_tokenizer:
            return folder if _has_weights(folder) else None
        if has_tokenizer and (not weights or _has_weights(folder)):
            return folder
    return None


def _files_read(folder: Path) -> list[str]:
    """Those of SUPPORT_FILES that this model's loading reads, if its repository has them."""
    configs = "".join(path.read_text("utf-8") for path in folder.glob("*config.json"))
    files = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
    if '"added_tokens_decoder"' not in configs:
        files += ["special_tokens_map.json", "added_tokens.json"]
    if '"chat_template"' not in configs and not (folder / "chat_template.jinja").exists():
        files += ["chat_template.json"]
    if not (folder / "tokenizer.json").exists():
        files += ["vocab.*", "merges.txt", "*.model", "*.tiktoken", TEKKEN]
    if '"auto_map"' in configs:
        files += ["*.py"]
    return files


def _has_weights(folder: Path) -> bool:
    for index in folder.glob("*model.*.index.json"):
        shards = set(json.loads(index.read_bytes())["weight_map"].values())
        if all((folder / shard).exists() for shard in shards):
            return True
    return any(any(folder.glob(f"*model.{suffix}")) for suffix in ("safetensors", "bin"))


def _snapshot(name: str, revision: str, patterns: list[str], *, is_local: bool) -> Path:
    import huggingface_hub
    from huggingface_hub.utils.tqdm import tqdm

    class ShownIfSlow(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"delay": 2})  # type: ignore[no-untyped-call]

    folder = huggingface_hub.snapshot_download(
        name,
        revision=revision,
        allow_patterns=patterns,
        ignore_patterns=OTHER_FORMATS,
        local_files_only=is_local,
        tqdm_class=ShownIfSlow,
    )
    return Path(folder)


@contextmanager
def _explaining(name: str, revision: str) -> Iterator[None]:
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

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
            f"The Hub has no config.json or {ADAPTER_CONFIG} for '{name}'. Check model.name; GGUF "
            "files are not supported."
        ) from None
    except (
        errors.HfHubHTTPError,
        errors.HFValidationError,
        errors.LocalEntryNotFoundError,
    ) as error:
        raise InputError(_why_not_supplied(name, error)) from None
    except (httpx.TransportError, OSError) as error:
        # The library reports a file of the wrong size as an OSError without a number.
        if getattr(error, "errno", None) is None:
            raise InputError(
                f"The download of {name} was cut short ({str(error).partition('.')[0]}). Run the "
                "command again, which keeps the files that are whole."
            ) from None
        raise InputError(
            f"Cannot keep {name} in Hugging Face's cache: {error}. Set HF_HOME to a folder that "
            "you can write to, with room for the model."
        ) from None


def _why_not_supplied(name: str, error: Exception) -> str:
    """The library wraps whatever kept it from the Hub in an error about its cache."""
    response = getattr(error, "response", getattr(error.__cause__, "response", None))
    status = getattr(response, "status_code", None)
    if isinstance(status, int) and (status == 429 or status >= 500):
        return (
            f"The Hugging Face Hub is limiting your requests or failing (HTTP {status}), and "
            f"{name} is not whole in its cache. Wait a few minutes, and run the command again."
        )
    if response is None and isinstance(error, FileNotFoundError):
        return (
            f"The Hugging Face Hub cannot be reached, or HF_HUB_OFFLINE is set, and '{name}' is "
            "neither a folder nor whole in the cache. Run this once with a connection."
        )
    return (
        f"The model '{name}' is not a folder, and the Hugging Face Hub did not supply it. "
        "Check model.name; a private or gated model needs `hf auth login`."
    )
