"""What cached stages take on disk, and removing those that no kept study needs."""

import shutil
from collections.abc import Collection
from pathlib import Path

from probegeom.errors import InputError
from probegeom.pipeline.locations import MEMOS, RESULTS, SCRATCH, STUDIES
from probegeom.pipeline.manifest import MANIFEST
from probegeom.pipeline.presence import alone
from probegeom.pipeline.store import KEY_LENGTH, PARTIAL_PREFIX, RECORD, Stored, upstream_of


def sizes(folders: Collection[str]) -> dict[Path, float]:
    """The megabytes of each output in these stages' folders."""
    return {
        output: sum(path.stat().st_size for path in output.rglob("*") if path.is_file()) / 1e6
        for output in _outputs(folders)
    }


def prune(folders: Collection[str]) -> None:
    """Remove unneeded outputs and what killed runs left. Studies and MLflow's store stay."""
    with alone():
        for folder in unneeded_outputs(folders):
            (folder / RECORD).unlink(missing_ok=True)
            shutil.rmtree(folder)
        for folder in SCRATCH.glob("*/"):
            if folder != MEMOS:
                shutil.rmtree(folder)


def _outputs(folders: Collection[str]) -> list[Path]:
    """Folders that are named like outputs, with a record or without. Users may keep others."""
    keyed = f"*-{'[0-9a-f]' * KEY_LENGTH}/"
    found = [path for folder in folders for path in (RESULTS / folder).glob(keyed)]
    found += RESULTS.glob(f"*/{PARTIAL_PREFIX}*")
    return sorted(path for path in found if not path.is_symlink())


def unneeded_outputs(folders: Collection[str]) -> list[Path]:
    """Those from which no study in the store was computed."""
    studies = [Stored(RESULTS, STUDIES, path.name) for path in RESULTS.glob(f"{STUDIES}/[!.]*/")]
    for study in studies:
        if study.record() is None and (study.folder / MANIFEST).exists():
            raise InputError(
                f"{study.folder} has no {RECORD}, so what it needs is unknown. Run that study "
                "again, or remove the folder."
            )
    needed = {output.folder for output in upstream_of(studies)}
    return [folder for folder in _outputs(folders) if folder not in needed]
