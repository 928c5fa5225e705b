"""Statements whose labels are computed: about numbers, and about orderings of people."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, combinations_with_replacement, cycle, pairwise
from operator import add, mul

from probegeom.data.builtin.facts import Fact, shuffled, swapped_rows
from probegeom.data.domain import Row

# Compared numbers and results all have two digits, so that length says nothing about the label.
_TWO_DIGITS = range(10, 100)
_COMPARED_PAIRS = 300
_NAMES = (
    *("Anna", "Ben", "Carl", "David", "Emma", "Frank", "Grace", "Henry"),
    *("Jack", "Kate", "Lucy", "Mary", "Paul", "Sam", "Sarah", "Tom"),
)
_OPPOSITES = (
    ("taller", "shorter"),
    ("older", "younger"),
    ("faster", "slower"),
    ("richer", "poorer"),
    ("stronger", "weaker"),
)
# Groups by number of people; each count is a multiple of the ten adjectives.
_GROUPS = {2: 80, 3: 70}


def comparison_rows(adjective: str, holds: Callable[[int, int], bool]) -> Iterator[Row]:
    """Each pair of numbers in both orders; every adjective gets the same pairs."""
    for low, high in shuffled(combinations(_TWO_DIGITS, 2), "comparisons")[:_COMPARED_PAIRS]:
        for a, b in ((high, low), (low, high)):
            yield Row(f"{a} is {adjective} than {b}.", int(holds(a, b)), f"{low} and {high}")


def arithmetic_rows() -> Iterator[Row]:
    """Small sums and products. Results swap within an operation, so they keep a likely size."""
    templates = ("{subject} equals {answer}.", "The result of {subject} is {answer}.")
    yield from swapped_rows(_calculations("plus", add, largest=20)[:100], templates)
    yield from swapped_rows(_calculations("times", mul, largest=12)[:50], templates)


def _calculations(word: str, operation: Callable[[int, int], int], largest: int) -> list[Fact]:
    # One order per pair: "3 plus 8" and "8 plus 3" are one fact and must not straddle a split.
    pairs = shuffled(combinations_with_replacement(range(2, largest + 1), 2), word)
    return [
        Fact(f"{b} {word} {a}", str(result), str(result))
        for a, b in pairs
        if (result := operation(a, b)) in _TWO_DIGITS
    ]


def inference_rows() -> Iterator[Row]:
    """Converse (two people) and transitive (three people) inferences, four rows per premise."""
    relations = [relation for pair in _OPPOSITES for relation in (pair, pair[::-1])]
    for size, count in _GROUPS.items():
        casts = shuffled(combinations(_NAMES, size), f"casts of {size}")[:count]
        for cast, (stated, opposite) in zip(casts, cycle(relations)):
            group = " and ".join(cast)
            yield from _conclusions(shuffled(cast, group), stated, opposite, group)


def _conclusions(people: Sequence[str], stated: str, opposite: str, group: str) -> Iterator[Row]:
    """Cross the order of the names with the adjective, so that neither alone tells the label."""
    premise = " and ".join(f"{a} is {stated} than {b}" for a, b in pairwise(people))
    first, last = people[0], people[-1]
    for a, b in ((first, last), (last, first)):
        for adjective in (stated, opposite):
            follows = (a == first) == (adjective == stated)
            yield Row(f"If {premise}, then {a} is {adjective} than {b}.", int(follows), group)
