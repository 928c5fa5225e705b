"""What a model's name stands for, found without loading the model or torch."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from probegeom.activations.configs import (
    UNPACKED,
    find_base,
    idle_layers,
    is_folder,
    named_base,
    quantisation,
    short_context,
    supported_config,
)
from probegeom.activations.hub import (
    ADAPTER_CONFIG,
    SUPPORT_FILES,
    TEKKEN,
    VOCABULARIES,
    WEIGHT_FILES,
    fetch_config,
)
from probegeom.activations.model_record import UNKNOWN, adapter_commit, folder_commit, weights_of
from probegeom.activations.settings import ModelSettings
from probegeom.errors import InputError
from probegeom.hashing import digest, file_digest

LAYER_COUNT_KEYS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
WIDTH_KEYS = ("hidden_size", "n_embd", "d_model", "dim")
EXPERT_COUNT_KEYS = ("num_local_experts", "num_experts", "n_routed_experts")


@dataclass(frozen=True)
class ModelIdentity:
    """`commit` is the Hub's, or a digest of a folder's files, and `name` holds no path.
    `n_parameters` is an estimate, for requesting resources; a `width` of 0 is unknown. An adapter
    names its `base`, and has sizes only once it is joined to that. `idle_layers` and
    `short_context` are as their functions say."""

    name: str
    commit: str
    n_layers: int = 0
    width: int = 0
    n_parameters: int = 0
    quantisation: str | None = None
    idle_layers: Sequence[int] = ()
    short_context: int | None = None
    base: str | None = None
    base_revision: str | None = None

    @property
    def packed_bits(self) -> int | None:
        """Of a block's weight once it is loaded, if it stays quantised."""
        stated = re.search(r"(\d+)-bit", self.quantisation or "")
        is_unpacked = (self.quantisation or "").startswith(UNPACKED)
        return int(stated[1]) if stated and not is_unpacked else None

    @property
    def tags(self) -> dict[str, str]:
        """For a report and MLflow."""
        quantised = {"quantisation": self.quantisation} if self.quantisation else {}
        return {"model_commit": self.commit} | quantised


def split_revision(named: str) -> tuple[str, str]:
    """Of a model that is named as NAME or NAME@REVISION."""
    name, at, revision = named.partition("@")
    return (name, revision) if at and not Path(named).expanduser().exists() else (named, "main")


def with_revision(model: ModelSettings) -> str:
    """What `split_revision` reads."""
    return model.name if model.revision == "main" else f"{model.name}@{model.revision}"


def tokenizer_of(settings: ModelSettings) -> str:
    """What `model.tokenizer` must be for another model to take this one's."""
    name, revision = settings.name, settings.revision
    if settings.base:
        name, revision = settings.base, settings.base_revision or "main"
    return lent_tokenizer(settings) or (name if Path(name).is_dir() else f"{name}@{revision}")


def lent_tokenizer(settings: ModelSettings) -> str | None:
    """`model.tokenizer`, if the model is a whole one in a folder that has none of its own."""
    folder, own = Path(settings.name).expanduser(), (*VOCABULARIES, ADAPTER_CONFIG)
    lacks_one = folder.is_dir() and not any(any(folder.glob(kind)) for kind in own)
    return settings.tokenizer if lacks_one else None


def identify_folder(name: str, digest_file: Callable[[Path], str]) -> ModelIdentity:
    folder = Path(name).expanduser().resolve()
    facts = _facts(name, folder)
    if not any(any(folder.glob(pattern)) for pattern in WEIGHT_FILES):
        raise InputError(f"{name} has no weights. Give a folder written by save_pretrained.")
    patterns: tuple[str, ...] = SUPPORT_FILES + WEIGHT_FILES
    if not (folder / "tokenizer.json").exists():
        patterns += (TEKKEN,)
    files = {path for pattern in patterns for path in folder.glob(pattern)}
    content = digest({path.name: digest_file(path) for path in files if path.is_file()})
    return ModelIdentity(folder.name, folder_commit(content), **facts)


def identify_on_hub(name: str, revision: str) -> ModelIdentity:
    # The Hub's cache names each snapshot folder after its commit.
    folder = fetch_config(name, revision)
    return ModelIdentity(name, folder.name, **_facts(name, folder))


def identify_loaded(model: Any, expected: ModelSettings, expected_commit: str) -> ModelIdentity:
    """By where it was loaded from. It does not record its revision, so the Hub's model of the
    expected name is taken to be at the expected commit. An adapter's commit cannot be known."""
    name, (*adapter, base) = model.name_or_path, weights_of(expected_commit)
    if name and Path(name).is_dir():
        own = _identify(name, "main")
        commit = _with_tokenizer(own, expected.model_copy(update={"name": name}))[0].commit
    elif not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):  # It was built here, or has moved.
        commit = UNKNOWN
    else:
        is_expected = name == (expected.base or expected.name)
        commit = base.commit if is_expected else identify_on_hub(name, "main").commit
    if getattr(model, "peft_config", None) and commit != UNKNOWN:
        is_like = adapter and commit == base.commit
        commit = UNKNOWN if is_like else adapter_commit("an adapter", commit)
    config = model.config.get_text_config()
    return ModelIdentity(name or "the model", commit, config.num_hidden_layers, config.hidden_size)


@cache
def _remembered_digest(path: Path, _changed_at: int) -> str:
    return file_digest(path)


def _identify(name: str, revision: str) -> ModelIdentity:
    """A process reads a folder's weights once, unless they change."""
    if not is_folder(name):
        return identify_on_hub(name, revision)
    return identify_folder(name, lambda path: _remembered_digest(path, path.stat().st_ctime_ns))


def exact_model(
    settings: ModelSettings, identify: Callable[[str, str], ModelIdentity] = _identify
) -> tuple[ModelIdentity, ModelSettings]:
    """The model's identity, and the settings that load exactly that model. `identify` lets the
    caller remember answers."""
    own = identify(settings.name, settings.revision)
    revision = settings.revision if is_folder(settings.name) else own.commit
    if not (found := find_base(settings, own.base, own.base_revision)):
        return _with_tokenizer(own, settings.model_copy(update={"revision": revision}), identify)
    name, wanted = found
    base = identify(name, wanted)
    if base.base is not None:
        raise InputError(f"The base model {name} is an adapter too. Merge it, and set model.base.")
    commit = adapter_commit(own.commit, base.commit)
    identity = replace(base, name=own.name, commit=commit, base=base.name)
    base_revision = wanted if is_folder(name) else base.commit
    pinned = {"revision": revision, "base": name, "base_revision": base_revision}
    return identity, settings.model_copy(update=pinned | {"tokenizer": None})


def _with_tokenizer(
    own: ModelIdentity,
    settings: ModelSettings,
    identify: Callable[[str, str], ModelIdentity] = _identify,
) -> tuple[ModelIdentity, ModelSettings]:
    """A folder's digest covers its tokeniser, and so it covers one that is lent to it too."""
    if lent := lent_tokenizer(settings):
        name, revision = split_revision(lent)
        commit = identify(name, revision).commit
        own = replace(own, commit=folder_commit(digest([own.commit, commit])))
        lent = str(Path(name).expanduser().absolute()) if is_folder(name) else f"{name}@{commit}"
    return own, settings.model_copy(update={"tokenizer": lent})


def _facts(name: str, folder: Path) -> dict[str, Any]:
    base, base_revision = named_base(name, folder)
    if base is not None:
        return {"base": base, "base_revision": base_revision}
    config = supported_config(name, folder)
    merged = config | (config.get("text_config") or {})

    def first(*keys: str) -> int | None:
        return next((merged[key] for key in keys if isinstance(merged.get(key), int)), None)

    n_layers = first(*LAYER_COUNT_KEYS) or _ask_for_layer_count(name, folder)
    width = first(*WIDTH_KEYS) or 0
    inner = first("moe_intermediate_size", "intermediate_size") or 4 * width
    heads = first("num_attention_heads") or 1
    # Queries and outputs have all heads, and keys and values may have fewer.
    attention = 2 * width**2 * (heads + (first("num_key_value_heads") or heads)) // heads
    block = attention + 3 * width * inner * (first(*EXPERT_COUNT_KEYS) or 1)
    return {
        "n_layers": n_layers,
        "width": width,
        "n_parameters": n_layers * block + width * (first("vocab_size") or 0),
        "quantisation": quantisation(config),
        "idle_layers": idle_layers(merged),
        "short_context": short_context(merged),
    }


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
