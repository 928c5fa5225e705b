"""The process of a command or a job, which unlike a library's caller is ours to tune."""

import atexit
import gc
import resource
import sys


def collect_garbage_seldom() -> None:
    """Collecting among all that torch and pandas import costs two seconds, half of them at exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
