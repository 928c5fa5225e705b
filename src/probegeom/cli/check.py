"""`probegeom check`: what is pooled, and whether this model works and is batched exactly."""

from argparse import ArgumentParser, Namespace
from collections import ChainMap
from contextlib import nullcontext

import numpy as np

from probegeom.activations.extractor import Extractor
from probegeom.activations.health import check_states, judge_loss
from probegeom.activations.layouts import error_against_singles, tolerance
from probegeom.activations.loading import where
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import state_pooling
from probegeom.activations.token_row import Pooling, TokenRow
from probegeom.cli import add_overrides
from probegeom.data.sources import load_domains
from probegeom.errors import InputError, naming_model
from probegeom.pipeline.config import compose_sweep
from probegeom.pipeline.plan import Plan
from probegeom.stages.domains import naming_rows
from probegeom.stages.models import pinned_model
from probegeom.stages.upstream import UpstreamSettings

N_SHOWN_ROWS = 4
N_RUN_ROWS = 96
N_COMPARED_ROWS = 12


def add_arguments(command: ArgumentParser) -> None:
    add_overrides(command)


def main(arguments: Namespace) -> None:
    """Try each distinct model, data and pooling among the overrides' points."""
    distinct = {}
    for point in compose_sweep(arguments.overrides):
        chosen = {key: point.config[key] for key in UpstreamSettings.model_fields}
        distinct[repr(chosen)] = UpstreamSettings.checked(chosen)
    for settings in distinct.values():
        with naming_model(settings.model.name) if len(distinct) > 1 else nullcontext():
            _check_one(settings)


def _check_one(settings: UpstreamSettings) -> None:
    if settings.data.array_files():
        raise InputError("data.path names ready activations, so there is no extraction to check.")
    domains = load_domains(settings.data)
    identity, model = pinned_model(Plan(), settings.model)
    extractor, tokens = Extractor(model, settings.layers), []
    for domain in domains:
        prompts = {index: Prompt(*row.content) for index, row in enumerate(domain.rows)}
        with naming_rows(domain.name, domain.rows):
            tokens.append(list(extractor.tokenize(prompts).values()))
    if not all(tokens):
        raise InputError("A domain has no labelled rows. See `probegeom inspect`.")

    pooling = state_pooling(settings.pooling)
    print(f"{identity.name} at {identity.commit[:19]}, layers {extractor.layers}")
    print(f"\nTokens are parted by |, and ⟦these⟧ are pooled ({settings.pooling}):")
    for index in range(0, len(domains), -(-len(domains) // N_SHOWN_ROWS)):
        print(f"  {domains[index].name}: {_marked(extractor, tokens[index][0], pooling)}")

    longest = max((row for rows in tokens for row in rows), key=lambda row: len(row.ids))
    _check_batching(extractor, [longest, *tokens[0][: N_RUN_ROWS - 1]], pooling)
    extractor.unload()  # The whole model takes its place in memory.
    print(judge_loss(model, extractor.tokenizer))


def _check_batching(extractor: Extractor, rows: list[TokenRow], pooling: Pooling) -> None:
    states = extractor.states(pooling)
    found = dict(ChainMap(*extractor.stream(dict(enumerate(rows)), states)))
    compared = dict(list(enumerate(rows))[:: -(-len(rows) // N_COMPARED_ROWS)])
    for state in states:
        check_states(np.array([found[number][state] for number in compared]), state.layer)
    error = error_against_singles(extractor.loaded, found, compared, states)
    account, loaded = extractor.runner.account, extractor.loaded
    print(f"\nRan {len(rows)} rows in {loaded.dtype_name} {where(extractor.runner.copies)}.")
    print(f"A pass takes up to {extractor.runner.batch_tokens:,} tokens.")
    if account.fallback:
        print(f"Sorted batches are used, as {account.fallback}.")
    else:
        print(f"The prefix tree is used: {account.computed_tokens} tokens for {account.tokens}.")
    limit = tolerance(loaded.model.dtype)
    verdict = f"Batched rows differ from single ones by at most {error:.2g} of their norm"
    if not error <= limit:
        raise InputError(
            f"{verdict}, more than rounding explains ({limit:g}). Try model.dtype=float32, or "
            "model.batch_tokens=1 to run each row alone."
        )
    print(f"{verdict}: OK (limit {limit:g}).")


def _marked(extractor: Extractor, row: TokenRow, pooling: Pooling) -> str:
    pieces = [repr(extractor.tokenizer.decode([token]))[1:-1] for token in row.ids]
    return "|".join(f"⟦{one}⟧" if p in row.pooled[pooling] else one for p, one in enumerate(pieces))
