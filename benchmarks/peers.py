"""Other ways to the last token's state after one block. Each is built once and then timed."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

# Texts, already in their chat template, and a batch size, to an array (n_rows, n_features).
Peer = Callable[[list[str], int], np.ndarray]
USUAL = "usual loop"
USUAL_BATCH = 16


class Reached(Exception):
    pass


def build_peers(name: str, layer: int, dtype: torch.dtype, device: str) -> dict[str, Peer]:
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    loading = {"dtype": dtype, "device_map": device}

    def encode(texts: list[str]) -> Any:
        return tokenizer(texts, padding=True, return_tensors="pt").to(device)

    def looped(read: Callable[[list[str]], torch.Tensor], *, by_length: bool) -> Peer:
        @torch.no_grad()
        def run(texts: list[str], size: int) -> np.ndarray:
            order = np.arange(len(texts))
            if by_length:
                order = np.argsort([len(ids) for ids in tokenizer(texts).input_ids])
            found = [read([texts[row] for row in rows]) for rows in _chunks(order, size)]
            return torch.cat(found).float().cpu().numpy()[np.argsort(order)]

        return run

    whole = AutoModelForCausalLM.from_pretrained(name, **loading)
    base = AutoModel.from_pretrained(name, **loading)

    def usual(texts: list[str]) -> torch.Tensor:
        batch = encode(texts)
        output = whole.base_model(**batch, output_hidden_states=True, use_cache=False)
        return _last(output.hidden_states[layer], batch.attention_mask)

    def early_exit(texts: list[str]) -> torch.Tensor:
        batch, seen = encode(texts), []

        def keep(_block: Any, _args: Any, output: torch.Tensor) -> None:
            seen.append(output)
            raise Reached

        with base.layers[layer - 1].register_forward_hook(keep), suppress(Reached):
            base(**batch, use_cache=False)
        return _last(seen[0], batch.attention_mask)

    peers = {
        USUAL: looped(usual, by_length=False),
        "sorted, early exit": looped(early_exit, by_length=True),
    }
    if find_spec("nnsight"):
        from nnsight import NNsight

        traced = NNsight(AutoModel.from_pretrained(name, **loading))

        def with_nnsight(texts: list[str]) -> torch.Tensor:
            batch = encode(texts)
            with traced.trace(**batch, use_cache=False) as tracer:
                states = traced.layers[layer - 1].output.save()
                tracer.stop()
            return _last(states, batch.attention_mask)

        peers["nnsight, sorted, early stop"] = looped(with_nnsight, by_length=True)
    if find_spec("lmprobe"):
        from lmprobe.extraction import ActivationExtractor

        extractor = ActivationExtractor(name, device=device, layers=layer - 1, dtype=dtype)
        extractor.tokenizer.padding_side = "right"
        peers["lmprobe, sorted"] = looped(
            lambda texts: _last(*extractor.extract_batch(texts, [layer - 1])), by_length=True
        )
    return peers


def _chunks(order: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (order[start : start + size] for start in range(0, len(order), size))


def _last(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return states[torch.arange(len(states)), mask.sum(dim=1) - 1]
