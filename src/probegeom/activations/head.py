"""A causal language model with its output matrix, and the states that the matrix reads."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from accelerate.hooks import remove_hook_from_module
from accelerate.utils import align_module_device
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)

from probegeom.activations.batching import EndOfPass, sorted_batches
from probegeom.activations.devices import input_device
from probegeom.activations.readouts import Activations
from probegeom.errors import InputError
from probegeom.geometry.arrays import Floats

CAP_KEYS = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")
# A variance under this share of the largest is float32's rounding.
CONSTANT_VARIANCE = 1e-12


class NotFiniteError(InputError):
    """The model gave NaN or an infinity."""


class NoHeadError(InputError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return (
            f"{self.name} has no output matrix that predicts the next token: {self.reason}. "
            "Choose a causal language model that was saved with its head."
        )


def causal_loader(config: Any) -> Any:
    """Some multimodal models, such as Mistral 3, are causal under another name."""
    is_multimodal = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if is_multimodal and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def why_not_causal(config: Any) -> str | None:
    is_known = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_known and type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return f"{config.model_type} is not a causal language model"
    # With tied embeddings a classifier would load, under a head that its training ignored.
    is_classifier = any(name.endswith("Classification") for name in config.architectures or [])
    return "it is a classifier" if is_classifier else None


def why_no_head(model: Any, missing: list[str]) -> str | None:
    if missing:
        return f"its checkpoint lacks {missing[0]}, which would be random"
    if not isinstance(model.get_output_embeddings(), torch.nn.Linear):
        return "its head is not a plain linear layer"
    return "its states depend on later tokens" if _looks_ahead(model) else None


def _looks_ahead(model: Any) -> bool:
    rows = [[2, 3, *[later] * 6] for later in (4, 5)]
    first, second = (states[1] for _, states in head_states(model, rows, batch_tokens=1))
    # A mixture of experts groups tokens, so later ones can change an earlier one's rounding.
    rounding = min(100 * torch.finfo(model.dtype).eps, 0.02)
    return bool(np.linalg.norm(first - second) > rounding * np.linalg.norm(first))


def head_states(
    model: Any, sequences: Sequence[list[int]], *, batch_tokens: int
) -> Iterator[tuple[int, Activations]]:
    """Each sequence's number, and what the output matrix reads at each position: λ, which comes
    after the final norm. Longer sequences come first."""
    seen: list[torch.Tensor] = []

    def read(_head: Any, args: tuple[torch.Tensor, ...]) -> None:
        seen.append(args[0].flatten(0, 1))
        raise EndOfPass  # The logits are large, and not needed.

    for batch in sorted_batches(sequences, batch_tokens=batch_tokens):
        with model.get_output_embeddings().register_forward_pre_hook(read):
            batch.run(model)
        states = as_states(seen.pop())
        for row, slots in batch.slots.items():
            yield row, states[slots[: len(sequences[row])]]


def as_states(tensor: torch.Tensor) -> Activations:
    states: Activations = tensor.detach().float().cpu().numpy()
    if not np.isfinite(states).all():
        raise NotFiniteError(
            "The model gave NaN or infinite values. Try model.dtype=float32; if they remain, the "
            "checkpoint is damaged."
        )
    return states


def output_weights(model: Any, tokenizer: Any) -> tuple[Activations, Activations]:
    """The output matrix and its bias, without the rows that only pad the vocabulary.

    They may share memory with the model's input embeddings, so they are read-only.
    """
    head, size = model.get_output_embeddings(), max(tokenizer.get_vocab().values()) + 1
    with align_module_device(head):
        matrix = as_states(head.weight[:size])
        bias = np.zeros_like(matrix[:, 0]) if head.bias is None else as_states(head.bias[:size])
    matrix.flags.writeable = bias.flags.writeable = False
    return matrix, bias


def logit_scale_and_cap(model: Any) -> tuple[float, float | None]:
    """How the model turns its head's output z into logits: cap · tanh(scale · z / cap).

    Configs name the scale in many ways, so it is measured. Any other rule is refused.
    """
    config = model.config.get_text_config()
    cap = next(filter(None, (getattr(config, key, None) for key in CAP_KEYS)), None)
    outputs: list[torch.Tensor] = []
    with model.get_output_embeddings().register_forward_hook(
        lambda _head, _args, output: outputs.append(output.clone())
    ):
        logits = as_states(_run_briefly(model).logits).astype(np.float64)
    raw = as_states(outputs[-1])[..., : logits.shape[-1]].astype(np.float64)
    usable = (raw != 0) & (np.abs(logits) < (0.9 * cap if cap else np.inf))
    uncapped = cap * np.arctanh(logits[usable] / cap) if cap else logits[usable]
    scale = float(np.median(uncapped / raw[usable]))
    expected = cap * np.tanh(scale * raw / cap) if cap else scale * raw
    if not np.allclose(expected, logits, rtol=0.02, atol=1e-3):
        raise InputError(
            f"The logits of {type(model).__name__} are not its output matrix's products, scaled "
            "or capped. Choose another model."
        )
    return scale, cap


def constant_directions(model: Any) -> Floats:
    """The directions (d, k) along which λ cannot vary: one after LayerNorm, none after RMSNorm."""
    last: dict[str, Any] = {}

    def remember(norm: Any, _args: Any, output: Any) -> None:
        last.update(norm=norm, out=output)

    head = model.get_output_embeddings()
    with ExitStack() as hooks:
        hooks.enter_context(head.register_forward_pre_hook(lambda _, a: last.update(read=a[0])))
        for module in model.modules():
            if "norm" in type(module).__name__.lower():
                hooks.enter_context(module.register_forward_hook(remember))
        _run_briefly(model)
    width = head.in_features
    if "norm" not in last or last["out"].shape != last["read"].shape:
        return np.empty((width, 0))
    # Norms come in many classes, so the final one is tried on noise instead of being recognised.
    noise = torch.randn(2 * width, width, generator=torch.Generator().manual_seed(0))
    with align_module_device(last["norm"]):
        norm = remove_hook_from_module(copy.deepcopy(last["norm"]))
    with torch.inference_mode():
        normed = norm.float()(noise.to(last["out"].device))
    variances, directions = np.linalg.eigh(np.cov(as_states(normed), rowvar=False))
    return np.asarray(directions[:, variances < CONSTANT_VARIANCE * variances[-1]], np.float64)


@torch.inference_mode()
def _run_briefly(model: Any) -> Any:
    return model(input_ids=torch.arange(2, 6, device=input_device(model))[None], use_cache=False)
