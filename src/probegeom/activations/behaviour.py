"""What steering does to a model: to its choice of two continuations, to its predictions on other
text, and to what it writes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from probegeom.activations.batching import sorted_batches
from probegeom.activations.devices import input_device
from probegeom.activations.loading import LoadedModel
from probegeom.activations.steering import SteeredBatch, steering
from probegeom.geometry.arrays import Floats

# A model may rule a token out with a logit of −∞, which a probability of 0 cannot multiply.
LEAST_LOG_PROBABILITY = -1e4
# A batch of prompts runs once for every vector, and so would its padding.
LEAST_FILL = 0.7


@dataclass(frozen=True)
class TokenPair:
    """A prompt's ids with each of two continuations."""

    positive: list[int]
    negative: list[int]

    @property
    def shared(self) -> list[int]:
        """The tokens before they part. These cancel in the log-odds, so it does not matter where
        the prompt ends among them."""
        return list(commonprefix([self.positive, self.negative]))  # noqa: RUF071

    @property
    def is_steerable(self) -> bool:
        """Whether they part, and do so after a position that is steered."""
        return self.positive != self.negative and len(self.shared) > 1


def log_odds(
    loaded: LoadedModel,
    layer: int,
    pairs: Sequence[TokenPair],
    vectors: Floats,
    *,
    batch_tokens: int,
    progress: Callable[[float], object] = lambda _: None,
) -> Floats:
    """log P(positive) − log P(negative) by vector and pair, or NaN for a pair that cannot be
    steered. `progress` counts pairs."""
    sides = [
        (number, sign, ids, len(pair.shared))
        for number, pair in enumerate(pairs)
        for sign, ids in ((1, pair.positive), (-1, pair.negative))
        if pair.is_steerable and len(ids) > len(pair.shared)
    ]
    found = np.tile([0.0 if pair.is_steerable else np.nan for pair in pairs], (len(vectors), 1))
    # Continuations of one token each leave the same input, which a batch holds once.
    inputs = [ids[:-1] for _, _, ids, _ in sides]
    for batch in sorted_batches(inputs, batch_tokens=batch_tokens, least_fill=LEAST_FILL):
        terms = [
            (number, sign, slots[position - 1], ids[position])
            for row, slots in batch.slots.items()
            for number, sign, ids, start in [sides[row]]
            for position in range(start, len(ids))
        ]
        numbers, signs, slots_read, tokens = np.transpose(terms)
        distinct, places = np.unique(slots_read, return_inverse=True)
        steered = SteeredBatch(loaded, layer, batch, distinct.tolist())
        for totals, vector in zip(found, vectors, strict=True):
            chosen = steered.logits(vector).log_softmax(-1)[places, tokens].cpu().numpy()
            np.add.at(totals, numbers, signs * chosen)
            progress(len(pairs) * len(batch.slots) / len(sides))
    return found


class Divergence:
    """KL(unsteered ‖ steered) of the next token, in nats, averaged over the steered positions of
    `passages`. Passages take turns to have the vector added and subtracted."""

    def __init__(
        self, loaded: LoadedModel, layer: int, passages: Sequence[list[int]], *, batch_tokens: int
    ) -> None:
        self._batches, self.n_tokens = [], 0
        for batch in sorted_batches(passages, batch_tokens=batch_tokens):
            n_lines, width = batch.inputs["input_ids"].shape
            signs = np.zeros((n_lines, 1))
            slots: list[int] = []
            for row, own in batch.slots.items():
                signs[own[0] // width] = (-1) ** row
                slots += own[1 : len(passages[row])]
            steered = SteeredBatch(loaded, layer, batch, slots)
            before = _log_probabilities(steered.unsteered)
            self._batches.append((steered, signs, before, before.exp()))
            self.n_tokens += len(slots)

    def __call__(self, vector: Floats) -> float:
        total = 0.0
        for steered, signs, before, chances in self._batches:
            after = _log_probabilities(steered.logits(signs * vector))
            total -= float(after.sub_(before).mul_(chances).sum())
        return total / self.n_tokens


def _log_probabilities(logits: torch.Tensor) -> torch.Tensor:
    return logits.log_softmax(-1).clamp_(min=LEAST_LOG_PROBABILITY)


def continue_greedily(
    loaded: LoadedModel, tokenizer: Any, layer: int, ids: list[int], vectors: Floats, n_tokens: int
) -> list[str]:
    """What the model writes after `ids` under each vector."""
    model = loaded.model
    # A checkpoint's own defaults would sample, or penalise repeats.
    ends = model.generation_config.eos_token_id
    model.generation_config = GenerationConfig(  # type: ignore[no-untyped-call]
        max_new_tokens=n_tokens, eos_token_id=ends, pad_token_id=tokenizer.eos_token_id
    )
    starts = torch.tensor([ids] * len(vectors), device=input_device(model))
    with steering(loaded, layer, vectors):
        written = model.generate(starts, attention_mask=torch.ones_like(starts))
    prompt, *texts = tokenizer.batch_decode([ids, *written.tolist()], skip_special_tokens=True)
    return [text[len(commonprefix([prompt, text])) :] for text in texts]  # noqa: RUF071
