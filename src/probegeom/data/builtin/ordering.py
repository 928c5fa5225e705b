"""A shuffle that gives the same order on every machine and Python version."""

from collections.abc import Iterable
from hashlib import sha256
from typing import TypeVar

T = TypeVar("T")


def shuffled(items: Iterable[T], salt: str) -> list[T]:
    """Order items by a hash of their position; each `salt` gives another order."""

    def digest(entry: tuple[int, T]) -> bytes:
        return sha256(f"{salt}:{entry[0]}".encode()).digest()

    return [item for _, item in sorted(enumerate(items), key=digest)]
