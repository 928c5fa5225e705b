"""The benchmarks are too slow to run here, but must keep up with the names that they import."""

import runpy
import subprocess
import sys
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from probegeom.pipeline.locations import WORKFLOW_ROOT


def test_every_benchmark_can_be_imported(monkeypatch):
    folder = WORKFLOW_ROOT / "benchmarks"
    monkeypatch.syspath_prepend(folder)
    defined = {path.stem: runpy.run_path(path) for path in folder.glob("*.py")}
    assert "extraction" in defined


def with_dependencies(names):
    found, waiting = {}, list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found[name] = distribution(name)
            needs = map(Requirement, found[name].requires or ())
            waiting += [one.name for one in needs if not one.marker or one.marker.evaluate()]
    return found.values()


@pytest.mark.journey
def test_the_gpus_tests_and_benchmark_need_only_torch_transformers_and_peft(tmp_path):
    for package in with_dependencies(["torch", "transformers", "peft", "pytest"]):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (tmp_path / name).exists():
                (tmp_path / name).symlink_to(package.locate_file(name))
    environment = {"PYTHONPATH": str(tmp_path), "HF_HUB_OFFLINE": "1", "HOME": str(tmp_path)}

    def python(*words):
        command = [sys.executable, "-S", *words]
        return subprocess.run(
            command, cwd=WORKFLOW_ROOT, env=environment, capture_output=True, text=True
        )

    assert "No module named" in python("-c", "import hydra").stderr
    assert (
        done := python("-m", "pytest", "-m", "gpu", "-p", "no:cacheprovider")
    ).returncode == 0, done.stdout
    assert (done := python("benchmarks/gpu.py")).stdout.count("of the peak") == 2, done.stderr
