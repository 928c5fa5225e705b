"""The last step of every run, whether or not anything was computed."""

import shlex
import uuid
from pathlib import Path

from probegeom.pipeline.locations import LATEST, RESULTS
from probegeom.pipeline.manifest import read_manifest


def publish(folder: Path, *, enabled: bool, uri: str | None, experiment: str | None) -> None:
    """Point `results/latest` at the study, log it, and print what it found."""
    _point_latest_at(folder)
    lines = ["", *read_manifest(folder).printed, "", f"Report:  {folder / 'report.html'}"]
    if enabled:
        from probegeom.pipeline.tracking import track  # MLflow takes seconds to import.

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
    if LATEST.is_dir() and not LATEST.is_symlink():
        # A copy that followed links left a real folder, which is not ours to delete.
        LATEST.rename(RESULTS / f"latest.copied-{uuid.uuid4().hex[:6]}")
    link = RESULTS / f".latest-{uuid.uuid4().hex}"
    link.symlink_to(folder.relative_to(RESULTS), target_is_directory=True)
    link.replace(LATEST)
