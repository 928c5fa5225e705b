"""The last step of every run, whether or not anything was computed."""

import shlex
import sys
import uuid
from pathlib import Path

from probegeom.pipeline.locations import LATEST, RESULTS
from probegeom.pipeline.manifest import read_manifest
from probegeom.pipeline.tracking import track


def publish(folder: Path, *, enabled: bool, uri: str | None, experiment: str | None) -> None:
    """Point `results/latest` at the study, log it, and print what it found."""
    _point_latest_at(folder)
    lines = ["", *read_manifest(folder).printed, "", f"Report:  {folder / 'report.html'}"]
    if enabled:
        try:
            track(folder, uri=uri, experiment=experiment)
            where = "on the server of tracking.uri" if uri else "open it with `probegeom ui`"
            lines.append(f"MLflow:  {where}")
        except Exception as error:  # Whatever is wrong with the store, the results stand.
            options = [f"--experiment={experiment}"] * bool(experiment) + ["--uri=URI"] * bool(uri)
            command = shlex.join(["probegeom", "track", str(folder), *options])
            lines.append(f"warning: {error}")
            lines.append(f"The results are kept. Log them later with `{command}`.")
    print("\n".join([*lines, ""]), flush=True)


def _point_latest_at(folder: Path) -> None:
    link = RESULTS / f".latest-{uuid.uuid4().hex}"
    try:
        link.symlink_to(folder.relative_to(RESULTS), target_is_directory=True)
        link.replace(LATEST)
    except OSError as error:
        # A copy that followed links leaves a real folder here, which is not ours to delete.
        link.unlink(missing_ok=True)
        print(f"warning: {LATEST} was not moved ({error.strerror}); remove it.", file=sys.stderr)
