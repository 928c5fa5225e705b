"""Statements about numbers, labelled by computation."""

from collections.abc import Callable, Iterator
from itertools import combinations, combinations_with_replacement
from operator import add, mul

from probegeom.data.builtin.facts import Fact
from probegeom.data.builtin.ordering import shuffled
from probegeom.data.builtin.swapping import swapped_rows
from probegeom.data.domain import Row

# Compared numbers and results all have two digits, so that length says nothing about the label.
_TWO_DIGITS = range(10, 100)
_COMPARED_PAIRS = 300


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
