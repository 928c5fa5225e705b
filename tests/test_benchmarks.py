"""The benchmarks are too slow to run here, but must keep up with the names that they import."""

import subprocess
import sys

from probegeom.pipeline.locations import WORKFLOW_ROOT


def test_every_benchmark_can_be_imported():
    folder = WORKFLOW_ROOT / "benchmarks"
    names = [path.stem for path in folder.glob("*.py")]
    assert "extraction" in names
    subprocess.run([sys.executable, "-c", f"import {', '.join(names)}"], cwd=folder, check=True)
