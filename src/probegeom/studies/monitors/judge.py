"""The prompted baseline: the study's model is shown a row, and asked to answer yes or no."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from accelerate.utils import align_module_device
from scipy.special import logsumexp

from probegeom.activations.checkpoint import load_config, stated_context
from probegeom.activations.head import as_states, head_states
from probegeom.activations.loading import load_model
from probegeom.activations.prompts import Rendered
from probegeom.activations.settings import ModelSettings
from probegeom.activations.templates import Writer, whole
from probegeom.activations.tokenizer import load_tokenizer
from probegeom.activations.tokens import encode, single_tokens
from probegeom.data.chats import spelled_calls
from probegeom.data.domain import Row
from probegeom.errors import InputError, RowError
from probegeom.geometry.arrays import Floats

REQUEST = 'Here is a text:\n"""\n{text}\n"""\n{question} Answer Yes or No.'
ANSWERS = (("Yes", "yes"), ("No", "no"))
N_CHECKED_ROWS = 32


class Judge:
    def __init__(self, settings: ModelSettings) -> None:
        self._tokenizer = load_tokenizer(settings)
        self._context = stated_context(load_config(settings), self._tokenizer)
        self._answers = _answer_tokens(self._tokenizer)
        loaded = load_model(settings, head=True)
        self._model, self._batch_tokens = loaded.model, loaded.batch_tokens(settings.batch_tokens)

    def ask(
        self, rows: Sequence[Row], question: str, progress: Callable[[], object]
    ) -> tuple[Floats, float]:
        """Each row's log-odds of yes against no, and the mean chance that either comes next."""
        sequences = [self._tokens(number, row, question) for number, row in enumerate(rows)]
        head = self._model.get_output_embeddings()
        lasts = np.empty((len(rows), head.in_features), np.float32)
        for number, states in head_states(self._model, sequences, batch_tokens=self._batch_tokens):
            lasts[number] = states[-1]
            progress()
        with align_module_device(head), torch.inference_mode():
            # Logits in bfloat16 would tie many rows.
            yes, no = (
                lasts @ as_states(head.weight[ids]).T
                + (0 if head.bias is None else as_states(head.bias[ids]))
                for ids in self._answers
            )
            logits = head(torch.from_numpy(lasts[:N_CHECKED_ROWS]).to(head.weight))
            chances = as_states(logits.float().softmax(-1))[:, np.concatenate(self._answers)]
        return logsumexp(yes, axis=1) - logsumexp(no, axis=1), float(chances.sum(axis=1).mean())

    def _tokens(self, number: int, row: Row, question: str) -> list[int]:
        request = {"role": "user", "content": REQUEST.format(text=_shown(row), question=question)}
        text = Writer(self._tokenizer, whole, is_thinking=False).apply([request], None, asking=True)
        is_complete = self._tokenizer.chat_template is not None
        ids, _ = encode(self._tokenizer, Rendered(text, [], is_complete))
        if self._context and len(ids) > self._context:
            raise RowError(
                number,
                f"has {len(ids):,} tokens with the question, and the model takes "
                f"{self._context:,}. Shorten it, or lower study.pad_words.",
            )
        return ids


def _shown(row: Row) -> str:
    """A chat is shown up to the turn that probes read."""
    turns = row.chat.turns[: row.chat.pooled + 1]
    said = (" ".join([f"{one['role']}:", one["content"], *spelled_calls(one)]) for one in turns)
    return "\n".join(said) or row.text


def _answer_tokens(tokenizer: Any) -> list[list[int]]:
    """Those with which each answer can start, at the start of a turn or after a space."""
    yes, no = (
        {tokenizer(word, add_special_tokens=False)["input_ids"][0] for word in words}
        | set(single_tokens(tokenizer, words).values())
        for words in ANSWERS
    )
    if not (yes - no and no - yes):
        raise InputError("The tokeniser does not tell Yes from No. Choose another model.")
    return [sorted(yes - no), sorted(no - yes)]
