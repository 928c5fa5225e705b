"""What users rely on, recorded in the JSON files beside this one.

Outputs' numbers and extraction's keys need a pin. `pytest tests/released --pin` adds new ones,
and never changes or removes an entry. A name is pinned by hand, and only if a user doc shows it.
"""

import inspect
import json
import re
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from fixed_inputs import ARRAYS, TEXT, TOYS, save_inputs, unrendered_figures
from running import probegeom
from safetensors.numpy import load_file

import probegeom as pg

ROOT = Path(__file__).parents[2]
RULES = {"extract", "probe", "covariance", "evaluate", "compare", "regress", "pooled_probe"}
RULES |= {"controls", "report", "score", "steering_vectors", "steer", "output_space", "concepts"}
RULES |= {"intervene"}
ONE_ESTIMATOR = ["covariance=oas", "covariance.scopes=total", "splits=1"]
# These toy experiments seed their weights or split their rows by a hash of computed numbers, whose
# last bit differs between processors. The five others hold the stage's numbers.
DEPENDS_ON_CPU = ("linear_vs_relu-", "absolute_value-", "probes-", "superposition-")
DEPENDS_ON_CPU += ("monitors-",)  # The study's tables have timings.
NOT_NUMBERS = ("stage.json", "study.json", "report.html", "passages.json", "tokens.bfloat16")
NOT_NUMBERS += ("seconds.safetensors",)
STUDIES = {
    "text": [*TEXT, *ONE_ESTIMATOR, "pooling=last,mean", "data.prompt=null,Speak.", "probe=ridge"],
    "arrays": [
        *ARRAYS,
        "study.probes=own_probe.npy",
        "probe=glob(*)",
        "protocol=held_out,in_sample",
    ],
    "budget": [*ARRAYS, "study=budget", "study.labels=[0,8]", "study.draws=4"],
    "monitors": [*TEXT, "study=monitors", "splits=1", "study.question=Why", "study.pad_words=8"],
    "checkpoints": [*TEXT, "study=checkpoints", "splits=1", "study.models=./model"],
    "simulation": ["study=simulation", "study.rows=500"],
    "concepts": [
        "study=concepts",
        "model.name=./model",
        "study.pairs=pairs",
        "study.text=prose.txt",
    ],
    "erasure": [*ARRAYS, "study=erasure", "study.general=2", "study.specific=1"],
    "steering": [
        *TEXT,
        *ONE_ESTIMATOR,
        "study=steering",
        "study.prompts=sentiment",
        "study.kl=0.05",
    ],
    "superposition": ["study=superposition", "study.device=cpu", *TOYS],
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pinned")
    save_inputs(folder)
    with unrendered_figures():
        for name, overrides in STUDIES.items():
            probegeom(folder, "run", f"name={name}", "tracking.enabled=false", *overrides)
    return folder / "results"


def recorded(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())


@pytest.fixture
def pinned(request):
    def read(name, found):
        pins = recorded(name)
        if request.config.getoption("--pin"):
            pins = found | pins
            lines = [f" {json.dumps(key)}: {json.dumps(pins[key])}" for key in sorted(pins)]
            Path(__file__).with_name(f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        assert set(found) <= set(pins), "Record these with `pytest tests/released --pin`."
        return pins

    return read


def outputs(results, stage="*"):
    """Each output's folder, by its stage and key."""
    folders = (path.parent for path in results.glob(f"{stage}/*-*/stage.json"))
    return {f"{one.parent.name}/{one.name.rpartition('-')[2]}": one for one in folders}


def uses_torch(folder):
    inputs = json.loads((folder / "stage.json").read_text())["inputs"].values()
    own = folder.parent.name in ("activations", "output_space", "toy_models")
    return own or any(uses_torch(folder.parents[1] / one) for one in inputs)


def numbers_in(path):
    if path.suffix == ".safetensors":
        return np.concatenate([array.ravel() for _, array in sorted(load_file(path).items())])
    if path.suffix == ".json":
        return np.array(re.findall(r"(?<= )-?\d[\d.e+-]*", path.read_text()), dtype=float)
    table = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    return table.select_dtypes("number").to_numpy(dtype=float).ravel()


def fingerprint(folder):
    """For each file, two sums that depend on the size and place of every number. They ignore
    signs, which are arbitrary in eigenvectors, and large numbers do not drown small ones."""
    found = []
    for path in sorted(folder.glob("*.*")):
        if path.name not in NOT_NUMBERS:
            sizes = np.log1p(np.abs(np.nan_to_num(numbers_in(path), nan=-7, posinf=9, neginf=9)))
            found += [sizes.sum(), sizes @ np.cos(np.arange(len(sizes))) ** 2]
    return [float(f"{value:.8g}") for value in found]


def test_an_output_keeps_its_numbers_as_long_as_it_keeps_its_key(results, pinned):
    """A key holds the stage's version, so other numbers need a new version."""
    folders = outputs(results)
    found = {name: fingerprint(folder) for name, folder in folders.items()}
    golden = pinned("numbers", found)
    for name, numbers in found.items():
        folder = folders[name]
        if not folder.name.startswith(DEPENDS_ON_CPU):
            # Where PyTorch computes in float32, a processor's rounding may reorder two scores.
            tolerance = 1e-4 if uses_torch(folder) else 1e-6
            assert numbers == pytest.approx(golden[name], rel=tolerance, abs=1e-6), name


def test_extraction_keeps_its_keys(results, pinned):
    found = {
        name: json.loads((folder / "stage.json").read_text())["settings"]
        for stage in ("activations", "output_space")
        for name, folder in outputs(results, stage).items()
    }
    found = {
        name: {k: v for k, v in one.items() if k in ("layer", "pooling", "part")}
        for name, one in found.items()
    }
    assert pinned("extraction_keys", found) == found


def test_tables_keep_their_columns(results):
    for table, columns in recorded("columns").items():
        study, name = table.split()
        (path,) = results.glob(f"studies/{study}-*/{name}")
        assert set(columns) <= set(pd.read_csv(path, nrows=0)), table


def test_settings_keep_their_keys_and_presets_their_values():
    presets = {
        path.relative_to(ROOT / "conf").as_posix(): yaml.safe_load(path.read_text())
        for path in ROOT.glob("conf/**/*.yaml")
    }
    for entry, value in recorded("settings").items():
        assert reduce(getitem, entry.split(), presets) == value, entry


def test_commands_keep_their_flags_and_the_workflow_its_rules():
    for command, flags in recorded("commands").items():
        usage = probegeom(".", command, "-h").stdout
        assert set(flags) <= set(re.findall(r"^  (--[\w-]+)", usage, re.MULTILINE)), command
    workflow = "".join(path.read_text() for path in ROOT.glob("workflow/rules/*.smk"))
    assert set(re.findall(r"^rule (\w+):", workflow, re.MULTILINE)) >= RULES


def test_the_library_keeps_its_names_arguments_and_fields(results):
    (study,) = results.glob("studies/arrays-*")
    point = min(study.glob("probes/*logistic*held_out"))
    rows = np.load(results.parent / "arrays/a.npz")["layer_5"]
    features, saved = pg.SparseFeatures(2, density=1), pg.load_probes(point)["a"]
    instances = {
        "Covariance": pg.estimate_covariance(rows),
        "Detector": pg.fit_detector(point),
        "Domain": pg.read_domain(results.parent / "texts/a.csv"),
        "Evaluation": pg.fit_detector(point).evaluate(rows),
        "Prediction": pg.predict(point, rows),
        "Probe": saved.layers[5],
        "SavedProbes": saved,
        "SparseFeatures": features,
        "ToyModel": pg.train_toy_models(features, n_hidden=1, steps=1)[0],
    }
    for entry, arguments in recorded("library").items():
        owner, _, name = entry.rpartition(".")
        assert owner or name in pg.__all__
        thing = getattr(instances[owner] if owner else pg, name)
        if arguments:
            assert arguments.items() <= arguments_of(thing).items(), entry


def arguments_of(function):
    """Each one's position, or else its kind, and its default."""
    found = {}
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        default = "required" if one.default is one.empty else repr(one.default)
        position = place if one.kind is one.POSITIONAL_OR_KEYWORD else one.kind.description
        found[one.name] = [position, default]
    return found
