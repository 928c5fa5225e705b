"""Loading a model's tokeniser, with its own chat template or a named one."""

import json
import re
from copy import copy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from probegeom.activations.checkpoint import Checkpoint, load_config
from probegeom.activations.hub import TEKKEN, VOCABULARIES
from probegeom.activations.identity import lent_tokenizer, split_revision
from probegeom.activations.settings import NO_TEMPLATE, ModelSettings
from probegeom.errors import InputError, refusing

JINJA = re.compile(r"\{[{%]")
# Where a multimodal model's processor keeps the chat template.
PROCESSOR_TEMPLATE = "chat_template.json"
# Mistral's models have a chat format even where their files have no template.
NO_TEKKEN_TEMPLATE = "{{ raise_exception('tekken.json needs `pip install mistral-common`') }}"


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
