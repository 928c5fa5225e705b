"""Trying batches against each row alone, before they are trusted."""

import copy
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch

from probegeom.activations.batching import sorted_batches
from probegeom.activations.hidden import Activations, Site, pool_batch
from probegeom.activations.loading import LoadedModel
from probegeom.activations.prefix_tree import Pack, packs_as_batch
from probegeom.activations.tokens import TokenRow

N_TRIED_ROWS = 3


def tolerance(dtype: torch.dtype) -> float:
    """The relative error that rounding can explain."""
    return 1e-4 if dtype == torch.float32 else 0.05


def tree_error(
    loaded: LoadedModel,
    packs: Sequence[Pack],
    rows: Sequence[TokenRow],
    needed: Sequence[list[int]],
    sites: Collection[Site],
) -> float:
    """The worst relative error among the last rows of a full pack, the longest row among them.

    Faults of windows and positions show only far into a pack, and only in long rows.
    """
    longest = max(range(len(needed)), key=lambda row: len(needed[row]))
    trial = copy.deepcopy(max(packs, key=lambda pack: (len(pack.paths) > 1, len(pack))))
    trial.add(longest, needed[longest], shared=[])
    # A short pack goes first, so that the trial also covers a batch's later lines and padding.
    lead = Pack()
    lead.add(longest, needed[longest][:1], shared=[])
    batch = packs_as_batch([lead, trial], loaded.model.dtype)
    order = list(batch.slots)
    tried = list(dict.fromkeys([*list(trial.paths)[-N_TRIED_ROWS:], longest]))
    pooled = pool_batch(loaded, batch, rows, sites)
    picks = [order.index(row) for row in tried]
    found = {site: array[picks] for site, array in pooled.items()}
    return error_against_singles(loaded, found, [rows[row] for row in tried])


def error_against_singles(
    loaded: LoadedModel, found: Mapping[Site, Activations], rows: Sequence[TokenRow]
) -> float:
    """The worst distance of a row of `found` from that row run alone, relative to its norm."""
    errors = []
    for index, row in enumerate(rows):
        (batch,) = sorted_batches([row.ids], batch_tokens=1)
        for site, (alone,) in pool_batch(loaded, batch, [row], found).items():
            with np.errstate(invalid="ignore"):
                distance = np.linalg.norm(found[site][index] - alone)
                errors.append(distance / (np.linalg.norm(alone) or 1))
    return float(np.max(errors))
