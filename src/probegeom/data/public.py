"""The public suite: other people's statement files, from pinned commits or a local mirror."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from probegeom.data.domain import Domain
from probegeom.data.reading.domains import read_domains
from probegeom.data.reading.formats import read_tables
from probegeom.data.reading.options import ReadOptions
from probegeom.errors import InputError, suggest

_HOST = "https://raw.githubusercontent.com"
# Repository, commit and folder.
_STATEMENTS = (
    "sciai-lab/Truth_is_Universal",
    "605ef00514415deb4806969a172f6e13e0798df7",
    "datasets",
)
_CLAIMS = ("zfying/truth_spec", "b95fdc1c5a1670f3c6c013140f1b76467d80cbf4", "data/claims")
_CLAIM_NAMES = ("definitional", "evidential", "fictional", "logical")
_SHA256 = {
    "animal_class": "598ed996dd00dd6cddcf125fafad48ad7c4d827a91dfbd8202473354fdba0d97",
    "cities": "f2560a0c1758c69935b50125111b574b71896bb75930dd87b1d8c973c1fa086e",
    "element_symb": "2aa8da5696a1f0f0c4630b7a75949cf47e81254728be13c0f4e835ed6129a5a6",
    "facts": "303ec926c2710a13a6166e204a24ea013bb2991b8761e2899739fddcb923aee1",
    "inventors": "6990771f01efcbae18bfa3960facbe36c39199f850f407540548a9c04339084c",
    "larger_than": "406d6872e97910f3af5a031600d4932b5a567b8666e7545c8b446057471ad723",
    "neg_animal_class": "03676e51600e8357e4e200d08eca7c38952b07a5aef807d5aaefbedc7f257256",
    "neg_cities": "66c5c84de98ca15570138c205ab0e3907b57750083fac72a4eacafc3d9ebcea7",
    "neg_element_symb": "8ee4b64b38fe1e43fb0e794d5acf914f9af4f8a9a99f3df187bfd84f429ffa78",
    "neg_facts": "84c26b283996d4016d3a9b470f09a6b9fe721d9f68444893c060e3ea8419287a",
    "neg_inventors": "f275742ae02a1d2ca11e90d25753b2d3a90f4788f6399e22442cd7774b7db8a7",
    "neg_sp_en_trans": "bec33e37047135b15cdd18c0cb0c66b65fb435ace08910cbcc220ce1ef610c96",
    "smaller_than": "ee6b7cf668d7e0fb3f49a84ca8d510cb7e484ae029ef86ed238362e26ef61a44",
    "sp_en_trans": "9afa97c1b8af539a05f47655a80a5c7832c6fdb914885fd24cb4bcccbe2795b5",
    "definitional": "342bdec418a509fc2ee4b0825021bf3220773755f56b35c89d867722f15d7dc1",
    "evidential": "d00e4526ee3247ec3f48e7c50ec7c9ad492a9c19efac4d85fb5bd23952addc66",
    "fictional": "d819ec453176c3512a9c6ffc2219984722d2ab74c4f93bf107981fcf21520c11",
    "logical": "6cc1d80f399fb060e4e93fa62c6613fd159c9cc8a3b40d1220e9481508640128",
}
PUBLIC_NAMES = tuple(_SHA256)


def public_domain(name: str, mirror: Path | None) -> Domain:
    """A whole file of the suite, from `mirror` or else downloaded once into the user's cache."""
    if name not in PUBLIC_NAMES:
        raise InputError(f"No public domain '{name}'. {suggest(name, PUBLIC_NAMES)}")
    path = _locate(name, mirror)
    # The claim files' `Domain` column holds topics within one domain.
    (domain,) = read_domains(path, ReadOptions(domain_column=""))
    family = "larger_than" if name == "smaller_than" else name.removeprefix("neg_")
    rows = domain.rows
    if name not in _CLAIM_NAMES:
        groups = _groups(family, path if family == name else _locate(family, mirror))
        rows = tuple(replace(row, group=group) for row, group in zip(rows, groups, strict=True))
    repository, commit, _ = _origin(name)
    notes = tuple(note for note in domain.notes if not note.startswith("Columns ignored"))
    return Domain(name, family, rows, f"{path.name} from {repository} at {commit[:7]}", notes)


def _groups(family: str, path: Path) -> Sequence[str]:
    """The group keys of a family's first file, which its twin shares row for row."""
    (table,) = read_tables(path, ReadOptions())
    records = [dict(zip(table.columns, map(str, cells), strict=True)) for _, cells in table.records]
    if family == "cities":
        return [record["city"] for record in records]
    if family == "larger_than":
        return ["/".join(sorted((record["n1"], record["n2"]), key=int)) for record in records]
    return [record["statement"].strip() for record in records]


def _origin(name: str) -> tuple[str, str, str]:
    return _CLAIMS if name in _CLAIM_NAMES else _STATEMENTS


def _locate(name: str, mirror: Path | None) -> Path:
    file = f"claims__{name}_gemini_600_full.csv" if name in _CLAIM_NAMES else f"{name}.csv"
    if mirror is None:
        return _download("/".join((_HOST, *_origin(name), file)), file, _SHA256[name])
    found = sorted(path for path in mirror.expanduser().rglob(file) if path.is_file())
    if not found:
        raise InputError(f"No {file} under data.mirror={mirror}. Copy it there, or unset that.")
    for path in found:
        with path.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() == _SHA256[name]:
                return path
    repository, commit, _ = _origin(name)
    raise InputError(
        f"{found[0]} fails its checksum. Copy it unchanged from {repository} at {commit[:7]}, "
        "or read it as your own data with data.path."
    )


def _download(url: str, file: str, sha256: str) -> Path:
    import pooch

    try:
        cache = pooch.os_cache("probegeom")
        return Path(pooch.retrieve(url, f"sha256:{sha256}", fname=file, path=cache))
    except ValueError:
        problem = "it fails its checksum"
    except OSError as error:
        problem = type(error).__name__
    raise InputError(
        f"Cannot download {url} ({problem}). Try again, or set data.mirror=FOLDER to a copy."
    )
