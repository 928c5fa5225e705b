import os

import pytest

from probegeom.pipeline.process import collect_garbage_seldom

# Tests run side by side, and threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
collect_garbage_seldom()


def pytest_configure(config):
    if config.option.markexpr != "gpu":
        from hypothesis import settings

        settings.register_profile(
            "seeded", derandomize=True, max_examples=30, deadline=None, database=None
        )
        settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """A machine with a GPU may lack all that the other tests import."""
    return (
        config.option.markexpr == "gpu" and collection_path.name not in ("tests", "test_gpu.py")
    ) or None


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    from tiny_models import save_tiny

    return save_tiny(tmp_path_factory.mktemp("models") / "tiny-llama")


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def pytest_addoption(parser):
    parser.addoption("--pin", action="store_true", help="add what is new to tests/released/*.json")
