"""A sweep of eight points in a real browser: MLflow's UI, and the report on a phone."""

import os
import re
import shutil
import subprocess
import time

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from running import probegeom, serving
from synthetic import related_domains

SWEEP = ["data.path=arrays", "covariance=oas", "covariance.scopes=total", "splits=1"]
LAYERS = [2, 5, 9]
NAMES = ["plain", "数据", "עברית", "हिन्दी"]

pytestmark = [
    pytest.mark.journey,
    pytest.mark.skipif(
        not shutil.which("chromium") and not os.environ.get("CI"), reason="needs chromium"
    ),
]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    (folder / "arrays").mkdir()
    domains, labels = related_domains(n_domains=9)
    rng = np.random.default_rng(0)
    for name, rows in zip(NAMES, domains.values(), strict=False):
        layers = {f"layer_{k}": rows + rng.normal(size=rows.shape) * abs(k - 5) for k in LAYERS}
        np.savez(folder / f"arrays/{name}.npz", **layers, labels=labels["d0"])
    # An earlier study, which must not be in the way.
    probegeom(folder, "run", *SWEEP, "layers=5", draw=False)
    done = probegeom(folder, "run", *SWEEP, "probe=glob(*)", "seed=0,1")
    assert "warning" not in done.stderr
    return folder, done.stdout


@pytest.fixture
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


def test_the_best_point_heads_the_ui_and_one_click_draws_its_curve(swept, browser, tmp_path):
    folder, printed = swept
    summary = pd.read_csv(folder / "results/latest/summary.csv").query("predictor == 'mahalanobis'")
    ranked = summary[summary["headline"]].sort_values("transfer_auroc", ascending=False)
    best = ranked.iloc[0]
    # Neither the sweep's order, nor R², nor the last layer would put it first.
    assert best["layer"] != LAYERS[-1]
    assert best["point"] not in summary["point"].iloc[[0, -1]].tolist()
    assert best["r2"] < ranked["r2"].max()
    assert f"transfer best at {best['point']}," in printed
    assert re.search(r"^-.*\n(\S+ \S+)", printed, re.MULTILINE)[1] == best["point"]

    opener, opened = tmp_path / "browser", tmp_path / "opened"
    opener.write_text(f'#!/bin/sh\necho "$1" > {opened}.part && mv {opened}.part {opened}\n')
    opener.chmod(0o755)
    options = {"env": os.environ | {"BROWSER": str(opener)}, "stdout": subprocess.PIPE}
    with serving(["probegeom", "ui"], folder, **options) as (host, server):
        address = next(line for line in server.stdout if b"http" in line).decode().strip()
        page = browser.new_page(viewport={"width": 1900, "height": 1000})
        page.route(lambda url: not url.startswith(host), lambda route: route.abort())
        page.goto(address)
        expect(page.get_by_text("8 matching runs")).to_be_visible(timeout=60_000)
        for place, row in enumerate(ranked.itertuples()):
            cells = page.locator(f".ag-row[row-index='{place}']")
            expect(name := cells.get_by_role("link")).to_have_text(row.point)
            assert name.evaluate("link => link.scrollWidth <= link.clientWidth + 1")
            for metric in ("transfer_auroc", "worst_transfer_auroc", "r2"):
                cell = cells.locator(f"[col-id='metrics.`{metric}_headline`']")
                assert float(cell.inner_text()) == pytest.approx(getattr(row, metric))

        page.locator("label:has(input[value=CHART])").click()
        own = summary[summary["point"] == best["point"]]
        for place, metric in enumerate(["transfer_auroc", "worst_transfer_auroc"]):
            chart = page.locator(".js-plotly-plot").nth(place)
            expect(chart.locator(".scatterlayer .point")).to_have_count(24, timeout=60_000)
            curves = chart.evaluate("plot => plot.data.map(one => [one.name, one.x, one.y])")
            # The page draws each run twice: as logged, and smoothed by the chart's setting.
            drawn = [(x, y) for name, x, y in curves if name == best["point"]]
            assert drawn == [(LAYERS, pytest.approx(own[metric].tolist()))] * 2

        deadline = time.monotonic() + 60
        while not opened.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        assert opened.read_text().strip() == address


def test_the_report_keeps_its_figures_legible_on_a_phone_and_has_a_key_to_names(swept, browser):
    study = (swept[0] / "results/latest").resolve()
    page = browser.new_page(viewport={"width": 375, "height": 800})
    page.goto((study / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    scales = page.locator("img").evaluate_all(
        "images => images.map(one => one.clientWidth / one.getAttribute('width'))"
    )
    assert len(scales) > 8
    assert min(scales) > 0.79
    key = pd.read_csv(study / "figures/key.csv")
    assert sorted(key["name"]) == sorted(NAMES[1:])
    caption = page.locator("figcaption", has_text="AUROC of each row's probe").inner_text()
    assert all(f"{number}\xa0{name}" in caption for number, name in key.to_numpy())
