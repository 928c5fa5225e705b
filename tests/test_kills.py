"""A run that is killed at any moment is finished by the same command, with the same numbers."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from fixed_inputs import SMALL_STUDY, save_inputs
from running import probegeom

from probegeom.pipeline.tracking.client import MlflowClient

STAGES = ["domains", "activations", "probe", "covariance", "evaluate", "compare", "pooled_probe"]
STAGES += ["controls", "regress", "studies"]
SEEDED = random.Random(0)
# The first stage that is missing, the files whose appearance starts the clock, and the delay.
MOMENTS = [
    *((stage, f"{stage}/*/stage.json", 0) for stage in STAGES),
    *(
        (stage, "logs/*/*.log", round(SEEDED.uniform(0, 3), 2))
        for stage in SEEDED.choices(STAGES, k=9)
    ),
    *(("studies", "*mlflow.db*", round(SEEDED.uniform(0, 0.5), 2)) for _ in range(2)),
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    save_inputs(folder)
    probegeom(folder, "run", *SMALL_STUDY)
    return folder


@pytest.mark.parametrize(("first_missing", "sign", "delay"), MOMENTS)
def test_one_rerun_finishes_a_killed_run(finished, tmp_path, first_missing, sign, delay):
    save_inputs(tmp_path)
    results, study = tmp_path / "results", (finished / "results/latest").resolve()
    (results / "previous").mkdir(parents=True)
    (results / "latest").symlink_to("previous")
    for stage in STAGES[: STAGES.index(first_missing)]:
        shutil.copytree(finished / "results" / stage, results / stage)
    is_tracked = "mlflow" in sign
    arguments = ["run", *SMALL_STUDY[: -1 if is_tracked else None]]
    # A sign of the records is given by the last of them, just before its job ends.
    count = len(list(finished.glob(f"results/{sign}"))) if sign.endswith("stage.json") else 1

    command = [sys.executable, "-m", "probegeom", *arguments]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as run:
        while sum(".partial" not in str(path) for path in results.glob(sign)) < count:
            assert run.poll() is None
            time.sleep(0.002)
        time.sleep(delay)
        os.killpg(run.pid, signal.SIGKILL)
    assert run.returncode == -signal.SIGKILL
    kept = {path: path.read_text() for path in results.glob("*/[!.]*/stage.json")}

    assert "warning" not in probegeom(tmp_path, *arguments).stdout
    assert (results / "latest").resolve().name == study.name
    assert (results / "latest/report.html").exists()
    assert kept == {path: path.read_text() for path in kept}
    for name in ("summary.csv", "pairs.csv", "domains.csv"):
        tables = (pd.read_csv(folder / name) for folder in (results / "latest", study))
        pd.testing.assert_frame_equal(*tables, atol=1e-9)
    if is_tracked:
        runs = MlflowClient(f"sqlite:///{results}/mlflow.db").search_runs(["1"])
        assert [run.info.status for run in runs] == ["FINISHED"] * 4
