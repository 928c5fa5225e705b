"""The benchmarks are too slow to run here, but must keep up with the names that they import."""

import runpy

from probegeom.pipeline.locations import WORKFLOW_ROOT


def test_every_benchmark_can_be_imported(monkeypatch):
    folder = WORKFLOW_ROOT / "benchmarks"
    monkeypatch.syspath_prepend(folder)
    defined = {path.stem: runpy.run_path(path) for path in folder.glob("*.py")}
    assert "extraction" in defined
