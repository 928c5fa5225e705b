"""`probegeom ui`: MLflow's server on the local store, opened on the latest study's points."""

import os
import socket
import sys
import time
import webbrowser
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from probegeom.errors import InputError, printable
from probegeom.pipeline.locations import LATEST, RESULTS
from probegeom.pipeline.manifest import read_manifest
from probegeom.pipeline.tracking import database
from probegeom.pipeline.tracking.views import find_pages

HOST = "127.0.0.1"
# MLflow applies a shared view only on arrival, and no address or setting makes it last.
KEEP_VIEW = 'Press "Override saved view" there, to keep the columns when you come back from a run.'


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--port", type=int, default=5000, help="on 127.0.0.1; default: 5000")
    command.add_argument("--no-browser", action="store_true", help="only print the address")


def main(arguments: Namespace) -> None:
    if note := database.unused_uri("Open that server itself to see what it holds."):
        print(note, file=sys.stderr)
    if not (RESULTS / database.DATABASE).exists():
        raise InputError(
            f"There is no {RESULTS / database.DATABASE} here. Run a study in this folder, "
            "or rebuild the store with `probegeom track`."
        )
    port, latest = arguments.port, None
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Port {port} cannot be used ({error}). Choose another with --port."
        ) from None
    with suppress(InputError):
        latest = read_manifest(RESULTS / LATEST)
    pages = {
        title: f"http://{HOST}:{port}{page}" for title, page in find_pages(RESULTS, latest).items()
    }
    lines = [f"{title}:\n  {address}" for title, address in pages.items()]
    lines += [KEEP_VIEW, "MLflow is starting. Ctrl+C stops it."]
    print(printable("\n".join(lines)), flush=True)
    if not arguments.no_browser:
        _open_once_served(next(iter(pages.values())), port)
    # The job runner serves MLflow's language-model features, and takes gigabytes.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | os.environ
    server = [sys.executable, "-P", "-m", "mlflow", "server"]
    server += ["--backend-store-uri", database.local_uri(RESULTS)]
    server += ["--host", HOST, "--port", str(port), "--workers", "1"]
    os.execve(sys.executable, [*server, "--uvicorn-opts", "--log-level warning"], environment)


def _open_once_served(address: str, port: int) -> None:
    """From a child, since the server is about to replace this process."""
    server = os.getpid()
    if os.fork():
        return
    try:
        while os.getppid() == server:
            with socket.socket() as client:
                if client.connect_ex((HOST, port)) == 0:
                    webbrowser.open(address)
                    break
            time.sleep(0.2)
    finally:
        os._exit(0)
