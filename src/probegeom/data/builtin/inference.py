"""Conclusions that follow from, or contradict, premises about an ordering of people."""

from collections.abc import Iterator, Sequence
from itertools import combinations, cycle, pairwise

from probegeom.data.builtin.ordering import shuffled
from probegeom.data.domain import Row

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
