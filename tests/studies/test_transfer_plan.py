import pytest
from running import SMALL_DATA
from tiny_models import save_tiny, tiny_model

from probegeom.errors import InputError
from probegeom.pipeline.planning import plan_invocation
from probegeom.pipeline.schedule import build_schedule
from probegeom.studies.registry import find_study

pytestmark = pytest.mark.usefixtures("in_empty_folder")
AFTER_COMPARE = {"compare", "regress", "studies"}
AFTER_PROBE = AFTER_COMPARE | {"probe", "pooled_probe", "controls"}
AFTER_SPLIT = AFTER_PROBE | {"covariance"}
AFTER_MODEL = AFTER_SPLIT | {"activations"}


@pytest.fixture
def plan(tiny_llama):
    def tasks(*overrides):
        given = [f"model.name={tiny_llama}", *SMALL_DATA, *overrides]
        latest = {text.partition("=")[0]: text for text in given}
        return set(plan_invocation(list(latest.values()), find_study).tasks)

    return tasks


@pytest.mark.parametrize(
    ("override", "changed"),
    [
        ("model.device=cpu", set()),
        ("model.batch_tokens=64", set()),
        ("tracking.uri=http://127.0.0.1:1", set()),
        ("probe.C=[0.1]", set()),
        ("name=other", {"studies"}),
        ("study.weak_auroc=0.7", {"regress", "studies"}),
        ("covariance=oas", AFTER_COMPARE),
        ("covariance.shrinkage=0.2", AFTER_COMPARE),
        ("probe.C=1", AFTER_PROBE),
        ("seed=1", AFTER_SPLIT),
        ("protocol=in_sample", AFTER_SPLIT),
        ("pooling=mean", AFTER_MODEL),
        ("layers=1", AFTER_MODEL),
        ("model.dtype=float32", AFTER_MODEL),
        ("model.max_tokens=100", AFTER_MODEL),
        ("model.batch_tokens=1", AFTER_MODEL),
        ("model.shards=2", set()),
        ("data.prompt=Say something.", AFTER_MODEL | {"domains"}),
        ("data.max_rows=100", AFTER_MODEL | {"domains"}),
    ],
)
def test_a_setting_changes_the_keys_of_exactly_the_stages_it_reaches(plan, override, changed):
    assert {output.stage for output in plan(override) - plan()} == changed


def test_other_weights_under_the_same_name_change_the_keys(plan, tmp_path):
    other = save_tiny(tmp_path / "tiny-llama", tiny_model(seed=1))
    assert {output.stage for output in plan(f"model.name={other}") - plan()} == AFTER_MODEL


def test_a_sweep_shares_its_upstream_stages(plan):
    stages = [output.stage for output in plan("probe=logistic,lda", "covariance=oas,diagonal")]
    counts = {stage: stages.count(stage) for stage in ("activations", "probe", "compare")}
    assert counts == {"activations": 3, "probe": 6, "compare": 4}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["pooling=max"], "pooling=max: it should be 'last' or 'mean'"),
        (["seed=one"], "seed=one: it should be a valid integer"),
        (["probe.C=-1"], "probe.C=-1: it should be greater than 0"),
        (["covariance.methods=[oas,ledoit]"], "it should be 'empirical', 'ledoit_wolf'"),
        (["layers=[1,9]"], "Layer 9 is out of range"),
        (["model.name=./nowhere"], "is not a folder"),
        (["data.domains=[cities,fiction]"], "needs 3 domains or more, and has 2"),
        (["data.domains=[citys,fiction,uses]"], "Did you mean 'cities'"),
        (["data.max_rows=4"], "'cities' is too small"),
        (["data.max_rows=28", "splits=1", "covariance=nonlinear"], "nonlinear estimator needs 14"),
        (["name=a,b"], "'name' cannot be swept"),
    ],
)
def test_a_bad_study_is_refused_while_planning(plan, overrides, message):
    with pytest.raises(InputError, match=message):
        plan(*overrides)


def test_only_extraction_asks_for_a_gpu_and_a_retry_asks_for_more(tiny_llama):
    def jobs(*overrides):
        invocation = plan_invocation([f"model.name={tiny_llama}", *overrides], find_study)
        return build_schedule(invocation, finished=set()).jobs

    def with_gpus(by_stage):
        return {
            s for s, jobs in by_stage.items() if any(j.resources(1)["gpu"] for j in jobs.values())
        }

    sharded = jobs(*SMALL_DATA, "model.shards=2")
    assert with_gpus(sharded) == {"activations"}
    assert with_gpus(jobs(*SMALL_DATA, "model.device=cpu")) == set()
    assert [len(job.tasks) for job in sharded["activations"].values()] == [2, 1]
    (compare,) = sharded["compare"].values()
    for kind in ("mem_mb", "runtime"):
        assert compare.resources(3)[kind] > 3 * compare.resources(1)[kind]
