"""The local MLflow store, `results/mlflow.db`, as files. Nothing here imports MLflow."""

import atexit
import json
import os
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock

from probegeom.pipeline.tracking.logged import STUDY_TAG, Logged

DATABASE, ARTIFACTS = "mlflow.db", "mlflow-artifacts"
# Where MLflow keeps the paths of artifacts, by table.
PATH_COLUMNS = {"experiments": "artifact_location", "runs": "artifact_uri"}
RUNS_OF_STUDY = """
SELECT run_uuid, runs.status, runs.lifecycle_stage, json_group_object(tags.key, tags.value)
FROM runs JOIN experiments USING (experiment_id) JOIN tags USING (run_uuid)
WHERE experiments.name = ? AND experiments.lifecycle_stage = 'active'
AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value = ?) GROUP BY run_uuid
"""


def local_uri(root: Path) -> str:
    return sqlite_uri(root.resolve() / DATABASE)


def sqlite_uri(path: Path) -> str:
    """SQLAlchemy ends a path at `?`, and from version 2.1 decodes `%`. No quoting suits both."""
    return f"sqlite:///{_linked(path.parent) / path.name if re.search('[?%]', str(path)) else path}"


@cache
def _linked(folder: Path) -> Path:
    (link := Path(scratch := mkdtemp(), "results")).symlink_to(folder)
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return link


def unused_uri(fix: str) -> str | None:
    """A note if MLflow's own variable is set. It is not shown, as it may hold a password."""
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        return None
    return f"note: MLFLOW_TRACKING_URI is set, but probegeom uses its own {DATABASE}. {fix}"


@contextmanager
def locked_database(root: Path) -> Iterator[None]:
    """Admit one writer at a time, to a store whose artifact paths are right for this folder."""
    root.mkdir(exist_ok=True)
    with FileLock(root / ".mlflow.lock"):
        if (root / DATABASE).exists():
            _relocate_artifacts(root)
        yield


def stored_runs(root: Path, experiment: str, study: str) -> list[Logged]:
    """The study's runs, or none if the store cannot be read so: MLflow is then asked."""
    if not (root / DATABASE).exists():
        return []
    try:
        with locked_database(root), _connection(root) as database:
            rows = database.execute(RUNS_OF_STUDY, (experiment, STUDY_TAG, study)).fetchall()
    except sqlite3.Error:
        return []
    return [Logged(run, status, stage, json.loads(tags)) for run, status, stage, tags in rows]


def _connection(root: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(root / DATABASE, timeout=60))


def _relocate_artifacts(root: Path) -> None:
    """MLflow stores absolute paths and has no call to change them, so a copied folder needs SQL.
    A schema that we do not know is left alone, with its artifacts where they were."""
    here = (root / ARTIFACTS).resolve().as_uri()
    with _connection(root) as database, database:
        has_column = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
        if not all(database.execute(has_column, one).fetchall() for one in PATH_COLUMNS.items()):
            return
        for (old,) in database.execute("SELECT artifact_location FROM experiments").fetchall():
            if old != here and old.startswith("file:") and old.endswith(f"/{ARTIFACTS}"):
                for table, column in PATH_COLUMNS.items():
                    database.execute(
                        f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1)"
                        f" WHERE substr({column}, 1, length(:old)) = :old",
                        {"here": here, "old": old},
                    )
