"""Logging finished studies to MLflow. The files are the truth, so this can always be repeated."""

import logging
import os
import re
import sqlite3
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from probegeom.pipeline.tracking.database import MLFLOW_ENVIRONMENT

# MLflow reads these when it is imported.
os.environ.update(MLFLOW_ENVIRONMENT | os.environ)

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.entities import Run as LoggedRun
from mlflow.exceptions import MlflowException

from probegeom.errors import InputError
from probegeom.hashing import digest
from probegeom.pipeline.locations import RESULTS
from probegeom.pipeline.manifest import Manifest, Run, read_manifest
from probegeom.pipeline.plan import flatten, spelled
from probegeom.pipeline.progress import progress_bar
from probegeom.pipeline.tracking.database import ARTIFACTS, DATABASE, local_uri, locked_database

ROW_TAG = "probegeom.row"
CONTENT_TAG = "probegeom.content"
MAX_KEY_LENGTH = 250
MAX_VALUE_LENGTH = 6000


def track(
    folder: Path, root: Path = RESULTS, *, uri: str | None = None, experiment: str | None = None
) -> int:
    """Give each row of the study's summary a run, unless it has one; return how many were logged.

    Without `uri` they go to `mlflow.db` under `root`. The experiment defaults to the study's kind.
    """
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    folder = folder.resolve()
    manifest = read_manifest(folder)
    content = digest([run.metrics for run in manifest.runs])
    # The first point's main run goes last: it then heads the UI's table, and marks the end.
    order = sorted(enumerate(manifest.runs), key=lambda pair: (pair[1].main, -pair[0]))
    with _explaining(uri, root / DATABASE), locked_database(root):
        if not (uri or (root / DATABASE).exists()):
            _create_database(root / DATABASE)
        client = MlflowClient(uri or local_uri(root))
        location = None if uri else (root / ARTIFACTS).resolve().as_uri()
        experiment_id = _experiment(client, experiment or manifest.kind, location)
        in_study = f"tags.sweep_id = '{manifest.key}'"
        last = _search(client, experiment_id, f"{in_study} and tags.`{ROW_TAG}` = '{order[-1][0]}'")
        if any(_is_current(found, content) for found in last):
            return 0
        logged = {
            int(found.data.tags[ROW_TAG]): found
            for found in _search(client, experiment_id, in_study)
        }
        due = [pair for pair in order if not _is_current(logged.get(pair[0]), content)]
        with progress_bar("Logging to MLflow", len(due), "run") as progress:
            for row, run in due:
                identity = {"sweep_id": manifest.key, ROW_TAG: str(row)}
                found = logged.get(row) or client.create_run(
                    experiment_id, run_name=run.name[:250], tags=identity
                )
                if run.main:
                    _attach(client, found.info.run_id, folder, manifest, tables=row == order[-1][0])
                _log_values(client, found, run, manifest, content)
                client.set_terminated(found.info.run_id)
                progress.update()
    return len(due)


@contextmanager
def _explaining(uri: str | None, database: Path) -> Iterator[None]:
    try:
        yield
    except (MlflowException, sqlite3.Error) as error:
        cause = str(error).partition("\n")[0][:160]
        fix = "Check the URI and the server" if uri else f"If {database} is damaged, move it away"
        raise InputError(f"MLflow could not be written ({cause}). {fix}.") from error


def _create_database(path: Path) -> None:
    """Under another name first: MLflow cannot finish a schema whose creation was cut short."""
    partial = path.resolve().with_name(f".{path.name}.{uuid.uuid4().hex}")
    MlflowClient(f"sqlite:///{partial}").search_experiments()
    partial.rename(path)


def _experiment(client: MlflowClient, name: str, location: str | None) -> str:
    if found := client.get_experiment_by_name(name):
        if found.lifecycle_stage != "active":
            raise InputError(
                f"The MLflow experiment '{name}' is deleted. Restore it, or name another."
            )
        return str(found.experiment_id)
    # Without this tag the UI opens on its views for language-model traces.
    tags = {"mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(name, artifact_location=location, tags=tags)


def _search(client: MlflowClient, experiment_id: str, condition: str) -> Iterator[LoggedRun]:
    token = None
    while True:
        page = client.search_runs([experiment_id], condition, ViewType.ALL, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _is_current(found: LoggedRun | None, content: str) -> bool:
    """A run that the user deleted stays deleted; one that was cut short is completed."""
    if found is None:
        return False
    finished = found.info.status == "FINISHED" and found.data.tags.get(CONTENT_TAG) == content
    return bool(finished or found.info.lifecycle_stage != "active")


def _log_values(
    client: MlflowClient, found: LoggedRun, run: Run, manifest: Manifest, content: str
) -> None:
    point = manifest.points[run.point]
    # The UI plots a param only if it reads as a number, so `probe.C=[0.1]` loses its brackets.
    params = {
        key: spelled(value[0] if isinstance(value, list) and len(value) == 1 else value)
        for key, value in flatten(point["config"]).items()
    } | run.params
    # Keys can hold users' names, and MLflow allows few characters in them.
    params = {re.sub(r"[^\w .-]", "_", key)[:MAX_KEY_LENGTH]: params[key] for key in params}
    tags = point["tags"] | {
        "sweep": manifest.name,
        "code_version": manifest.code_version,
        "main": spelled(run.main),
        CONTENT_TAG: content,
    }
    now = int(time.time() * 1000)
    client.log_batch(
        found.info.run_id,
        metrics=[Metric(key, value, now, 0) for key, value in run.metrics.items()],
        params=[
            Param(key, value[:MAX_VALUE_LENGTH])
            for key, value in params.items()
            if key not in found.data.params
        ],
        tags=[RunTag(key, value) for key, value in tags.items()],
    )


def _attach(
    client: MlflowClient, run_id: str, folder: Path, manifest: Manifest, *, tables: bool
) -> None:
    for figure in manifest.figures:
        client.log_artifact(run_id, str(folder / figure), "figures")
    if tables:
        for path in [folder / "report.html", *sorted(folder.glob("*.csv"))]:
            client.log_artifact(run_id, str(path))
