"""A model's files, and what can be read from them without its weights."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from transformers import AutoConfig, AutoTokenizer
from transformers.utils import logging as transformers_logging

from probegeom.activations.hub import TEKKEN, VOCABULARIES, fetch_model
from probegeom.activations.identity import (
    find_base,
    is_folder,
    lent_tokenizer,
    named_base,
    split_revision,
    supported_config,
)
from probegeom.activations.settings import NO_TEMPLATE, ModelSettings
from probegeom.errors import InputError, refusing

JINJA = re.compile(r"\{[{%]")
CONTEXT_KEYS = ("max_position_embeddings", "max_seq_len")
# Where a multimodal model's processor keeps the chat template.
PROCESSOR_TEMPLATE = "chat_template.json"
# Mistral's models have a chat format even where their files have no template.
NO_TEKKEN_TEMPLATE = "{{ raise_exception('tekken.json needs `pip install mistral-common`') }}"


@dataclass(frozen=True)
class Checkpoint:
    """`folder` holds the model, or the base of the LoRA adapter in `adapter`."""

    settings: ModelSettings
    folder: Path
    adapter: Path | None = None

    @classmethod
    def locate(cls, settings: ModelSettings, *, weights: bool) -> Self:
        name, folder = settings.name, _folder(settings.name, settings.revision, weights)
        if not (found := find_base(settings, *named_base(name, folder))):
            supported_config(name, folder)
            return cls(settings, folder)
        base, revision = found
        supported_config(base, base_folder := _folder(base, revision, weights))
        return cls(settings, base_folder, folder)

    def load(self, loader: Any, folder: Path | None = None, **options: Any) -> Any:
        name, trusted = self.settings.name, self.settings.trust_remote_code
        try:
            with _quiet():
                return loader.from_pretrained(
                    folder or self.folder, trust_remote_code=trusted, **options
                )
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Each format, converter and back end has errors of its own.
            cause = " ".join(str(error).strip().split("\n\n")[0].split())[:400]
            if isinstance(error, ImportError):
                raise InputError(f"{name} needs a package that is missing. {cause}") from error
            if re.search("contains custom code.*trust_remote_code", str(error), re.DOTALL):
                raise InputError(
                    f"{name} needs to run its own code. If you trust it, set "
                    "model.trust_remote_code=true."
                ) from None
            raise InputError(f"Could not load {name}. {cause}") from error


def load_config(settings: ModelSettings) -> Any:
    return Checkpoint.locate(settings, weights=False).load(AutoConfig).get_text_config()


def load_tokenizer(settings: ModelSettings) -> Any:
    owner = settings
    if lent := lent_tokenizer(settings):
        owner = _named(lent, trust_remote_code=settings.trust_remote_code)
        if load_config(owner).vocab_size != load_config(settings).vocab_size:
            raise InputError(
                f"{settings.name} has no tokeniser, and another vocabulary than {owner.name}. Save "
                "its own beside the weights."
            )
    return with_template(_own_tokenizer(owner), settings.chat_template)


def with_template(tokenizer: Any, named: str | None) -> Any:
    """The given one stays as it is."""
    if named is not None:
        tokenizer, text = copy(tokenizer), template_text(named)
        tokenizer.chat_template = None if text == NO_TEMPLATE else text
    return tokenizer


def template_text(named: str) -> str:
    """What `model.chat_template` stands for, as a value of that setting which needs no file."""
    if named == NO_TEMPLATE or JINJA.search(named):
        return named
    if (file := Path(named).expanduser()).is_file():
        with refusing(f"{named} cannot be read as text. Save it in UTF-8."):
            text = file.read_text("utf-8-sig")
        if file.suffix == ".json" or not JINJA.search(text):
            raise InputError(f"{named} is no Jinja template. Name one, or the model that has it.")
        return text
    try:
        tokenizer = _own_tokenizer(_named(named))
    except InputError as error:
        raise InputError(
            f"model.chat_template is a model, a Jinja file or {NO_TEMPLATE}, and there is no such "
            f"file as {named}. {error}"
        ) from None
    return str(tokenizer.get_chat_template()) if tokenizer.chat_template else NO_TEMPLATE


def _named(model: str, *, trust_remote_code: bool = False) -> ModelSettings:
    name, revision = split_revision(model)
    return ModelSettings(name=name, revision=revision, trust_remote_code=trust_remote_code)


def _own_tokenizer(settings: ModelSettings) -> Any:
    """An adapter's own, if it has one."""
    checkpoint = Checkpoint.locate(settings, weights=False)
    folders = [one for one in (checkpoint.adapter, checkpoint.folder) if one]
    folder, kind = next(
        ((one, kind) for one in folders for kind in VOCABULARIES if any(one.glob(kind))),
        (checkpoint.folder, "tokenizer.json"),
    )
    if kind == TEKKEN:
        return _from_tekken(settings.name, folder / TEKKEN)
    if kind == "*.model" and not find_spec("sentencepiece"):
        raise InputError(
            f"{settings.name} has its tokeniser only as {next(folder.glob(kind)).name}. Reading "
            "that needs `pip install sentencepiece`."
        )
    # Mistral's own back end gives no offsets, and so could not find a reply.
    tokenizer = checkpoint.load(AutoTokenizer, folder, mistral_format=False)
    # Without its files, transformers builds an empty tokeniser instead of failing.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(
            f"{settings.name} has no tokeniser. Save one beside the weights, or name the "
            "model that has it with model.tokenizer."
        )
    if folder != folders[0] and (own := folders[0] / "chat_template.jinja").exists():
        tokenizer.chat_template = own.read_text("utf-8")
    if tokenizer.chat_template is None:
        tokenizer.chat_template = _processor_template(settings.name, folders)
    return tokenizer


def stated_context(config: Any, tokenizer: Any) -> int | None:
    """The most tokens that the model takes, if its config says."""
    positions: int | None = next(filter(None, (getattr(config, k, 0) for k in CONTEXT_KEYS)), None)
    # RoBERTa and its kin count two reserved positions. Of others, only the tokeniser tells.
    is_kin = config.model_type.endswith(("roberta", "roberta-xl", "camembert", "mpnet"))
    if positions and (is_kin or tokenizer.model_max_length == positions - 2):
        return positions - 2
    return positions


def _from_tekken(name: str, path: Path) -> Any:
    """Through AutoTokenizer, it would lack its BOS."""
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    try:
        tokenizer: Any = convert_tekken_tokenizer(str(path))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{name} has a damaged {TEKKEN} ({error}). Copy it again.") from None
    tokenizer.add_bos_token = True
    tokenizer.chat_template = tokenizer.chat_template or NO_TEKKEN_TEMPLATE
    return tokenizer


def _processor_template(name: str, folders: list[Path]) -> str | None:
    for path in (folder / PROCESSOR_TEMPLATE for folder in folders):
        if path.exists():
            with refusing(f"{name} has a damaged {path.name}. Copy it again."):
                return str(json.loads(path.read_bytes())["chat_template"])
    return None


def _folder(name: str, revision: str, weights: bool) -> Path:
    return Path(name).expanduser() if is_folder(name) else _fetch(name, revision, weights=weights)


_fetch = cache(fetch_model)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the table of unused weights, since leaving out the head is intended, and the bar."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity(logging.ERROR)
    hidden = {} if logging.getLogger(__name__).isEnabledFor(logging.DEBUG) else {"disable": True}
    hook = transformers_logging.set_tqdm_hook(lambda bar, args, own: bar(*args, **own | hidden))
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        transformers_logging.set_tqdm_hook(hook)
