"""Every study's own rules on the real Snakemake, where a job whose rule lacks an input fails."""

import re

import pytest
from fixed_inputs import ARRAYS, SMALL_STUDY, TOYS, save_inputs
from running import launch, planned_jobs

from probegeom.pipeline.locations import WORKFLOW_ROOT
from probegeom.pipeline.manifest import read_manifest
from probegeom.pipeline.tracking.client import MlflowClient
from probegeom.pipeline.tracking.runs import track
from probegeom.studies import KINDS

ON_ARRAYS = [ARRAYS[0], "splits=1"]
STUDIES = {
    "transfer": [*ON_ARRAYS, "study.probes=own_probe.npy", "covariance=oas"],
    "budget": [*ON_ARRAYS, "study.labels=[0,8]", "study.draws=2"],
    "erasure": [*ON_ARRAYS, "study.general=2", "study.specific=1"],
    "steering": [*SMALL_STUDY[:-1], "study.prompts=sentiment", "study.kl=0.05"],
    "concepts": ["model.name=./model", "study.pairs=pairs", "study.text=prose.txt"],
    "monitors": [*SMALL_STUDY[:5], "study.question=Why", "study.pad_words=8"],
    "checkpoints": [*SMALL_STUDY[:5], "study.models=./model"],
    "simulation": ["study.rows=500"],
    "superposition": ["study.device=cpu", "study.experiments=[five_features]", *TOYS],
}

pytestmark = pytest.mark.journey


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all studies, so that what they share is computed once."""
    save_inputs(folder := tmp_path_factory.mktemp("studies"))
    return folder


@pytest.mark.parametrize("kind", KINDS)
def test_snakemake_runs_every_job_of_a_study_which_is_one_run_in_mlflow(folder, kind):
    overrides = [f"study={kind}", *STUDIES[kind], "tracking.enabled=false"]
    own_file = (WORKFLOW_ROOT / f"workflow/rules/{kind}.smk").read_text()
    assert set(re.findall(r"^rule (\w+):", own_file, re.M)) <= set(planned_jobs(folder, *overrides))
    launch(folder, "run", *overrides, "--", "--until", "report")
    assert planned_jobs(folder, *overrides) == {}
    (study,) = folder.glob(f"results/studies/{kind}-*")
    assert track(study, folder / "results") == 1
    client = MlflowClient(f"sqlite:///{folder}/results/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name(kind).experiment_id])
    assert read_manifest(study).shown[0] in run.data.metrics
    artifacts = {one.path for one in client.list_artifacts(run.info.run_id)}
    assert artifacts >= {"figures", "report.html", "summary.csv"}
