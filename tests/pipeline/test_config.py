from functools import reduce

import pytest
from synthetic import save_domains

from probegeom.activations.settings import ModelSettings
from probegeom.errors import InputError
from probegeom.pipeline.config import compose_sweep
from probegeom.pipeline.locations import CONFIG_DIR_VARIABLE, WORKFLOW_ROOT
from probegeom.pipeline.overrides import read_overrides
from probegeom.pipeline.study import SweepSettings, plan_study
from probegeom.probing.in_memory import ALL_ESTIMATORS
from probegeom.probing.settings import WEAK_AUROC, CovarianceSettings, ProbeChoice
from probegeom.studies import find_study
from probegeom.studies.transfer.plan import TransferSettings

PRESETS = [f"{path.parent.name}={path.stem}" for path in WORKFLOW_ROOT.glob("conf/*/*.yaml")]


def swept(*overrides):
    return [point.swept for point in compose_sweep(overrides)]


def validated(point):
    found = {}
    for settings in (SweepSettings, find_study(point.config["study"]["kind"]).settings):
        given = {key: point.config[key] for key in settings.model_fields}
        found |= settings.checked(given).model_dump()
    return found


@pytest.mark.parametrize("preset", sorted(PRESETS))
def test_every_preset_composes_and_is_valid(preset):
    for point in compose_sweep([preset]):
        assert validated(point)["study"]["kind"] == point.config["study"]["kind"]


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
        ("name=1798732180.123", ["1798732180.123"]),
        ("model.revision=2290e62,0123456,1.10,1.1", ["2290e62", "0123456", "1.10", "1.1"]),
        ("model.revision=22e9062", ["22e9062"]),
        ("data.true_column=True", ["True"]),
        ("data.positive_label=1,1.0,true", [1, "1.0", "true"]),
        ("data.domains=[1_0,'10',1e1,nan]", [["1_0", "10", "1e1", "nan"]]),
        ("data.domains=[1.10],[1.1]", [["1.10"], ["1.1"]]),
        ("data.families={2024_01:007}", [{"2024_01": "007"}]),
        ("data.max_rows=1_000,1e4", [1000, 10_000]),
        ("model.trust_remote_code=false,True", [False, True]),
        ("probe.C=0.31622776601683794", [[0.31622776601683794]]),
        ("probe.C=[1e-3,0.31622776601683794]", [[0.001, 0.31622776601683794]]),
        ("probe.C=1e-3,0.31622776601683794", [[0.001], [0.316227766017]]),
        ("layers=[1_0,50%]", [[10, "50%"]]),
        ("name=null", [None]),
    ],
)
def test_text_keeps_its_spelling_and_a_number_its_value(override, values):
    key = override.partition("=")[0]
    points = compose_sweep([override, "data.path=rows.csv"])
    assert [reduce(dict.get, key.split("."), validated(point)) for point in points] == values


def test_a_studys_settings_and_a_commands_keep_their_spelling_too():
    overrides = [
        "study=steering",
        "study.text=1.10",
        "study.reading.sheet=2024_01",
        "study.kl=1e-2",
    ]
    study = validated(compose_sweep(overrides)[0])["study"]
    assert (study["text"], study["reading"]["sheet"], study["kl"]) == ("1.10", "2024_01", [0.01])
    given = read_overrides(["name=1e3", "max_tokens=1e3", "trust_remote_code=false"], {})
    model = ModelSettings.checked({key: value for key, (value,) in given.items()})
    assert (model.name, model.max_tokens, model.trust_remote_code) == ("1e3", 1000, False)


def test_a_spelling_survives_an_interpolation_and_names_its_point():
    points = compose_sweep(["model.revision=2290e62,1.10", "name=at-${model.revision}"])
    assert [validated(point)["name"] for point in points] == ["at-2290e62", "at-1.10"]
    assert [validated(point)["model"]["revision"] for point in points] == ["2290e62", "1.10"]
    assert [point.swept["model.revision"] for point in points] == ["2290e62", "1.10"]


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


def test_swept_numbers_and_flags_name_their_points_by_value(in_empty_folder):
    save_domains(in_empty_folder / "arrays", n_domains=3)
    overrides = ["data.path=arrays", "probe.C=1e-3,0.001,1", "data.even_classes=true,false"]
    planned = plan_study(overrides, find_study)
    found = [
        tuple(point.swept.values()) for point in planned.plan.tasks[planned.report].stage.points
    ]
    assert repr(found) == repr([(0.001, True), (0.001, False), (1, True), (1, False)])
