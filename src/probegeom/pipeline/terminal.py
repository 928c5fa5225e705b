"""Keeping Snakemake's terminal output short. Its log file, and --verbose, still have it all."""

import logging
import time
from collections.abc import Callable

SECONDS_BETWEEN_UPDATES = 5


class Terse(logging.Filter):
    """Passes the table of jobs, submissions, some progress, and errors that no job explained."""

    def __init__(self, is_explained: Callable[[], bool]) -> None:
        super().__init__()
        self._is_explained = is_explained
        self._last_update = time.monotonic()

    def filter(self, record: logging.LogRecord) -> bool:
        event = getattr(record, "event", None)
        if event == "progress":
            is_last = getattr(record, "done", None) == getattr(record, "total", None)
            if is_last or time.monotonic() - self._last_update < SECONDS_BETWEEN_UPDATES:
                return False
            self._last_update = time.monotonic()
            return True
        if record.levelno <= logging.INFO:
            return event == "run_info" or "has been submitted" in record.getMessage()
        return not self._is_explained()


def shorten_output(is_explained: Callable[[], bool]) -> None:
    for handler in logging.getLogger("snakemake.logging").handlers:
        if not isinstance(handler, logging.FileHandler):
            handler.addFilter(Terse(is_explained))
