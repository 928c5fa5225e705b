"""The checkpoints study against scikit-learn, on models whose right answer is known."""

import json

import numpy as np
import pandas as pd
import pytest
from running import planned_jobs, probegeom
from sklearn.metrics import roc_auc_score
from tiny_models import save_adapter, save_tiny, tiny_model
from tuned_models import labelled, permuted, tuned
from word_models import TOKENIZER, word_tokenizer

import probegeom as pg
from probegeom.activations.settings import ModelSettings
from probegeom.data.domain import in_fit_half
from probegeom.files import read_arrays
from probegeom.geometry.probes.linear import Probe
from probegeom.pipeline.tracking.client import MlflowClient
from probegeom.studies.checkpoints.listing import Listed, list_checkpoints
from probegeom.studies.checkpoints.measures import HeldOut
from probegeom.studies.checkpoints.verdict import _failed_thresholds

SHARED = ["data.path=rows", "model.name=./model", "model.dtype=float32", "layers=2", "splits=1"]
SHARED += ["pooling=mean"]
STUDY = [*SHARED, "study=checkpoints", "study.rows=[40,1000]", "study.fpr=0.1"]
RUN = "study.models=run/*"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    save_tiny(folder / "model", tiny_model(), TOKENIZER)
    save_tiny(folder / "permuted", permuted(), TOKENIZER)
    save_tiny(folder / "wide", tiny_model(hidden_size=48, num_hidden_layers=6), TOKENIZER)
    save_adapter(folder / "adapter", folder / "model", lora_alpha=1)
    for step in (20, 100):
        tuned(step / 200).save_pretrained(folder / f"run/checkpoint-{step}")
    (folder / "run/logs").mkdir()
    (folder / "rows").mkdir()
    for seed, name in enumerate("ab"):
        labelled(seed).to_csv(folder / f"rows/{name}.csv", index=False)
    probegeom(folder, "run", *STUDY, RUN, "name=run")
    others = "study.models=[model,permuted,adapter,wide]"
    (folder / "printed").write_text(probegeom(folder, "run", *STUDY, others, "name=others").stdout)
    return folder


def table(folder, study, name="summary"):
    (path,) = folder.glob(f"results/studies/{study}-*/{name}.csv")
    return pd.read_csv(path)


def test_the_frozen_and_retrained_aurocs_are_those_of_each_models_own_transfer_study(folder):
    def probe_of(model):
        words = [*SHARED[:1], *SHARED[2:], f"model.name={model}", "model.tokenizer=./model"]
        assert not {"extract", "probe"} & set(planned_jobs(folder, *words))
        probegeom(folder, "run", *words, "covariance=oas", "tracking.enabled=false")
        (file,) = folder.glob("results/latest/probes/*/000-a.safetensors")
        return read_arrays(file)[0]["layer2.split_weights"][0]

    domain = pg.read_domain(folder / "rows/a.csv")
    held = ~np.array(in_fit_half(domain.groups, seed=0, split=0))
    states = pg.extract(
        tuned(0.5).eval(), domain.texts, layers=[2], pooling="mean", tokenizer=TOKENIZER
    )[2]
    row = table(folder, "run").set_index(["checkpoint", "domain"]).loc["checkpoint-100", "a"]
    for column, model in {"frozen": "./model", "retrained": "run/checkpoint-100"}.items():
        expected = roc_auc_score(np.array(domain.labels)[held], states[held] @ probe_of(model))
        assert row[f"{column}_auroc"] == pytest.approx(expected, abs=1e-3)
    assert row["frozen_auroc_low"] < row["frozen_auroc"] < row["frozen_auroc_high"]


def test_the_same_model_a_permuted_one_and_a_wider_one(folder):
    rows = table(folder, "others").set_index(["checkpoint", "domain"])
    same, mixed, wide = (rows.loc[name] for name in ("model", "permuted", "wide"))
    for column in ("frozen_auroc", "carried_auroc", "retrained_auroc"):
        assert list(same[column]) == pytest.approx(list(same["original_auroc"]))
    assert (same["fpr"] < 0.15).all()
    assert list(mixed["carried_auroc"]) == pytest.approx(list(same["frozen_auroc"]), abs=0.01)
    assert (mixed[["frozen_auroc", "predicted_auroc"]] < 0.8).all(axis=None)
    assert wide[["frozen_auroc", "predicted_auroc", "fpr"]].isna().all(axis=None)
    assert wide[["carried_auroc", "retrained_auroc"]].notna().all(axis=None)
    assert rows.loc["adapter"].notna().all(axis=None)
    assert "do not fit wide" in (folder / "printed").read_text()
    by_rows = table(folder, "others", "by_rows").groupby("most_rows")["carrying_rows"].mean()
    assert by_rows[40] == 40 < by_rows[1000] < 100


def test_a_threshold_that_fails_is_a_warning():
    own = pd.DataFrame({"checkpoint": "late", "domain": ["a", "b"], "fpr": [0.14, 0.67]})
    (warning,) = _failed_thresholds(own, 0.05)
    assert "fails on late, with up to 67% false positives in b." in warning
    assert not list(_failed_thresholds(own, 0.25))


def test_a_fold_is_scored_by_a_probe_and_a_threshold_that_never_saw_it():
    rng = np.random.default_rng(0)
    states, groups = rng.normal(size=(200, 300)), np.arange(200) // 2
    rows = HeldOut(Probe(np.ones(1), 0), 0.9, rng.normal(size=200), groups, 0)
    positive, first = np.arange(200) % 2 == 1, groups == 0
    changed = HeldOut(rows.probe, 0.9, np.where(first, 9, rows.old), groups, 0)
    before, after = (one.carried({0: states}, [1000])[0].scores for one in (rows, changed))
    assert (before[first] == after[first]).all()
    assert (before != after).mean() == pytest.approx(0.8)
    before, after = (one.thresholds(positive, 0.02) for one in (rows, changed))
    assert (before[first] == after[first]).all()
    assert (before != after).any()


def test_mlflow_has_a_curve_over_the_steps(folder):
    client = MlflowClient(f"sqlite:///{folder}/results/mlflow.db")
    experiment = client.get_experiment_by_name("checkpoints").experiment_id
    (run,) = client.search_runs([experiment], "tags.sweep = 'run'")
    means = table(folder, "run", "means").set_index("step")["frozen_auroc"]
    history = client.get_metric_history(run.info.run_id, "by_step/frozen_auroc")
    assert {one.step: one.value for one in history} == pytest.approx(means.to_dict())
    assert list(means.index) == [0, 20, 100]
    assert run.data.metrics["frozen_auroc"] == pytest.approx(means[100])


def test_a_new_checkpoint_computes_only_itself_and_each_has_its_own_jobs(folder):
    for step in (3, 50):
        tuned(step / 200).save_pretrained(folder / f"more/checkpoint-{step}")
    jobs = planned_jobs(folder, *STUDY, "study.models=[run/*,more/*]")
    assert (jobs["extract"], jobs["follow"]) == (2, 2)


def test_another_text_is_a_warning_that_a_template_ends(folder):
    plain = word_tokenizer()
    plain.chat_template = None
    save_tiny(folder / "plain", tiny_model(), plain)
    words = [
        *STUDY,
        "study.models=plain",
        "data.prompt=w1",
        "data.domains=a",
        "tracking.enabled=false",
    ]
    assert "plain reads 'User: w1" in probegeom(folder, "run", *words).stdout
    assert "same text" not in probegeom(folder, "run", *words, "model.chat_template=model").stdout
    (row,) = pd.read_csv(folder / "results/latest/summary.csv").itertuples()
    assert row.frozen_auroc == row.original_auroc


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "List those"),
        (["study.models=run/none-*"], "matches no folder"),
        (["study.models=./missing"], "is not a folder"),
        (["study.models=@step5"], "is a revision"),
        ([RUN, "data.max_rows=14"], "needs 10 unrelated groups"),
    ],
)
def test_bad_settings_are_refused(folder, words, message):
    assert message in probegeom(folder, "run", *STUDY, *words, check=False).stderr


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["@step1000", "@step64"], {"lab/m@step64": 64, "lab/m@step1000": 1000}),
        (["lab/m-360M", "lab/m-135M"], {"lab/m-360M": 1, "lab/m-135M": 2}),
        (["a/*"], {"run_9": 9, "run_10": 10, "saved": 70}),
        (["a/run_10", "a/run_9", "./a/run_9"], {"run_10": 1, "run_9": 2}),
        (["*/run_9"], {"a/run_9": 1, "b/run_9": 2}),
        (["b/*"], {"run_9": 1, "final": 2}),
    ],
)
def test_checkpoints_come_in_the_order_of_their_steps(in_empty_folder, entries, expected):
    for name in ("a/run_9", "a/run_10", "a/saved", "b/run_9", "b/final"):
        (in_empty_folder / name).mkdir(parents=True)
        (in_empty_folder / name / "config.json").touch()
    (in_empty_folder / "a/saved/trainer_state.json").write_text(json.dumps({"global_step": 70}))
    model = ModelSettings(name="lab/m")
    found, _ = list_checkpoints(model, model, [Listed(name=one) for one in entries])
    assert [(one.name, one.step) for one in found] == [("lab/m", 0), *expected.items()]
