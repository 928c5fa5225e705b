"""Jobs in the environment that Snakemake builds with conda."""

import os

import pandas as pd
import pytest
from fixed_inputs import SMALL_STUDY, save_inputs
from running import launch, probegeom

pytestmark = pytest.mark.conda


def test_jobs_run_in_a_conda_environment(tmp_path):
    plain, folder = tmp_path / "plain", tmp_path / "conda"
    for one in (plain, folder):
        save_inputs(one)
    # Each Python that starts leaves its prefix here.
    script = f"import sys\nopen('{tmp_path}/pythons', 'a').write(f'{{sys.prefix}} {{sys.argv}}\\n')"
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(script)
    command = ["run", *SMALL_STUDY, "--", "--software-deployment-method", "conda"]
    assert "Creating conda environment" in launch(folder, *command, "--until", "extract").stderr
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    launch(folder, *command, "--conda-not-block-search-path-envvars", env=environment)
    jobs = [line for line in (tmp_path / "pythons").read_text().splitlines() if "job.py" in line]
    assert len(jobs) == 8
    assert all("/.snakemake/conda/" in line.split()[0] for line in jobs)
    probegeom(plain, "run", *SMALL_STUDY, draw=False)
    tables = (pd.read_csv(one / "results/latest/summary.csv") for one in (folder, plain))
    pd.testing.assert_frame_equal(*tables, atol=1e-6)
