"""What cached stages take on disk, and removing those that no kept study needs."""

import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from probegeom.errors import InputError
from probegeom.pipeline.locations import MEMOS, RESULTS, SCRATCH, STUDIES
from probegeom.pipeline.presence import alone
from probegeom.pipeline.provenance import upstream_of
from probegeom.pipeline.storage import PARTIAL_PREFIX, RECORD, Stored


@dataclass
class Usage:
    outputs: int = 0
    bytes: int = 0
    unneeded_outputs: int = 0
    unneeded_bytes: int = 0


def survey() -> dict[str, Usage]:
    """By stage. An output is needed if a study in `results/studies` was computed from it."""
    unneeded = set(_unneeded())
    usage: dict[str, Usage] = defaultdict(Usage)
    for folder in _outputs():
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        stage = usage[folder.parent.name]
        stage.outputs += 1
        stage.bytes += size
        stage.unneeded_outputs += folder in unneeded
        stage.unneeded_bytes += size * (folder in unneeded)
    return usage


def prune() -> None:
    """Remove unneeded outputs and what killed runs left. Studies and MLflow's store stay."""
    with alone():
        for folder in _unneeded():
            (folder / RECORD).unlink(missing_ok=True)
            shutil.rmtree(folder)
        for folder in SCRATCH.glob("*/"):
            if folder != MEMOS:
                shutil.rmtree(folder)


def _outputs() -> list[Path]:
    """Only folders that a stage wrote: users may keep files, or copies of studies, here too."""
    found = (Stored(*path.parts[1:3]) for path in RESULTS.glob(f"*/*/{RECORD}"))
    ours = [one.folder for one in found if (one.record() or {}).get("stage") == one.stage]
    return sorted(
        one for one in [*ours, *RESULTS.glob(f"*/{PARTIAL_PREFIX}*")] if not one.is_symlink()
    )


def _unneeded() -> list[Path]:
    studies = [Stored(STUDIES.name, path.name) for path in STUDIES.glob("[!.]*/")]
    for study in studies:
        if study.record() is None and any(study.folder.iterdir()):
            raise InputError(
                f"{study.folder} has no {RECORD}, so what it needs is unknown. Run that study "
                "again, or remove the folder."
            )
    needed = {output.folder for output in upstream_of(studies)}
    return [folder for folder in _outputs() if folder not in needed]
