"""Digests that are the same on every machine."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def digest(value: object) -> str:
    """The SHA-256 of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def row_digests(layers: Iterable[Any]) -> list[str]:
    """A name for each row of arrays that have the same rows; equal rows get equal names."""
    names: list[str] = []
    for array in layers:
        names = [
            hashlib.sha256(name.encode() + row.tobytes()).hexdigest()[:24]
            for name, row in zip(names or [""] * len(array), array, strict=True)
        ]
    return names
