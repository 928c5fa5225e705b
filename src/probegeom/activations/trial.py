"""Trying batches against each row alone, before they are trusted."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from probegeom.activations.batching import sorted_batches
from probegeom.activations.hidden import Activations, Site, pool_batch
from probegeom.activations.loading import LoadedModel
from probegeom.activations.prefix_tree import Pack
from probegeom.activations.tokens import TokenRow

N_TRIED_ROWS = 3


def tolerance(dtype: torch.dtype) -> float:
    """The relative error that rounding can explain."""
    return 1e-4 if dtype == torch.float32 else 0.05


def with_trial_first(
    groups: list[list[Pack]], extra_row: int, longest: list[int]
) -> tuple[list[list[Pack]], list[int]]:
    """Move the fullest branching pack to the end of the first pass, and add the longest row to it
    as `extra_row`. Also gives that pack's last rows: faults of windows and positions show only far
    into a pack, and only in long rows."""
    trial = max(
        (pack for group in groups for pack in group), key=lambda p: (len(p.paths) > 1, len(p))
    )
    trial.add(extra_row, longest, shared=[])
    ordered = sorted(groups, key=lambda group: not any(pack is trial for pack in group))
    ordered[0].sort(key=lambda pack: pack is trial)
    return ordered, list(trial.paths)[-N_TRIED_ROWS:]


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
