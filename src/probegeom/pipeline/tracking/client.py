"""MLflow's client on the local store or a server, and logging runs so that it can be repeated."""

import logging
import re
import sqlite3
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, RunTag, ViewType
from mlflow.entities import Run as LoggedRun
from mlflow.exceptions import MlflowException

from probegeom.errors import InputError
from probegeom.pipeline.progress import progress_bar
from probegeom.pipeline.tracking.database import ARTIFACTS, DATABASE, local_uri, locked_database

ROW_TAG = "probegeom.row"
CONTENT_TAG = "probegeom.content"
MAX_KEY_LENGTH = 250
MAX_VALUE_LENGTH = 6000

# Files, with the folders that they go to.
Artifacts = list[tuple[Path, str | None]]


@dataclass(frozen=True)
class Entry:
    """A run to log. Its `number` tells it from the study's others in the experiment. `metrics` are
    names, values and steps."""

    number: int
    name: str
    params: dict[str, str]
    tags: dict[str, str]
    metrics: list[tuple[str, float, int]]
    artifacts: Artifacts = field(default_factory=list)


@dataclass(frozen=True)
class Store:
    """`location` is where a new experiment keeps its artifacts; a server decides that itself."""

    client: MlflowClient
    location: str | None

    def experiment(self, name: str) -> Experiment | None:
        """It is created if it is missing, and None if the user has deleted it."""
        if found := self.client.get_experiment_by_name(name):
            return found if found.lifecycle_stage == "active" else None
        # Without this tag the UI opens on its views for language-model traces.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return self.client.get_experiment(self.client.create_experiment(name, self.location, tags))

    def log(
        self, experiment: Experiment, study: str, content: str, entries: Sequence[Entry]
    ) -> int:
        """Log those that the study, whose numbers have the digest `content`, lacks; count them."""
        experiment_id, in_study = experiment.experiment_id, f"tags.sweep_id = '{study}'"
        last = f"{in_study} and tags.`{ROW_TAG}` = '{entries[-1].number}'"  # It marks the end.
        if any(_is_current(found, content) for found in self._search(experiment_id, last)):
            return 0
        logged = {int(one.data.tags[ROW_TAG]): one for one in self._search(experiment_id, in_study)}
        due = [one for one in entries if not _is_current(logged.get(one.number), content)]
        with progress_bar("Logging to MLflow", len(due), "run") as progress:
            for entry in due:
                tags = entry.tags | {"sweep_id": study, ROW_TAG: str(entry.number)}
                tags[CONTENT_TAG] = content
                found = logged.get(entry.number) or self.client.create_run(
                    experiment_id, run_name=entry.name[:MAX_KEY_LENGTH], tags=tags
                )
                self._fill(found, replace(entry, tags=tags))
                progress.update()
        return len(due)

    def _fill(self, found: LoggedRun, entry: Entry) -> None:
        run_id, now = found.info.run_id, int(time.time() * 1000)
        for path, folder in entry.artifacts:
            self.client.log_artifact(run_id, str(path), folder)
        params = {_as_key(key): value[:MAX_VALUE_LENGTH] for key, value in entry.params.items()}
        self.client.log_batch(
            run_id,
            metrics=[Metric(key, value, now, step) for key, value, step in entry.metrics],
            params=[Param(key, params[key]) for key in params if key not in found.data.params],
            tags=[RunTag(*tag) for tag in entry.tags.items() - found.data.tags.items()],
        )
        self.client.set_terminated(run_id)

    def _search(self, experiment_id: str, condition: str) -> Iterator[LoggedRun]:
        token = None
        while True:
            page = self.client.search_runs(
                [experiment_id], condition, ViewType.ALL, page_token=token
            )
            yield from page
            if not (token := page.token):
                return


@contextmanager
def open_store(root: Path, uri: str | None = None) -> Iterator[Store]:
    """The server at `uri`, or else `mlflow.db` under `root`, with no other writer."""
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    database = root / DATABASE
    try:
        with locked_database(root):
            if not (uri or database.exists()):
                _create_database(database)
            location = None if uri else (root / ARTIFACTS).resolve().as_uri()
            yield Store(MlflowClient(uri or local_uri(root)), location)
    except (MlflowException, sqlite3.Error) as error:
        cause = str(error).partition("\n")[0][:160]
        fix = "Check the URI and the server" if uri else f"If {database} is damaged, move it away"
        raise InputError(f"MLflow could not be written ({cause}). {fix}.") from error


def _as_key(name: str) -> str:
    """Keys can hold users' names, and MLflow allows few characters in them."""
    return re.sub(r"[^\w .-]", "_", name)[:MAX_KEY_LENGTH]


def _create_database(path: Path) -> None:
    """Under another name first: MLflow cannot finish a schema whose creation was cut short."""
    partial = path.resolve().with_name(f".{path.name}.{uuid.uuid4().hex}")
    MlflowClient(f"sqlite:///{partial}").search_experiments()
    partial.rename(path)


def _is_current(found: LoggedRun | None, content: str) -> bool:
    """A run that the user deleted stays deleted; one that was cut short is completed."""
    if found is None:
        return False
    finished = found.info.status == "FINISHED" and found.data.tags.get(CONTENT_TAG) == content
    return bool(finished or found.info.lifecycle_stage != "active")
