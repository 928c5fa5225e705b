"""Which code made a result, and how long it took."""

import platform
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from importlib.metadata import version

from probegeom.pipeline.locations import WORKFLOW_ROOT
from probegeom.pipeline.store import Stored, upstream_of

PACKAGES = ("numpy", "scipy", "scikit-learn", "torch", "transformers", "snakemake", "hydra-core")


def code_version() -> str:
    """The package's version, with the commit when it runs from a clone."""
    if not (WORKFLOW_ROOT / ".git").exists():
        return version("probegeom")
    command = ["git", "-C", str(WORKFLOW_ROOT), "describe", "--always", "--dirty", "--exclude=*"]
    try:
        commit = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return version("probegeom")
    return f"{version('probegeom')}+{commit.strip()}"


def package_versions() -> dict[str, str]:
    own = {"probegeom": code_version(), "python": platform.python_version()}
    return own | {name: version(name) for name in PACKAGES}


def stage_timings(outputs: Iterable[Stored]) -> dict[str, list[float]]:
    """The seconds that each output upstream took, by stage, in the order that they ran."""
    records = [(one.stage, record) for one in upstream_of(outputs) if (record := one.record())]
    seconds = defaultdict(list)
    for stage, record in sorted(records, key=lambda pair: pair[1]["finished"]):
        seconds[stage].append(record["seconds"])
    return seconds
