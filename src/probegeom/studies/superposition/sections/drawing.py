"""Pieces that several figures share."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from probegeom.pipeline.reporting.style import plain_log_ticks

Item = TypeVar("Item")


def spread(items: Sequence[Item], limit: int) -> list[Item]:
    """At most `limit` of `items`, evenly from the first to the last, for a figure's panels."""
    places = np.linspace(0, len(items) - 1, min(limit, len(items))).round().astype(int)
    return [items[at] for at in places]


def sparsity_axis(axis: Any) -> None:
    """The paper's horizontal axis, on which sparser lies to the right."""
    axis.set(xscale="log", xlabel="1 / density (sparser to the right)")
    low, high = axis.get_xlim()
    steps = (1, 2, 3, 5) if high / low < 150 else (1,)
    ticks = [step * 10**power for power in range(5) for step in steps]
    axis.set_xticks([tick for tick in ticks if low <= tick <= high])
    plain_log_ticks(axis.xaxis)


def framed(axis: Any) -> None:
    """A light box with no ticks."""
    axis.set(xticks=[], yticks=[])
    for spine in axis.spines.values():
        spine.set(visible=True, color="0.8", linewidth=0.8)
