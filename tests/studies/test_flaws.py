"""What a study says of noise, copies, outliers and confounds, and that clean data draws none."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from fixed_inputs import SMALL_STUDY, save_inputs
from running import probegeom
from synthetic import related_domains

from probegeom.data.domain import Row
from probegeom.geometry.outliers import dead_features, huge_rows
from probegeom.probing.protocol import Protocol

DOMAINS, LABELS = related_domains(n_domains=4, n_rows=300)
Y = LABELS["d0"]


def run(folder, domains, *overrides):
    """The terminal's warnings, its whole output, and the report."""
    (folder / "arrays").mkdir(exist_ok=True)
    for name, rows in domains.items():
        np.savez(folder / f"arrays/{name}.npz", layer_5=rows, labels=Y)
    settings = ["data.path=arrays", "covariance=oas", "tracking.enabled=false", *overrides]
    printed = probegeom(folder, "run", *settings).stdout
    page = html.unescape((folder / "results/latest/report.html").read_text())
    warnings = re.findall(r"^Warning: (.*)", printed, re.MULTILINE)
    assert re.findall(r'"warning">Warning: (.*?)</p>', page) == warnings
    return warnings, printed, page


def test_clean_data_draws_no_warning_and_the_headline_gives_its_yardsticks(tmp_path):
    warnings, printed, page = run(tmp_path, DOMAINS)
    assert warnings == []
    assert "Note:" not in printed
    row = pd.read_csv(tmp_path / "results/latest/summary.csv").iloc[0]
    pairs = pd.read_csv(tmp_path / "results/latest/pairs.csv")
    assert row["transfer_auroc"] == pytest.approx(pairs["auroc"].mean())
    assert row["worst_transfer_auroc"] == pytest.approx(
        pairs.groupby("target")["auroc"].mean().min()
    )
    assert re.search(rf"^Mahalanobis cosine .* {row['mae_held_out']:.3f}$", printed, re.MULTILINE)
    assert re.search(rf"^Guessing the mean +{row['mae_constant']:.3f}$", printed, re.MULTILINE)
    assert "Similarity seems to predict" in printed
    assert "95% interval" not in page


@pytest.mark.parametrize("protocol", ["held_out", "in_sample"])
def test_noise_explains_nothing(tmp_path, protocol):
    rng = np.random.default_rng(0)
    noise = {name: rng.normal(size=(300, 64)) for name in DOMAINS}
    warnings, printed, _ = run(tmp_path, noise, f"protocol={protocol}")
    assert "says nothing reliable" in printed
    assert "about chance" in printed
    assert "little more than sampling noise" in " ".join(warnings)
    further = {"held_out": "no better than guessing", "in_sample": "no higher than shuffled"}
    assert further[protocol] in " ".join(warnings)
    shuffled = re.findall(r"([\d.]+) for the same protocol on shuffled labels", printed)
    assert [float(one) > 0.5 for one in shuffled] == [True] * (protocol == "in_sample")


def test_a_negative_slope_is_named(tmp_path):
    # Each target's scored half has its labels turned round.
    (split,) = Protocol.of("held_out", 1, 0).apply([Row("", 0, str(i)) for i in range(300)]).splits
    (tmp_path / "arrays").mkdir()
    for name, rows in DOMAINS.items():
        given = {"labels": Y ^ split.evaluation, "groups": np.arange(300)}
        np.savez(tmp_path / f"arrays/{name}.npz", layer_5=rows, **given)
    warnings, printed, _ = run(tmp_path, {}, "splits=1")
    assert warnings[0].startswith("The slope is negative")
    assert "says nothing reliable" in printed


def test_planted_flaws_are_each_mended_and_named(tmp_path):
    domains = {name: rows.copy() for name, rows in DOMAINS.items()}
    rng = np.random.default_rng(0)
    domains["d0"] = np.tile(rng.normal(size=(60, 24)), (5, 1)) + 1e-5 * rng.normal(size=(300, 24))
    domains["d1"][[7, 20]] *= [[200], [100]]
    domains["d2"][:, 3] = 1 + 2**-7 * (np.arange(300) % 50 == 0)
    _, printed, page = run(tmp_path, domains)
    joined, huge, dead = re.findall(r"^Note: (.*)", printed, re.MULTILINE)
    assert "the 300 rows of d0 count as 60 groups" in joined
    assert huge.endswith("not fitted on: d1 (2).")
    assert dead.endswith("no weight: d2 (3).")
    assert "row 7" in page
    assert "tpr_at_1pct_fpr is empty" in page
    table = pd.read_csv(tmp_path / "results/latest/domains.csv").groupby("domain")
    assert table["auroc"].mean()["d0"] < 0.7
    assert not table["near_copies"].mean().any()
    run(tmp_path, domains, "data.find_groups=false")
    table = pd.read_csv(tmp_path / "results/latest/domains.csv").groupby("domain")
    assert table["auroc"].mean()["d0"] > 0.7
    assert table["near_copies"].mean().isna().all()


def test_near_copies_that_tie_all_groups_together_are_a_warning(tmp_path):
    (tmp_path / "arrays").mkdir()
    rows = np.tile(DOMAINS["d0"][:60], (5, 1)) + 1e-5 * np.random.default_rng(0).normal(
        size=(300, 24)
    )
    np.savez(tmp_path / "arrays/d0.npz", layer_5=rows, labels=Y, groups=np.arange(300) // 7)
    warnings, _, _ = run(tmp_path, {})
    assert re.match(r"Near-duplicates tie .* training rows: d0 \(\d\d+%\)", warnings[0])


def test_text_that_the_model_does_not_see_is_a_warning_like_any_other(tmp_path):
    save_inputs(tmp_path)
    for file in (tmp_path / "texts/a.csv", tmp_path / "texts/c.csv"):
        table = pd.read_csv(file)
        table.assign(remark="I have read " + table["text"]).to_csv(file, index=False)
    printed = probegeom(tmp_path, "run", *SMALL_STUDY).stdout
    page = html.unescape((tmp_path / "results/latest/report.html").read_text())
    warning = "In a, c: Text that the model does not see: 'remark'"
    assert re.findall(r"^Warning: (.*)", printed, re.MULTILINE)[0].startswith(warning)
    assert printed.count(warning) == page.count(warning) == 1


def test_many_huge_rows_do_not_hide_each_other():
    rows = DOMAINS["d0"] * np.where(np.arange(300) < 90, 100, 1)[:, None]
    assert sorted(huge_rows(rows)[0]) == list(range(90))


@pytest.mark.parametrize("width", [1, 2, 3, 8, 500])
def test_gaussian_rows_have_no_flaws_in_any_dimension(width):
    rows = np.random.default_rng(0).normal(size=(300, width)) * np.arange(1, width + 1) ** -1.0
    assert not len(huge_rows(rows)[0])
    assert not len(dead_features(np.column_stack([rows, np.ones(300), np.arange(300) % 2])))
