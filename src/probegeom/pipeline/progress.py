"""Progress within a task. In a run, the latest line of the bar joins the one display."""

import sys
from typing import Any

from tqdm import tqdm

BAR = "{desc}: {n_fmt} of {total_fmt}, {rate_fmt}, {remaining} left"


def progress_bar(description: str, total: int, unit: str) -> "tqdm[Any]":
    """Shown only for steps that take a while, and rarely refreshed in a log file."""
    interval = 0.5 if sys.stderr.isatty() else 20
    look: dict[str, Any] = {"bar_format": BAR, "leave": False, "mininterval": interval}
    return tqdm(desc=description, total=total, unit=unit, delay=3, **look)
