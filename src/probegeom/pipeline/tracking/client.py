"""MLflow's client on the local store or a server."""

import logging
import re
import shlex
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException

from probegeom.errors import InputError
from probegeom.pipeline.tracking.database import (
    ARTIFACTS,
    DATABASE,
    local_uri,
    locked_database,
    sqlite_uri,
)
from probegeom.pipeline.tracking.entries import Entry
from probegeom.pipeline.tracking.logged import CONTENT_TAG, STUDY_TAG, UPLOAD_TAG, Logged

DESCRIPTION_TAG = "mlflow.note.content"
MAX_FAILED_UPLOADS = 5


@dataclass(frozen=True)
class Store:
    """`location` is where a new experiment keeps its artifacts; a server decides that itself."""

    client: MlflowClient
    location: str | None
    failures: list[tuple[str, str]] = field(default_factory=list)

    def experiment(self, name: str) -> Experiment:
        """It is created if it is missing."""
        if found := self.client.get_experiment_by_name(name):
            if found.lifecycle_stage != "active":
                raise InputError(
                    f"The MLflow experiment '{name}' is deleted. Restore it, or name another."
                )
            return found
        # This says that it holds runs, and no language-model traces.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return self.client.get_experiment(self.client.create_experiment(name, self.location, tags))

    def runs(self, experiment: Experiment, study: str) -> list[Logged]:
        """The study's runs, with the deleted ones."""
        within, condition = [experiment.experiment_id], f"tags.{STUDY_TAG} = '{study}'"
        found: list[Logged] = []
        token = None
        while True:
            page = self.client.search_runs(within, condition, ViewType.ALL, page_token=token)
            found += map(_as_logged, page)
            if not (token := page.token):
                return found

    def create(self, experiment: Experiment, entry: Entry, start_ms: int) -> Logged:
        run = self.client.create_run(experiment.experiment_id, start_ms, entry.tags, entry.name)
        return _as_logged(run)

    def attach(self, run_id: str, files: Iterable[Path], folder: str | None = None) -> None:
        """A file that fails is entered in `failures`. After a few, the others are not tried, since
        each may wait for a timeout."""
        for path in files:
            if len(self.failures) >= MAX_FAILED_UPLOADS:
                self.failures.append((run_id, "not tried"))
                continue
            try:
                self.client.log_artifact(run_id, str(path), folder)
            except Exception as error:  # Each kind of artifact store has errors of its own.
                self.failures.append((run_id, f"{path.name}: {_cause(error)}"))

    def link(self, run_id: str, holder: str, name: str) -> bool:
        """Give a run another's artifact without a copy, if that can be done. MLflow has no call for
        it, so it takes a hard link, which a server and some file systems do not offer."""
        places = [urlparse(self.client.get_run(one).info.artifact_uri) for one in (holder, run_id)]
        if any(place.scheme not in ("", "file") for place in places):
            return False
        source, target = (Path(url2pathname(place.path), name) for place in places)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            target.hardlink_to(source)
        except OSError:
            return False
        return True

    def finish(self, run: Logged, entry: Entry, description: str) -> None:
        now = int(time.time() * 1000)
        known = self.client.get_run(run.run_id).data.params
        # The user may have added to a description, and so none is ever dropped.
        if before := run.tags.get(DESCRIPTION_TAG):
            is_there = description in before
            description = before if is_there else f"{description}\n\nEarlier:\n\n{before}"
        causes = [cause for holder, cause in self.failures if holder == run.run_id]
        failed = {UPLOAD_TAG: causes[0]} if causes else {}
        tags = (entry.tags | {DESCRIPTION_TAG: description} | failed).items() - run.tags.items()
        metrics = [] if run.has_metrics(entry.tags[CONTENT_TAG]) else entry.metrics
        self.client.log_batch(
            run.run_id,
            metrics=[Metric(key, value, now, step) for key, value, step in metrics],
            params=[Param(key, value) for key, value in entry.params.items() if key not in known],
            tags=[RunTag(*tag) for tag in tags],
        )
        self.client.set_terminated(run.run_id)
        if UPLOAD_TAG in run.tags and not failed:
            self.client.delete_tag(run.run_id, UPLOAD_TAG)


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
        if not uri and (found := re.search(r"schema \(found version (\w+)", str(error))):
            raise InputError(_of_other_version(database, found[1])) from None
        fix = "Check the URI and the server" if uri else f"If {database} is damaged, move it away"
        raise InputError(f"MLflow could not be written ({_cause(error)}). {fix}.") from error


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0][:160]


def _of_other_version(database: Path, revision: str) -> str:
    """MLflow calls any schema but its own out of date. It ships a script for each earlier one."""
    migrations = Path(mlflow.__file__).parent.glob("store/db_migrations/versions/*.py")
    if any(revision in script.read_text("utf-8") for script in migrations):
        return (
            f"{database} is from an older MLflow than this one, {mlflow.__version__}. Copy it, and "
            f"run `mlflow db upgrade {shlex.quote(sqlite_uri(database))}`."
        )
    return (
        f"{database} was last opened by a newer MLflow than this one, {mlflow.__version__}, and is "
        "not damaged. Run `pip install --upgrade mlflow`."
    )


def _create_database(path: Path) -> None:
    """Under another name first: MLflow cannot finish a schema whose creation was cut short."""
    partial = path.resolve().with_name(f".{path.name}.{uuid.uuid4().hex}")
    MlflowClient(sqlite_uri(partial)).search_experiments()
    partial.rename(path)


def _as_logged(run: Run) -> Logged:
    return Logged(run.info.run_id, run.info.status, run.info.lifecycle_stage, run.data.tags)
