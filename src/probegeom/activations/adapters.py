"""Putting a LoRA adapter onto its base model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers
from accelerate.hooks import remove_hook_from_module
from accelerate.utils import has_offloaded_params

from probegeom.activations.configs import adapter_config
from probegeom.activations.head import causal_loader
from probegeom.errors import InputError

READING_THE_BASE = ("use_dora", "target_parameters", "trainable_token_indices")
CLASSIFIERS = {
    "SEQ_CLS": transformers.AutoModelForSequenceClassification,
    "TOKEN_CLS": transformers.AutoModelForTokenClassification,
}


@dataclass(frozen=True)
class Adapter:
    name: str
    folder: Path

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        from peft import load_peft_weights

        try:
            weights = load_peft_weights(str(self.folder), device="cpu")
        except Exception as error:  # Each format has errors of its own.
            raise InputError(f"The weights of {self.name} cannot be read ({error}).") from error
        return {name: tuple(tensor.shape) for name, tensor in weights.items()}

    def loader(self, config: Any, *, head: bool) -> tuple[Any, dict[str, Any]]:
        """The class that it was trained on, after which its weights are named, with options."""
        stated = adapter_config(self.name, self.folder) or {}
        task, mapping = stated.get("task_type"), stated.get("auto_mapping") or {}
        if any(".language_model." in name for name in self._shapes) and task == "CAUSAL_LM":
            return transformers.AutoModelForImageTextToText, {}
        if head or task == "CAUSAL_LM":
            return causal_loader(config), {}
        if task in CLASSIFIERS:
            n_labels = self._count_rows(("score", "classifier", "out_proj"))
            return CLASSIFIERS[task], {"num_labels": n_labels or config.num_labels}
        usual = transformers.AutoModel if task else causal_loader(config)
        return getattr(transformers, mapping.get("base_model_class", ""), usual), {}

    def attach(self, model: Any) -> None:
        """In place, and not merged: in half precision a small update would be rounded away."""
        from peft import MODEL_TYPE_TO_PEFT_MODEL_MAPPING, PeftConfig, PeftModel

        config = PeftConfig.from_pretrained(str(self.folder), inference_mode=True)
        spilled = [one for one in model.modules() if has_offloaded_params(one)]
        # These read a base layer's weights while that layer has not fetched them.
        unusual = [key for key in READING_THE_BASE if getattr(config, key, None)]
        unusual += ["bias"] if getattr(config, "bias", "none") != "none" else []
        if spilled and unusual:
            raise InputError(
                f"The adapter {self.name} has {unusual[0]}, and so its base must fit on the GPUs. "
                "Use more of them, or merge it with peft's merge_and_unload()."
            )
        names = {module: name for name, module in model.named_modules()}
        embeddings = model.get_input_embeddings()
        # An adapter that was trained with added tokens brings its embeddings.
        if (size := self._count_rows((names[embeddings],))) and size != embeddings.num_embeddings:
            model.resize_token_embeddings(size, mean_resizing=False)
        # peft would place the model anew, and thereby lose the weights that spilled.
        vars(model).pop("hf_device_map", None)
        # peft's own strict check also refuses the second copy that peft saves of embeddings.
        options: dict[str, Any] = {"strict_adapter_check": "ignore", "torch_device": "cpu"}
        try:
            adapted = MODEL_TYPE_TO_PEFT_MODEL_MAPPING.get(config.task_type or "", PeftModel)(
                model, config
            )
            for module in model.modules() if spilled else ():
                if module not in names or self._count_rows((names[module],)):
                    _make_room(module, spilled[0]._hf_hook.execution_device)
            report = adapted.load_adapter(str(self.folder), "default", **options)
        except Exception as error:  # The names, the shapes or the config may be at fault.
            raise self._misfit(" ".join(str(error).split())[:300]) from error
        unplaced = [key for key in report.unexpected_keys if ".modules_to_save." not in key]
        if faults := [*report.missing_keys, *unplaced]:
            raise self._misfit(f"{len(faults)} weights have no counterpart, such as {faults[0]}")

    def _misfit(self, cause: str) -> InputError:
        return InputError(
            f"The adapter {self.name} does not fit its base model ({cause}). Check model.base."
        )

    def _count_rows(self, modules: tuple[str, ...]) -> int | None:
        """Of the whole matrix that the adapter holds for one of these modules, if it does."""
        endings = tuple(f".{one}{inner}.weight" for one in modules for inner in ("", ".base_layer"))
        return next(
            (shape[0] for key, shape in self._shapes.items() if key.endswith(endings)), None
        )


def _make_room(module: Any, device: Any) -> None:
    """For weights that the adapter brings. Beside a spilled layer they would be on `meta`, where
    loading them does nothing."""
    if any(one.is_meta for one in module.parameters(recurse=False)):
        remove_hook_from_module(module)
        module.to_empty(device=device, recurse=False)
