"""Saved views of the points, which open MLflow's UI on a sorted table of their metrics.

A view is an experiment's tag that holds the page's state, as the UI's own Share button writes it.
MLflow does not document that state, so a test opens it in a browser.
"""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mlflow.entities import Experiment

from probegeom.pipeline.manifest import AXES, Manifest
from probegeom.pipeline.tracking.client import Store, open_store
from probegeom.pipeline.tracking.entries import Entry
from probegeom.pipeline.tracking.logged import POINT_TAG, STUDY_TAG
from probegeom.pipeline.tracking.metrics import curve_name

VIEW_TAG = "mlflow.sharedViewState."
EVERY_STUDY = "all-points"
# An experiment may hold the rows that an earlier release logged.
IS_POINT = f"tags.`{POINT_TAG}` LIKE '%'"
# Without this, the UI opens on its pages for language-model traces.
WORKFLOW = "workflowType=machine_learning"
MAX_COLUMNS = 6
# In characters.
LEAST_CELL, LEAST_SHARED_NAME = 8, 45
NAME_COLUMN = "attributes.`Run Name`"
# In pixels. The margin holds a cell's padding and icons.
CHARACTER, MARGIN, MAX_WIDTH = 7, 50, 700


def save_views(
    store: Store, experiment: Experiment, manifest: Manifest, points: Sequence[Entry]
) -> None:
    """One of all the experiment's points and, for a sweep, one of its own."""
    # Names of later studies may be longer.
    every = _page_state(manifest, points, LEAST_SHARED_NAME, ["tags.`sweep`"])
    views = {EVERY_STUDY: ("All points", every | {"searchFilter": IS_POINT})}
    if len(points) > 1:
        own = {"searchFilter": f"tags.{STUDY_TAG} = '{manifest.key}'"}
        name = f"{manifest.name[:60]}-{manifest.key}"
        views[manifest.key] = name, _page_state(manifest, points) | own
    for key, (name, view) in views.items():
        # A view that ranks the points never gives way to one that does not.
        if manifest.best or "orderByKey" not in experiment.tags.get(VIEW_TAG + key, ""):
            saved = {"name": name, "createdAt": int(time.time() * 1000), "state": json.dumps(view)}
            store.client.set_experiment_tag(
                experiment.experiment_id, VIEW_TAG + key, json.dumps(saved)
            )


def _page_state(
    manifest: Manifest, points: Sequence[Entry], least_name: int = 0, further: Sequence[str] = ()
) -> dict[str, Any]:
    logged = dict.fromkeys(key for one in points for key, *_ in one.metrics)
    shown = [key for key in manifest.shown if key in logged][:MAX_COLUMNS]
    columns = {key: f"metrics.`{key}`" for key in shown}
    selected = list(columns.values())
    axis = next((key for key in AXES if key in points[0].params), "")
    if axis:
        selected.append(f"params.`{axis}`")
    selected += further
    lengths = {NAME_COLUMN: max(least_name, *(len(one.name) for one in points))}
    lengths |= {column: len(key) for key, column in columns.items()}
    state: dict[str, Any] = {
        "selectedColumns": selected,
        "columnOrder": [NAME_COLUMN, *selected, "runDateAndNestInfo", "duration"],
        "columnWidths": {
            column: min(MARGIN + CHARACTER * max(length, LEAST_CELL), MAX_WIDTH)
            for column, length in lengths.items()
        },
    }
    if manifest.best and (column := columns.get(manifest.best[0])):
        state |= {"orderByKey": column, "orderByAsc": manifest.best[1] == "lowest"}
    if curves := [name for key in shown if (name := curve_name(axis, key)) in logged]:
        section = {"uuid": "layers", "name": f"By {axis}", "display": True, "columns": 2}
        # Unless told otherwise, the chart would show a smoothed curve in place of the numbers.
        chart = {"type": "LINE", "metricSectionId": "layers", "lineSmoothness": 0}
        state["compareRunSections"] = [section]
        state["compareRunCharts"] = [
            chart | {"uuid": key, "metricKey": key, "xAxisKey": "step", "displayPoints": True}
            for key in curves
        ]
    return state


def find_pages(root: Path, latest: Manifest | None) -> dict[str, str]:
    """What to open in the UI of the local store, by title, with the most useful first."""
    with open_store(root) as store:
        experiments = store.client.search_experiments(order_by=["creation_time DESC"])
    with_views = [one for one in experiments if VIEW_TAG + EVERY_STUDY in one.tags]
    pages = {}
    if latest:
        with_views.sort(key=lambda one: (one.name != latest.kind, latest.kind not in one.name))
        if found := [one for one in with_views if VIEW_TAG + latest.key in one.tags]:
            pages[f"The sweep {latest.name}"] = _page(found[0], latest.key)
    pages |= {f"All of {one.name}": _page(one, EVERY_STUDY) for one in with_views}
    return pages or {f"All of {one.name}": _page(one) for one in experiments[:1]}


def artifact_page(experiment: Experiment, run_id: str, path: str) -> str:
    """An address from within the UI."""
    run = f"#/experiments/{experiment.experiment_id}/runs/{run_id}"
    return f"{run}/artifacts/{quote(path)}?{WORKFLOW}"


def _page(experiment: Experiment, view: str = "") -> str:
    page = f"/#/experiments/{experiment.experiment_id}/runs?{WORKFLOW}"
    return f"{page}&viewStateShareKey={view}" if view else page
