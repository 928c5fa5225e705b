"""The data files that a path names."""

import glob
from pathlib import Path

from probegeom.data.reading.formats import SUFFIXES
from probegeom.data.reading.table import listed
from probegeom.errors import InputError


def find_files(path: str | Path) -> tuple[list[Path], list[str]]:
    """The files of a file, folder or glob in sorted order, and a note on those left out."""
    given = Path(path).expanduser()
    if given.is_file():
        return [given], []
    if given.is_dir():
        try:
            found = list(given.iterdir())
        except OSError as error:
            raise InputError(f"Cannot list {path}: {error.strerror}.") from None
    else:
        # The folders that exist are meant literally, even with brackets in their names.
        root = next((parent for parent in given.parents if parent.is_dir()), Path())
        matches = glob.glob(str(given.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        found = [root / match for match in matches]
        if not found:
            raise InputError(f"No file or folder matches {path}. Check data.path.")
    found = sorted(entry for entry in found if not _is_clutter(entry.name))
    files = [entry for entry in found if entry.suffix.lower() in SUFFIXES and not entry.is_dir()]
    if not files:
        raise InputError(f"No data files in {path}. They end in {', '.join(SUFFIXES)}.")
    skipped = [entry.name for entry in found if entry not in files]
    return files, [f"Skipped as not data files: {listed(skipped)}."] if skipped else []


def _is_clutter(name: str) -> bool:
    lower = name.lower()
    is_readme = lower.partition(".")[0] == "readme"
    return is_readme or lower.startswith((".", "~$")) or lower in ("thumbs.db", "desktop.ini")
