"""The local MLflow store, `results/mlflow.db`, as files. Nothing here imports MLflow."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from filelock import FileLock

from probegeom.pipeline.locations import RESULTS

DATABASE = RESULTS / "mlflow.db"
ARTIFACTS = RESULTS / "mlflow-artifacts"
MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # The default waits minutes for a server that is down; the results can be logged later.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
}


def local_uri() -> str:
    return f"sqlite:///{DATABASE.resolve()}"


@contextmanager
def locked_store() -> Iterator[None]:
    """Admit one writer at a time, to a store whose artifact paths are right for this folder."""
    RESULTS.mkdir(exist_ok=True)
    with FileLock(RESULTS / ".mlflow.lock"):
        if DATABASE.exists():
            _relocate_artifacts()
        yield


def _relocate_artifacts() -> None:
    """MLflow stores absolute paths and has no call to change them, so a copied folder needs SQL."""
    here = ARTIFACTS.resolve().as_uri()
    with closing(sqlite3.connect(DATABASE, timeout=60)) as database, database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        if not {"experiments", "runs"} <= tables:
            return
        for (old,) in database.execute("SELECT artifact_location FROM experiments").fetchall():
            if old != here and old.startswith("file:") and old.endswith(f"/{ARTIFACTS.name}"):
                for table, column in ("experiments", "artifact_location"), ("runs", "artifact_uri"):
                    database.execute(
                        f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1)"
                        f" WHERE substr({column}, 1, length(:old)) = :old",
                        {"here": here, "old": old},
                    )
