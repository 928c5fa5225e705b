"""The tutorials and the examples in the docs, in empty folders and one of them from a wheel."""

import os
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import unicodedata
import zipfile
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from fixed_inputs import unrendered_figures
from running import launch, probegeom
from synthetic import save_domains

from probegeom.pipeline.config import compose_sweep
from probegeom.pipeline.locations import WORKFLOW_ROOT

PAGES = [WORKFLOW_ROOT / "README.md", *sorted(WORKFLOW_ROOT.glob("docs/**/*.md"))]
reference = SimpleNamespace(**runpy.run_path(str(WORKFLOW_ROOT / "docs/generate_reference.py")))


def name_of(page):
    return page.relative_to(WORKFLOW_ROOT).as_posix()


def blocks(page, language):
    text = (WORKFLOW_ROOT / "docs" / page).read_text()
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


@pytest.mark.journey
def test_the_tutorial_and_the_library_examples_run_from_a_wheel(tmp_path):
    def python(*arguments):
        subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True)

    folder, site = tmp_path / "empty", tmp_path / "site"
    folder.mkdir()
    environment = os.environ | {"PYTHONPATH": str(site)}
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, WORKFLOW_ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)

    python("-c", blocks("start/tutorial.md", "python"))
    *looks, run = (shlex.split(line)[1:] for line in blocks("start/tutorial.md", "sh").splitlines())
    launch(folder, *run, env=environment)
    logs = "".join(path.read_text() for path in folder.glob(".snakemake/log/*"))
    assert str(site / "probegeom" / "bundle") in logs
    assert (folder / "results/latest/report.html").exists()
    # One process, so that PyTorch is imported once.
    first = f"""
import sys, probegeom
assert "torch" not in sys.modules
from probegeom.cli import main
for words in {looks}:
    main(words)
"""
    python("-c", first + blocks("guides/library.md", "python"))


@pytest.mark.journey
def test_chats_are_flagged_as_in_plain_transformers_and_on_the_next_model(tmp_path):
    def python(code):
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)

    python(blocks("start/flagging.md", "python"))
    commands = blocks("start/flagging.md", "sh").splitlines()
    assert len(commands) == 4
    with unrendered_figures():
        for line in commands:
            probegeom(tmp_path, *shlex.split(line)[1:])
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert scores.groupby("label")["flagged"].mean().round().tolist() == [0, 1]
    assert (tmp_path / "tokens.html").read_text().count("<article>") == len(scores)

    same = """
import sys
assert "probegeom" not in sys.modules
import probegeom as pg
ours = pg.load_detector("rude.safetensors", dtype="float32")
assert abs(ours.score([chat])[0] - score) < 1e-3
assert abs(ours.token_scores([chat])[0]["score"] - token_scores.numpy()).max() < 1e-3
"""
    library, start, plain = blocks("guides/detectors.md", "python").partition("import json")
    watched = """
replies = tokenizer.batch_decode(output[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
whole = [[*asked, {"role": "assistant", "content": said}] for asked, said in zip(chats, replies)]
assert abs(detector.score(whole) - watch.scores).max() < 1e-3
"""
    python(start + plain + same + library + blocks("guides/generation.md", "python") + watched)

    with unrendered_figures():
        for line in blocks("start/next-checkpoint.md", "sh").splitlines():
            probegeom(tmp_path, *shlex.split(line)[1:])
    carried = pd.read_csv(tmp_path / "carried.csv")
    assert carried.groupby("label")["flagged"].mean().round().tolist() == [0, 1]
    assert len(pd.read_csv(tmp_path / "results/latest/means.csv")) == 2


@pytest.mark.journey
def test_an_inspect_log_leads_to_the_ids_of_flagged_samples(tmp_path):
    def python(code):
        homes = dict.fromkeys(("XDG_DATA_HOME", "XDG_CACHE_HOME"), str(tmp_path / ".home"))
        command = [sys.executable, "-c", code]
        subprocess.run(command, cwd=tmp_path, env=os.environ | homes, check=True)

    writing, start, looking = blocks("guides/inspect.md", "python").partition("import pandas")
    python(blocks("start/flagging.md", "python") + writing)
    with unrendered_figures():
        for line in blocks("guides/inspect.md", "sh").splitlines():
            probegeom(tmp_path, *shlex.split(line)[1:])
    python(f"{start}{looking}assert worst.output.completion == scores['text'].iloc[0]")
    chats = pd.read_json(tmp_path / "new.jsonl", lines=True).rename("new-{}".format)
    flagged = pd.read_csv(tmp_path / "scores.csv", index_col="id")["flagged"]
    assert sorted(flagged.index) == sorted(chats.index)
    shares = flagged.groupby(chats["label"]).mean().round()
    assert shares.to_dict() == {"polite": 0, "rude": 1}


@pytest.mark.journey
def test_the_steering_recipe_has_the_studys_effect_in_plain_transformers(tmp_path):
    (tmp_path / "prompts.csv").write_text(blocks("studies/steering.md", "csv"))
    small = ["data.domains=cities", "data.max_rows=60", "study.random=1", "study.neutral_tokens=48"]
    own = ["model=smollm2-135m-instruct", "layers=15", "study.prompts=prompts.csv", "study.kl=0.05"]
    with unrendered_figures():
        probegeom(tmp_path, "run", "study=steering", *own, *small, "tracking.enabled=false")
    same = """
import pandas, sys
assert "probegeom" not in sys.modules
good, bad = tokenizer.encode(" good bad")
with model.model.layers[about["layer"] - 1].register_forward_hook(steer):
    logits = model(**tokenizer("The film was really", return_tensors="pt")).logits[0, -1]
effects = pandas.read_csv("results/latest/effects.csv")
first = effects.query("direction == 'mean_difference'").iloc[0]
assert abs(logits[good] - logits[bad] - first["added"]) < 1e-3 < abs(first["effect"])
"""
    recipe = blocks("studies/steering.md", "python")
    subprocess.run([sys.executable, "-c", recipe + same], cwd=tmp_path, check=True)


@pytest.mark.journey
@pytest.mark.parametrize("page", ["studies/concepts.md", "studies/superposition.md"])
def test_a_studys_example_in_python_runs(page):
    subprocess.run([sys.executable, "-c", blocks(page, "python")], check=True)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_compose(page):
    text = page.read_text()
    for command in re.findall(r"(?:^|`)probegeom run ([^`#\n[][^`#\n]*)", text, re.MULTILINE):
        words = shlex.split(command.partition(" -- ")[0].removeprefix("-- "))
        assert compose_sweep([word for word in words if "=" in word and word[0] != "-"])


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.__name__)
def test_the_reference_is_what_the_code_says(page):
    assert reference.path_of(page).read_text() == reference.text_of(page), "Run `make docs`."


@pytest.mark.parametrize("contents", ["README.md", "zensical.toml"])
def test_every_page_is_listed(contents):
    listed = set(re.findall(r"docs/[\w/-]+\.md", (WORKFLOW_ROOT / contents).read_text()))
    assert listed == set(map(name_of, PAGES[1:]))


def anchors(text):
    """As GitHub forms them: a heading's letters and digits, and a number on each repetition."""
    prose = re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)
    seen = Counter()
    for heading in re.findall(r"^#{1,6} +(.*\S)", prose, re.MULTILINE):
        shown = re.sub(r"\]\([^)]*\)", "", heading).lower().replace(" ", "-")
        name = "".join(one for one in shown if one == "-" or is_word_character(one))
        yield f"{name}-{seen[name]}" if seen[name] else name
        seen[name] += 1


def is_word_character(character):
    return unicodedata.category(character).startswith(("L", "M", "Nd", "Pc"))


def test_anchors_are_those_of_github():
    page = "# R², `cv_auroc` and [Σ](a.md)?\n```sh\n# a comment\n```\n## 1. Go: on\n### 1. Go on\n"
    assert list(anchors(page)) == ["r-cv_auroc-and-σ", "1-go-on", "1-go-on-1"]


@pytest.mark.parametrize("page", [*PAGES, WORKFLOW_ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_to_a_page_and_its_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
            broken.append(link)
    assert not broken


@pytest.mark.journey
def test_the_examples_of_extending_work_in_a_copy_of_the_source(tmp_path):
    code = tmp_path / "code"
    for name in ("src", "conf", "workflow", "profiles"):
        shutil.copytree(WORKFLOW_ROOT / name, code / name)
    shutil.copy(WORKFLOW_ROOT / "Snakefile", code)
    text = (WORKFLOW_ROOT / "docs/development/extending.md").read_text()
    for mark, name, body in re.findall(r"^```\w+\n(#|---) (\S+)\n(.*?)^```", text, re.S | re.M):
        (code / name).parent.mkdir(exist_ok=True)
        content = body if mark == "#" else (code / name).read_text()
        for hunk in body.split("@@\n") if mark == "---" else []:
            old, new = ("".join(re.findall(rf"^[ {sign}](.*\n)", hunk, re.M)) for sign in "-+")
            assert content.count(old) == 1
            content = content.replace(old, new)
        (code / name).write_text(content)

    domains, _ = save_domains(tmp_path / "arrays", n_domains=3)
    run = partial(launch, tmp_path, "run", "data.path=arrays", "tracking.enabled=false")
    environment = os.environ | {"PYTHONPATH": str(code / "src")}
    run("probe=median_difference", "covariance.methods=clipped", "splits=1", env=environment)
    summary = pd.read_csv(tmp_path / "results/latest/summary.csv").set_index("predictor")
    assert set(summary.loc["mahalanobis", "covariance"]) == {"clipped"}
    assert summary.loc["agreement", "n_pairs"] == 6
    assert "Agreement" in (tmp_path / "results/latest/report.html").read_text()
    run("study=norms", env=environment)
    expected = [np.linalg.norm(rows, axis=1).mean() for rows in domains.values()]
    assert list(pd.read_csv(tmp_path / "results/latest/summary.csv")["norm"]) == pytest.approx(
        expected
    )


def test_the_path_of_a_row_names_what_is_there():
    steps = re.findall(
        r"`([\w.]+)` in `([\w/]+\.py)` \|",
        (WORKFLOW_ROOT / "docs/development/architecture.md").read_text(),
    )
    assert len(steps) >= 15
    for name, file in steps:
        pkgutil.resolve_name(f"probegeom.{file.removesuffix('.py').replace('/', '.')}:{name}")
