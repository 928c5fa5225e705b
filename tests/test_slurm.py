"""A sweep on a real cluster. `.ci/start-slurm` makes one of a single node."""

import re
import shutil

import pandas as pd
import pytest
from running import probegeom, save_text_domain

SWEEP = ["data.path=data", "model.name=model", "model.dtype=float32", "model.device=cpu"]
SWEEP += ["model.shards=2", "probe=logistic,lda", "covariance=oas", "name='a \"b\" $(false)'"]
# For a cluster of two cores and no accounting.
FLAGS = ["--cores", "2", "--retries", "0", "--slurm-status-command", "squeue"]
FLAGS += ["--slurm-init-seconds-before-status-checks", "3", "--seconds-between-status-checks", "2"]


@pytest.mark.slurm
def test_a_sweep_on_slurm_equals_the_local_one(tmp_path, tiny_llama):
    local, cluster = tmp_path / "local", tmp_path / "cluster"
    shutil.copytree(tiny_llama, local / "model")
    for name in ("cities", "fiction", "uses"):
        save_text_domain(local / "data", name)
    shutil.copytree(local, cluster)
    probegeom(local, "run", *SWEEP, "tracking.enabled=false")
    done = probegeom(cluster, "run", "--slurm", *SWEEP, "--", *FLAGS, timeout=900)

    # Two shards, one group of fits, one of analyses, and the report.
    assert len(re.findall("submitted with SLURM jobid", done.stderr)) == 5
    assert (cluster / "results/mlflow.db").exists()
    assert (cluster / "results/latest").readlink() == (local / "results/latest").readlink()
    for name in ("summary.csv", "pairs.csv"):
        tables = (pd.read_csv(folder / "results/latest" / name) for folder in (cluster, local))
        pd.testing.assert_frame_equal(*tables, atol=1e-6)
