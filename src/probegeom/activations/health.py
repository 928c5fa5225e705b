"""Signs that a model computes garbage, which comparing it with itself cannot show."""

import math
from typing import Any

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache

from probegeom.activations.checkpoint import stated_context
from probegeom.activations.devices import input_device
from probegeom.activations.head import NoHeadError, NotFiniteError
from probegeom.activations.loading import load_model
from probegeom.activations.passages import plain_tokens
from probegeom.activations.readouts import Activations
from probegeom.activations.settings import ModelSettings
from probegeom.errors import InputError

SENTENCE = (
    "The children walked to school in the morning, and in the afternoon they came back home to "
    "have dinner with their parents."
)
# Trained models have a few features of this size, but never most of them.
ABSURD_MEDIAN = 1e5
# Random logits of variance v cost about v / 2 nats more than a uniform guess.
NATS_AROUND_CHANCE = 3
ADVICE = "Try model.dtype=float32; if that does not help, use the original weights."


def check_states(states: Activations, layer: int) -> None:
    typical = float(np.median(np.abs(states)))
    if typical > ABSURD_MEDIAN or not states.any():
        raise InputError(
            f"The states at layer {layer} are absurd: a typical feature is {typical:.2g}. The "
            f"weights are damaged, or quantised in a way that config.json does not state. {ADVICE}"
        )


def judge_loss(settings: ModelSettings, tokenizer: Any) -> str:
    """A verdict on the next-token loss, or an error if it is worse than random weights explain.
    This loads the whole model, so the caller should hold no other copy."""
    clear_device_cache(garbage_collection=True)
    try:
        model = load_model(settings, head=True).model
    except NotFiniteError:
        raise
    except InputError as error:  # Extraction needs neither a head nor room for every block.
        cause = error.reason if isinstance(error, NoHeadError) else str(error).removesuffix(".")
        return f"The loss on a plain sentence is not measured: {cause}."
    (ids,) = plain_tokens(tokenizer, [SENTENCE])
    ids = ids[: stated_context(model.config.get_text_config(), tokenizer)]
    tokens = torch.tensor(ids, device=input_device(model))
    with torch.inference_mode():
        logits = model(input_ids=tokens[None], use_cache=False).logits[0, :-1].float()
        loss = float(torch.nn.functional.cross_entropy(logits, tokens[1:].to(logits.device)))
    chance = math.log(logits.shape[-1])
    found = f"The loss on a plain sentence is {loss:.3g} nats a token, and chance is {chance:.3g}"
    if not loss <= chance + NATS_AROUND_CHANCE:
        raise InputError(
            f"{found}. The weights are damaged, or do not fit the config or the tokeniser. {ADVICE}"
        )
    if loss > chance - NATS_AROUND_CHANCE:
        return f"{found}. That is as for random weights, or a model that knows no English."
    return f"{found}: OK."
