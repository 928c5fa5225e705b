"""A listed file's bytes: downloaded once or found in a mirror, checked, and out of its archive."""

import glob
import tarfile
import zipfile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from probegeom.data.reading import limits
from probegeom.errors import InputError, refusing, suggest
from probegeom.hashing import digest, file_digest


def fetch(url: str, sha256: str | None, mirror: Path | None) -> Path:
    """The file under `mirror` that has the name and the checksum, or else one from `url`."""
    name = PurePosixPath(unquote(urlsplit(url).path)).name or "data"
    if mirror is None:
        return _download(url, name, sha256)
    if not (found := sorted(filter(Path.is_file, mirror.rglob(glob.escape(name))))):
        raise InputError(f"No {name} under data.mirror={mirror}. Copy it there, or unset that.")
    if sha256 is None and len(found) > 1:
        raise InputError(f"Several files under {mirror} are named {name}. Give the right sha256.")
    for path in found:
        if sha256 in (None, file_digest(path)):
            return path
    raise InputError(
        f"{found[0]} fails its checksum. Copy it unchanged from {url}, or read it as your own "
        "data with data.path."
    )


def read_member(archive: Path, member: str) -> bytes:
    """Nothing is written to disk, so a member's name cannot lead anywhere."""
    with refusing(f"{archive} is no readable zip or tar archive. Check it."):
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                if member in (names := zipped.namelist()):
                    return limits.read_unpacked(member, zipped.open(member))
        else:
            with tarfile.open(archive) as tar:
                names = [one.name for one in tar if one.isfile()]
                if member in names and (stream := tar.extractfile(member)):
                    return limits.read_unpacked(member, stream)
    raise InputError(f"{archive.name} has no member '{member}'. {suggest(member, names[:100])}")


def _download(url: str, name: str, sha256: str | None) -> Path:
    import pooch

    cache = Path(pooch.os_cache("probegeom"))
    # Earlier releases downloaded to here, and a cluster may have no way to do so again.
    if sha256 and (cache / name).is_file() and file_digest(cache / name) == sha256:
        return cache / name
    try:
        # Many sources have a train.csv, so each address gets a folder.
        folder, known = cache / digest(url)[:12], sha256 and f"sha256:{sha256}"
        return Path(pooch.retrieve(url, known, fname=name, path=folder))
    except ValueError as error:
        problem = "it fails its checksum" if "hash" in str(error) else "it is no web address"
    except OSError as error:
        problem = error.strerror or type(error).__name__
    raise InputError(
        f"Cannot download {url} to {cache} ({problem}). Try again, or set data.mirror=FOLDER to "
        "a copy."
    )
