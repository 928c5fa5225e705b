"""Extraction against its peers: the same rows, dtype and threads, taking turns in one run.

Times include tokenising and, for probegeom, its trial of the prefix tree; they leave out loading.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peers import USUAL, USUAL_BATCH, Peer, build_peers
from tabulate import tabulate

from probegeom.activations.devices import choose_device, choose_dtype
from probegeom.activations.extractor import Extractor
from probegeom.activations.layouts import tolerance
from probegeom.activations.passes import Runner
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import ModelSettings
from probegeom.data.sources import DataSettings, load_domains
from probegeom.pipeline.config import compose_sweep

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LAYER = 22
DOMAINS = ("cities", "sp_en_trans", "facts", "larger_than", "definitional")
OURS = "probegeom"
# A peer this much slower than the fastest is not timed again.
OUT_OF_THE_RACE = 1.3


def workloads(mirror: Path | None) -> dict[str, tuple[list[Prompt], list[int]]]:
    """Each workload's rows, and the batch sizes that peers may choose from."""
    (point,) = compose_sweep(["data=public"])
    chosen = {"domains": list(DOMAINS), "max_rows": None, "mirror": mirror and str(mirror)}
    domains = load_domains(DataSettings.checked(point.config["data"] | chosen))
    texts = [[row.text for row in domain.rows[:300]] for domain in domains]
    statements = [text for domain in texts for text in domain]
    user = {"role": "user", "content": "Tell me a fact."}
    replies = [{"role": "assistant", "content": text} for one in texts for text in one[:150]]
    shuffled = np.random.default_rng(0).permutation(statements)[: 24 * 20].reshape(24, 20)
    return {
        "statements": (list(map(Prompt, statements)), [16, 32, 64, 128]),
        "chats": ([Prompt.of([user, reply]) for reply in replies], [8, 16, 32, 64]),
        "unrelated long rows": ([Prompt(" ".join(row)) for row in shuffled], [1, 2, 4, 8]),
    }


def as_text(prompt: Prompt, tokenizer: Any) -> str:
    """What a peer is given: a chat ends with its reply, so the last token is the pooled one."""
    if not prompt.messages:
        return prompt.text
    turns = [{"role": role, "content": content} for role, content in prompt.messages]
    return tokenizer.apply_chat_template(turns, tokenize=False, continue_final_message=True)


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = run()
    return time.perf_counter() - started, result


def best_batch(peer: Peer, texts: list[str], sizes: list[int]) -> int:
    """Tried on rows of middling length, as a batch from the sorted whole would be."""
    middle = sorted(texts, key=len)[(len(texts) - max(sizes)) // 2 :][: max(sizes)]
    peer(middle[:2], 2)
    return min(sizes, key=lambda size: timed(partial(peer, middle, size))[0])


def product_rate(dtype: torch.dtype, device: str) -> float:
    """The machine's best rate on a large matrix product, in operations a second."""
    square = torch.randn(2048, 2048, dtype=dtype, device=device)
    seconds = min(timed(lambda: (square @ square.T)[0, 0].item())[0] for _ in range(30))
    return 2 * 2048**3 / seconds


def race(
    settings: ModelSettings,
    peers: dict[str, Peer],
    prompts: list[Prompt],
    sizes: list[int],
    rounds: int,
) -> None:
    # A new extractor for each round, so that none inherits the trial of the one before.
    extractors = [Extractor(settings, [LAYER]) for _ in range(rounds)]
    loaded = extractors[0].loaded
    texts = [as_text(prompt, extractors[0].tokenizer) for prompt in prompts]
    batches = {
        name: USUAL_BATCH if name == USUAL else best_batch(peer, texts, sizes)
        for name, peer in peers.items()
    }

    seconds: dict[str, list[float]] = {name: [] for name in [OURS, *peers]}
    errors = {}
    for extractor in extractors:
        extractor.runner = Runner([loaded])
        elapsed, pooled = timed(partial(extractor.pool, prompts, "last"))
        found = pooled[LAYER]
        seconds[OURS].append(elapsed)
        fastest = min(min(seconds[name], default=np.inf) for name in peers)
        for name, peer in peers.items():
            if min(seconds[name], default=0) <= OUT_OF_THE_RACE * fastest:
                elapsed, theirs = timed(partial(peer, texts, batches[name]))
                seconds[name].append(elapsed)
                distances = np.linalg.norm(found - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
                errors[name] = distances.max()
                if not errors[name] <= tolerance(loaded.model.dtype):
                    raise SystemExit(f"{name} disagrees by {errors[name]:.2g}; no time counts.")

    best = min(seconds[OURS])
    rows = [
        [
            name,
            batches.get(name),
            " ".join(f"{one:.1f}" for one in times),
            min(times) / best,
            errors.get(name),
        ]
        for name, times in seconds.items()
    ]
    headers = ["", "Batch", "Seconds", "Ratio", "Worst difference"]
    print(tabulate(rows, headers, floatfmt=("", "", "", ".2f", ".1e"), disable_numparse=[2]))
    account = extractors[-1].runner.account
    weights = sum(weight.numel() for weight in loaded.blocks.parameters())
    rate = 2 * weights * account.computed_tokens / best
    peak = product_rate(loaded.model.dtype, str(loaded.model.device))
    print(
        f"Tokens: {account.computed_tokens} computed for {account.tokens}.", account.fallback or ""
    )
    share = f"{rate / peak:.0%} of a plain product's {peak / 1e9:.0f}"
    print(f"Rate: {rate / 1e9:.0f} GFLOP/s, {share}.\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mirror", type=Path, help="a folder with the public suite's files")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    settings = ModelSettings(name=MODEL, dtype=arguments.dtype)
    device = choose_device("auto")
    dtype = choose_dtype(settings.dtype, device)
    peers = build_peers(MODEL, LAYER, dtype, str(device))
    for name, (prompts, sizes) in workloads(arguments.mirror).items():
        print(f"{len(prompts)} {name}; {dtype} on {device}, {torch.get_num_threads()} threads")
        race(settings, peers, prompts, sizes, arguments.rounds)


if __name__ == "__main__":
    main()
