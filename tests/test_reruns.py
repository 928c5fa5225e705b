"""What runs again after a change or damage, on users' files and a tiny model."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from running import force, planned_jobs, probegeom, save_text_domain

AFTER_PROBES = dict.fromkeys(["evaluate", "compare", "pooled_probe", "controls", "regress"], 1)
AFTER_PROBES["report"] = 1
ONE_NEW_DOMAIN = {"domains": 1, "extract": 1, "probe": 1, "covariance": 1} | AFTER_PROBES
STUDY = ["data.path=data", "model.name=model", "model.dtype=float32", "tracking.enabled=false"]


def run(folder, *overrides, **options):
    return probegeom(folder, "run", *STUDY, *overrides, draw=False, **options)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tiny_llama):
    folder = tmp_path_factory.mktemp("finished")
    shutil.copytree(tiny_llama, folder / "model")
    for name in ("cities", "fiction", "uses"):
        save_text_domain(folder / "data", name)
    run(folder)
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy", symlinks=True)


def summary(folder):
    return pd.read_csv(folder / "results/latest/summary.csv")


def test_a_new_estimator_or_probe(folder):
    assert planned_jobs(folder, *STUDY, "covariance=oas") == {
        "compare": 1,
        "regress": 1,
        "report": 1,
    }
    assert planned_jobs(folder, *STUDY, "probe=lda") == {"probe": 1} | AFTER_PROBES


def test_a_touch_or_a_move(folder):
    for path in [*(folder / "data").iterdir(), *folder.glob("results/domains/*/*")]:
        path.touch()
    (folder / "elsewhere").mkdir()
    for name in ("data", "model"):
        (folder / name).rename(folder / "elsewhere" / name)
    moved = ["data.path=elsewhere/data", "model.name=elsewhere/model"]
    assert planned_jobs(folder, *moved, *STUDY[2:]) == {}


def test_a_changed_text_or_label(folder):
    path = folder / "data" / "uses.csv"
    rows = pd.read_csv(path)
    rows.assign(label=1 - rows["label"]).to_csv(path, index=False)
    assert planned_jobs(folder, *STUDY) == {
        k: n for k, n in ONE_NEW_DOMAIN.items() if k != "extract"
    }
    rows.assign(text=rows["text"] + "!").to_csv(path, index=False)
    assert planned_jobs(folder, *STUDY) == ONE_NEW_DOMAIN


def test_an_added_domain_is_the_only_one_extracted_and_pruning_keeps_what_is_needed(folder):
    first = (folder / "results/latest").resolve()
    kept = {path: path.stat().st_mtime_ns for path in folder.glob("results/activations/*/*")}
    save_text_domain(folder / "data", "ethics")
    assert planned_jobs(folder, *STUDY) == ONE_NEW_DOMAIN
    run(folder)
    assert kept == {path: path.stat().st_mtime_ns for path in kept}

    (folder / "results/notes").mkdir()
    (folder / "results/latest").resolve().rename(folder / "results/notes/mine")
    assert "Freed" in probegeom(folder, "cache", "--prune").stdout
    assert set(folder.glob("results/activations/*/*")) == set(kept)
    assert (folder / "results/notes/mine/report.html").exists()
    assert (first / "report.html").exists()
    (folder / "data" / "ethics.csv").unlink()
    assert planned_jobs(folder, *STUDY, "covariance=oas") == {
        "compare": 1,
        "regress": 1,
        "report": 1,
    }


def test_damage_is_recomputed_or_reported(folder):
    truncated, altered = sorted(folder.glob("results/covariance/*/layer2-split0-total*"))[:2]
    truncated.write_bytes(truncated.read_bytes()[:100])
    altered.write_bytes(altered.read_bytes()[:-8] + bytes(8))
    done = run(folder, "covariance=oas", check=False)
    assert truncated.stat().st_size > 100
    assert done.returncode == 1
    assert f"{altered.name} is missing or damaged" in done.stderr.splitlines()[-1]
    run(folder, "covariance=oas")


@pytest.mark.parametrize(
    ("rules", "untouched"),
    [
        (["probe"], {"domains", "activations", "covariance"}),
        (["extract"], {"domains"}),
        (["domains", "extract"], set()),
    ],
)
def test_forcing_computes_a_stage_and_all_that_follows(folder, finished, rules, untouched):
    before = {path: path.read_text() for path in folder.glob("results/*/*/stage.json")}
    force(folder, STUDY, rules)
    same = {path for path, record in before.items() if path.read_text() == record}
    assert same == {path for path in before if path.parts[-3] in untouched}
    pd.testing.assert_frame_equal(summary(folder), summary(finished), atol=1e-9)


def test_an_edited_table_is_set_aside_when_it_is_written_again(folder, finished):
    for name in ("summary.csv", "pairs.csv"):
        (folder / "results/latest" / name).write_text("edited")
    run(folder)
    kept = [path.read_text() for path in folder.glob("results/latest/*.changed-*")]
    assert kept == ["edited"] * 2
    pd.testing.assert_frame_equal(summary(folder), summary(finished))


def test_the_cache_sees_and_prunes_a_folder_that_lost_its_record(folder):
    orphan = folder / "results/activations/left-0123456789ab"
    orphan.mkdir()
    (orphan / "activations.safetensors").write_bytes(bytes(2_000_000))
    assert "would free 2.0 MB" in probegeom(folder, "cache").stdout
    probegeom(folder, "cache", "--prune")
    assert not orphan.exists()
    assert planned_jobs(folder, *STUDY) == {}


@pytest.mark.journey
def test_two_runs_in_one_folder_corrupt_nothing(folder, finished):
    for stage in ("activations", "probe", "evaluate", "compare", "regress", "studies"):
        shutil.rmtree(folder / "results" / stage)
    command = [sys.executable, "-m", "probegeom", "run", *STUDY]
    runs = [subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) for _ in "ab"]
    for one in runs:
        _, printed = one.communicate()
        assert one.returncode == 0 or "lock" in printed
    assert 0 in [one.returncode for one in runs]
    pd.testing.assert_frame_equal(summary(folder), summary(finished), atol=1e-6)


def test_inspect_prints_the_rows_as_its_settings_read_them(folder):
    lines = probegeom(folder, "inspect", "data/uses.csv", "--jsonl", "data.positive_label=0").stdout
    rows = pd.read_csv(folder / "data" / "uses.csv")
    assert [json.loads(line) for line in lines.splitlines()] == rows.assign(
        label=1 - rows["label"]
    ).to_dict("records")
