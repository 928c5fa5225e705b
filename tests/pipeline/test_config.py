from functools import reduce
from typing import get_args

import pytest

from probegeom.activations.settings import ModelSettings
from probegeom.data.sources import DataSettings
from probegeom.errors import InputError
from probegeom.pipeline.config import compose_sweep
from probegeom.pipeline.locations import CONFIG_DIR_VARIABLE, WORKFLOW_ROOT
from probegeom.pipeline.overrides import TEXT_KEYS
from probegeom.pipeline.study import TrackingSettings
from probegeom.probing.in_memory import ALL_ESTIMATORS
from probegeom.probing.settings import WEAK_AUROC, CovarianceSettings, ProbeChoice
from probegeom.studies import find_study
from probegeom.studies.transfer.plan import TransferSettings

PRESETS = [f"{path.parent.name}={path.stem}" for path in WORKFLOW_ROOT.glob("conf/*/*.yaml")]


def swept(*overrides):
    return [point.swept for point in compose_sweep(overrides)]


@pytest.mark.parametrize("preset", sorted(PRESETS))
def test_every_preset_composes_and_is_valid(preset):
    for point in compose_sweep([preset]):
        settings = find_study(point.config["study"]["kind"]).settings
        checked = settings.checked({key: point.config[key] for key in settings.model_fields})
        assert checked.study.kind == point.config["study"]["kind"]


@pytest.mark.parametrize("kind", ["logistic", "ridge", "lda"])
def test_the_librarys_defaults_are_the_configs(kind):
    config = compose_sweep([f"probe={kind}"])[0].config
    configured = TransferSettings.checked(
        {key: config[key] for key in TransferSettings.model_fields}
    )
    assert ModelSettings(name=configured.model.name) == configured.model
    assert ProbeChoice(probe={"kind": kind}).probe == configured.probe
    assert CovarianceSettings(methods=ALL_ESTIMATORS) == configured.covariance
    assert configured.study.weak_auroc == WEAK_AUROC


def test_commas_ranges_and_globs_multiply():
    assert swept("probe=logistic,lda", "seed=range(2)", "layers=[6,8]") == [
        {"probe": probe, "seed": seed} for probe in ("logistic", "lda") for seed in (0, 1)
    ]
    assert swept("probe=glob(l*)") == [{"probe": "lda"}, {"probe": "logistic"}]
    assert swept("layers=[1,2],[3]") == [{"layers": [1, 2]}, {"layers": [3]}]
    assert swept("seed=1,1") == [{}]


def test_a_key_of_one_preset_sweeps_only_that_preset():
    assert swept("probe=logistic,lda", "probe.C=1,10") == [
        {"probe": "logistic", "probe.C": 1},
        {"probe": "logistic", "probe.C": 10},
        {"probe": "lda"},
    ]


def test_a_float_range_does_not_drift():
    amounts = [
        one["covariance.shrinkage"] for one in swept("covariance.shrinkage=range(0,0.35,0.1)")
    ]
    assert amounts == [0, 0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("typed", "value"),
    [("my models/a", "my models/a"), ("données (2)/é", "données (2)/é"), ("'a,b'", "a,b")],
)
def test_a_path_arrives_as_typed(typed, value):
    assert compose_sweep([f"model.name={typed}"])[0].config["model"]["name"] == value


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("name=2024_01_15", ["2024_01_15"]),
        ("model.revision=2290e62,0123456,1.10", ["2290e62", "0123456", "1.10"]),
        ("data.true_column=True", ["True"]),
        ("data.domains=[1_0,'10',1e1,nan]", [["1_0", "10", "1e1", "nan"]]),
        ("data.families={2024_01:007}", [{"2024_01": "007"}]),
        ("data.max_rows=1_000", [1000]),
        ("name=null", [None]),
    ],
)
def test_text_keeps_its_spelling(override, values):
    key = override.partition("=")[0]
    points = compose_sweep([override])
    assert [reduce(dict.get, key.split("."), point.config) for point in points] == values


def test_every_setting_that_takes_any_text_is_known_to_be_text():
    sections = {"model": ModelSettings, "data": DataSettings, "tracking": TrackingSettings}
    kinds = [path.stem for path in WORKFLOW_ROOT.glob("conf/study/*.yaml")]
    studies = [("study", find_study(k).settings.model_fields["study"].annotation) for k in kinds]
    free = {
        f"{section}.{name}"
        for section, settings in [*sections.items(), *studies]
        for name, field in settings.model_fields.items()
        if field.annotation is str or str in get_args(field.annotation)
    }
    refusing_numbers = {"model.device", "study.device", "study.prompts"}
    assert {key for key in free if not TEXT_KEYS.fullmatch(key)} == refusing_numbers


def test_a_deeply_nested_override_is_refused():
    with pytest.raises(InputError, match="nested over the limit"):
        compose_sweep(["layers=" + "[" * 3000 + "]" * 3000])


def test_a_users_presets_and_saved_sweep(tmp_path, monkeypatch):
    for name, text in {
        "model/gpt2.yaml": "name: lab/own-gpt2",
        "experiment/mine.yml": "# @package _global_\nsplits: 5\n"
        "hydra: {sweeper: {params: {seed: 'range(3)', pooling: 'last,mean'}}}",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    monkeypatch.setenv(CONFIG_DIR_VARIABLE, str(tmp_path))
    points = compose_sweep(["+experiment=mine", "model=gpt2", "pooling=mean"])
    assert [point.swept for point in points] == [{"seed": 0}, {"seed": 1}, {"seed": 2}]
    config = points[0].config
    assert (config["name"], config["splits"], config["pooling"]) == ("mine", 5, "mean")
    assert config["model"]["name"] == "lab/own-gpt2"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["layer=6"], "Unknown setting 'layer'. Did you mean 'layers'"),
        (["+typo=1"], "Unknown setting 'typo'"),
        (["model.dtpe=float32"], "Did you mean 'model.dtype'"),
        (["probe=lda", "probe.C=1"], "Unknown setting 'probe.C'"),
        (["probe=logistc"], "no probe preset 'logistc'. Did you mean 'logistic'"),
        (["model=openai-community/gpt2"], "use model.name="),
        (["gpt2"], "Write key=value"),
        (["layers=[6,"], "Cannot read"),
        (["seed=1", "seed=2"], "set twice"),
        (["seed=interval(0,1)"], "interval"),
        (["probe=glob(z*)"], "matches no value"),
        (["seed=range(1000000000)"], "more than 1000 points"),
        (["seed=range(100)", "splits=range(1,50)"], "more than 1000 points"),
    ],
)
def test_a_bad_override_is_explained(overrides, message):
    with pytest.raises(InputError, match=message):
        compose_sweep(overrides)
