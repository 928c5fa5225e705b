"""The local MLflow store, `results/mlflow.db`, as files. Nothing here imports MLflow."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

DATABASE, ARTIFACTS = "mlflow.db", "mlflow-artifacts"
# Where MLflow keeps the paths of artifacts, by table.
PATH_COLUMNS = {"experiments": "artifact_location", "runs": "artifact_uri"}


def local_uri(root: Path) -> str:
    return f"sqlite:///{root.resolve() / DATABASE}"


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


def _relocate_artifacts(root: Path) -> None:
    """MLflow stores absolute paths and has no call to change them, so a copied folder needs SQL.
    A schema that we do not know is left alone, with its artifacts where they were."""
    here = (root / ARTIFACTS).resolve().as_uri()
    with closing(sqlite3.connect(root / DATABASE, timeout=60)) as database, database:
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
