"""A model's files, and what can be read from them without its weights."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from transformers import AutoConfig
from transformers.utils import logging as transformers_logging

from probegeom.activations.configs import find_base, is_folder, named_base, supported_config
from probegeom.activations.hub import fetch_model
from probegeom.errors import InputError

if TYPE_CHECKING:  # Running a model needs no pydantic.
    from probegeom.activations.settings import ModelSettings

CONTEXT_KEYS = ("max_position_embeddings", "max_seq_len")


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


def stated_context(config: Any, tokenizer: Any) -> int | None:
    """The most tokens that the model takes, if its config says."""
    positions: int | None = next(filter(None, (getattr(config, k, 0) for k in CONTEXT_KEYS)), None)
    # RoBERTa and its kin count two reserved positions. Of others, only the tokeniser tells.
    is_kin = config.model_type.endswith(("roberta", "roberta-xl", "camembert", "mpnet"))
    if positions and (is_kin or tokenizer.model_max_length == positions - 2):
        return positions - 2
    return positions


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
