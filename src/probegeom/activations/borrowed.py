"""A model that the user has loaded. It runs as it is, and is left as it was."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from probegeom.activations.configs import check_plain_lora
from probegeom.activations.identity import ModelIdentity, identify_loaded
from probegeom.activations.settings import ModelSettings
from probegeom.errors import InputError

NOT_ON_CLUSTER = (
    "A loaded model cannot go to a cluster's job. Drop slurm=, or save the model and name its "
    "folder."
)


@dataclass(frozen=True, eq=False)
class Borrowed:
    """`tokenizer` is None if the user gave none. Wherever `expected` is asked for, it is the
    model that this one stands in for."""

    model: Any
    tokenizer: Any = None

    @property
    def name(self) -> str:
        return str(self.model.name_or_path or "the model")

    def identify(self, expected: ModelSettings, commit: str) -> ModelIdentity:
        return identify_loaded(self.model, expected, commit)

    def find_tokenizer(self, expected: ModelSettings) -> Any:
        """The user's, or else the one under the model's own name."""
        from probegeom.activations.tokenizer import load_tokenizer, with_template

        if self.tokenizer is not None:
            return with_template(self.tokenizer, expected.chat_template)
        if not self.model.name_or_path:
            raise InputError("The model has no name to find a tokeniser by. Give tokenizer= too.")
        pins = {expected.name: expected.revision, expected.base: expected.base_revision}
        settings = ModelSettings(
            name=self.name,
            revision=pins.get(self.name) or "main",
            trust_remote_code=expected.trust_remote_code,
        )
        try:
            return load_tokenizer(settings.model_copy(update=expected.how_shown))
        except InputError as error:
            raise InputError(
                f"No tokeniser was found by the model's name. Give tokenizer= too. {error}"
            ) from None


def borrow(model: Any, tokenizer: Any, settings: Mapping[str, object]) -> Borrowed | None:
    """None unless `model` is a loaded one. `settings` are the `model.` settings given with it."""
    if model is None or isinstance(model, str | PathLike):
        if tokenizer is not None:
            raise InputError("tokenizer= goes with a loaded model. Give one as model, or drop it.")
        return None
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    # A wrapper such as peft's hides the arguments of `forward`, and LoRA's layers lie within.
    modules = list(model.modules()) if hasattr(model, "modules") else []
    if (inner := next((one for one in modules if isinstance(one, PreTrainedModel)), None)) is None:
        raise InputError(
            "The model must be a Hub id, a folder or a loaded transformers model, not a "
            f"{type(model).__name__}."
        )
    if not isinstance(tokenizer, PreTrainedTokenizerBase | None):
        raise InputError(
            f"tokenizer= must be a loaded transformers tokeniser, not a "
            f"{type(tokenizer).__name__}. Of a processor, give its `tokenizer`."
        )
    borrowed = Borrowed(inner, tokenizer)
    if inner.config.is_encoder_decoder:
        raise InputError(
            f"{borrowed.name} is an encoder-decoder model. Choose a decoder or an encoder."
        )
    for one in modules[: modules.index(inner) + 1]:
        for adapter in getattr(one, "peft_config", {}).values():
            check_plain_lora(
                "The loaded model", vars(adapter) | {"peft_type": adapter.peft_type.value}
            )
    _check_unchanged_by(settings, inner)
    return borrowed


def _check_unchanged_by(settings: Mapping[str, object], model: Any) -> None:
    as_loaded: dict[str, tuple[object, ...]] = {
        "dtype": ("auto", str(model.dtype).removeprefix("torch.")),
        "device": ("auto", model.device.type, str(model.device)),
        "base": (),
    }
    for key, allowed in as_loaded.items():
        if (value := settings.get(key)) and value not in allowed:
            raise InputError(
                f"A loaded model runs as it is, so {key}={value} cannot apply. Drop that, or give "
                "the model by name."
            )
