"""`probegeom track`: log finished studies to MLflow."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from probegeom.errors import InputError
from probegeom.pipeline.locations import RESULTS, STUDIES
from probegeom.pipeline.manifest import MANIFEST
from probegeom.pipeline.tracking.database import unused_uri
from probegeom.pipeline.tracking.runs import track


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("studies", nargs="*", type=Path, metavar="STUDY_DIR", help="default: all")
    command.add_argument("--uri", help="an MLflow server; default: results/mlflow.db")
    command.add_argument("--experiment", help="default: the kind of study")


def main(arguments: Namespace) -> None:
    studies = RESULTS / STUDIES
    folders = arguments.studies or [path.parent for path in studies.glob(f"[!.]*/{MANIFEST}")]
    if not folders:
        raise InputError(f"There is no finished study in {studies}. Run one, or name its folder.")
    fix = 'To log there, add --uri "$MLFLOW_TRACKING_URI".'
    if not arguments.uri and (note := unused_uri(fix)):
        print(note, file=sys.stderr)
    causes = []
    for folder in sorted(folders):
        try:
            count = track(folder, uri=arguments.uri, experiment=arguments.experiment)
        except InputError as error:  # One study's fault must not keep the others out.
            causes.append(str(error))
            continue
        outcome = {0: "already logged", 1: "1 run logged"}.get(count, f"{count} runs logged")
        print(f"{folder}: {outcome}")
    if causes:
        raise InputError("\n".join(dict.fromkeys(causes)))
