"""A concept: word pairs that differ in one respect."""

from dataclasses import dataclass

ARROW = " → "


@dataclass(frozen=True)
class Pair:
    """Either word may list spellings, as in `grey/gray`. `line` is its place in the source."""

    line: int
    base: str
    target: str


@dataclass(frozen=True)
class Concept:
    """`set_aside` has the lines of its file that are not pairs: number, text and reason."""

    name: str
    provenance: str
    pairs: list[Pair]
    set_aside: list[tuple[int, str, str]]


def spellings(word: str) -> list[str]:
    parts = [part.strip() for part in word.split("/")]
    return parts if all(parts) else [word]


def sides(name: str) -> set[str]:
    return set(name.casefold().split(ARROW))


def are_related(first: str, second: str) -> bool:
    """Whether two concepts' names share a side, as `verb → past` and `gerund → past` do."""
    return bool(sides(first) & sides(second))
