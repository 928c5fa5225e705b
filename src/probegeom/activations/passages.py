"""Final hidden states over running text: the user's, or text that the model writes itself."""

import math
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from probegeom.activations.devices import input_device
from probegeom.activations.head import as_states, head_states
from probegeom.activations.readouts import Activations

PASSAGE_TOKENS = 48
SAMPLED_TOGETHER = 128
# Far more than any tokeniser puts in a token, on average; it spares tokenising a whole corpus.
CHARACTERS_PER_TOKEN = 20


def leading_tokens(tokenizer: Any) -> list[int]:
    """The special tokens that the tokeniser puts before any text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    return list(encoded["input_ids"][: encoded["special_tokens_mask"].index(0)])


def plain_tokens(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """As the start of a text, with no special token after it."""
    leading = leading_tokens(tokenizer)
    return [leading + ids for ids in tokenizer(list(texts), add_special_tokens=False).input_ids]


def cut_passages(tokenizer: Any, text: str, n_states: int) -> list[list[int]]:
    """Passages from the start of `text`, enough for `n_states` if it is that long."""
    start = text[: n_states * CHARACTERS_PER_TOKEN]
    ids = tokenizer(start, add_special_tokens=False, verbose=False)["input_ids"]
    leading = leading_tokens(tokenizer)
    step = PASSAGE_TOKENS + 1 - len(leading)
    passages = [leading + ids[first : first + step] for first in range(0, len(ids), step)]
    return passages[: math.ceil(n_states / PASSAGE_TOKENS)]


def read_passages(
    model: Any, passages: list[list[int]], *, batch_tokens: int, progress: Callable[[int], object]
) -> Activations:
    """The states in the order of the text, but for position 0, which is the attention sink."""
    found = {}
    for row, states in head_states(model, passages, batch_tokens=batch_tokens):
        found[row] = states[1:]
        progress(len(states) - 1)
    return np.concatenate([found[row] for row in range(len(passages))])


def sample_passages(
    model: Any,
    tokenizer: Any,
    openings: Sequence[str],
    n_states: int,
    *,
    seed: int,
    progress: Callable[[int], object],
) -> tuple[list[list[int]], Activations]:
    """Passages drawn from the model's own distribution, and their states from the second token.

    Each starts with the first token of one of `openings`, since a chat model that starts from
    nothing recites its system prompt.
    """
    leading = leading_tokens(tokenizer)
    firsts = tokenizer(list(openings), add_special_tokens=False)["input_ids"]
    n_passages = math.ceil(n_states / PASSAGE_TOKENS)
    starts = torch.tensor([leading + ids[:1] for ids in islice(cycle(firsts), n_passages)])
    head = model.get_output_embeddings()
    real = set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids)
    # A checkpoint's own defaults would narrow the distribution, or end passages early.
    model.generation_config = GenerationConfig(  # type: ignore[no-untyped-call]
        do_sample=True,
        top_k=0,
        max_new_tokens=PASSAGE_TOKENS + 1,
        suppress_tokens=sorted(set(range(head.out_features)) - real),
    )
    steps: list[Activations] = []

    def read(_head: Any, args: tuple[torch.Tensor, ...]) -> None:
        steps.append(as_states(args[0][:, -1]))

    passages, states = [], []
    torch.manual_seed(seed)
    with head.register_forward_pre_hook(read):
        for batch in torch.split(starts.to(input_device(model)), SAMPLED_TOGETHER):
            steps.clear()
            written = model.generate(batch, attention_mask=torch.ones_like(batch))
            passages += written[:, :-1].tolist()
            states.append(np.stack(steps[1:], axis=1).reshape(-1, head.in_features))
            progress(len(states[-1]))
    return passages, np.concatenate(states)
