"""`probegeom ui`: MLflow's server on the local store."""

import os
import sys
from argparse import ArgumentParser, Namespace

from probegeom.errors import InputError
from probegeom.pipeline.locations import RESULTS
from probegeom.pipeline.tracking import database


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--port", type=int, default=5000)


def main(arguments: Namespace) -> None:
    if not (RESULTS / database.DATABASE).exists():
        raise InputError(
            f"There is no {RESULTS / database.DATABASE} here. Run a study in this folder, "
            "or rebuild the store with `probegeom track`."
        )
    with database.locked_database(RESULTS):
        print(f"MLflow is starting at http://127.0.0.1:{arguments.port}", flush=True)
    # The job runner serves MLflow's language-model features, and takes gigabytes.
    environment = (
        database.MLFLOW_ENVIRONMENT | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | os.environ
    )
    server = [sys.executable, "-P", "-m", "mlflow", "server"]
    server += ["--backend-store-uri", database.local_uri(RESULTS)]
    server += ["--host", "127.0.0.1", "--port", str(arguments.port), "--workers", "1"]
    os.execve(sys.executable, [*server, "--uvicorn-opts", "--log-level warning"], environment)
