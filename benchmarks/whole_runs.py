"""Whole runs of the command, by this code or by the first release, and what they took."""

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

RELEASE = "150dc90"


@dataclass(frozen=True)
class Taken:
    """`stages` has seconds of work, and `fullest` the most that a job used of what it asked for."""

    seconds: float
    largest_gb: float
    stages: Counter[str]
    fullest: float


def unpack_release(folder: Path) -> Path:
    """The source of the first release, from the git history."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "src"


def run_study(folder: Path, arguments: list[str], source: Path | None = None) -> Taken:
    before = set(folder.glob("results/*/*/stage.json")) | set(folder.glob("results/logs/*/*.log"))
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    command = [sys.executable, "-m", "probegeom", "run", *arguments]
    started = time.perf_counter()
    run = subprocess.Popen(command, cwd=folder, stdout=sys.stderr, env=environment)
    _, status, usage = os.wait4(run.pid, 0)
    seconds, stages = time.perf_counter() - started, Counter[str]()
    if status:
        raise SystemExit("The study failed.")
    for path in set(folder.glob("results/*/*/stage.json")) - before:
        stages[path.parts[-3]] += json.loads(path.read_bytes())["seconds"]
    logs = "".join(path.read_text() for path in set(folder.glob("results/logs/*/*.log")) - before)
    peaks = re.findall(r"Peak memory: (\d+) MB of (\d+)", logs)
    fullest = max((int(used) / int(asked) for used, asked in peaks), default=float("nan"))
    return Taken(seconds, usage.ru_maxrss / 1e6, stages, fullest)
