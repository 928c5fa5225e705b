"""Finding the rows that belong together, so that no split parts them and no interval counts them
as independent. Labels play no part. Rows may lie on disk, so their text is read again and not kept,
and Python's `hash`, of 64 bits, stands for it."""

import math
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cmp_to_key, lru_cache
from itertools import accumulate, chain
from typing import Generic, TypeVar

import numpy as np

from probegeom.data.domain import Domain, Row
from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.near_copies.clusters import (
    LARGE_SHARE,
    LEVELS,
    TIGHT,
    Sketch,
    find_clusters,
    is_large,
    join,
    join_clusters,
    sizes,
)
from probegeom.geometry.near_copies.positions import Positions, feature_scales, project
from probegeom.geometry.near_copies.signatures import Hashes, Signatures, common_shingles, shingles
from probegeom.notes import Note

# Scripts without spaces count character by character. A sentence's punctuation does not count.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:[-.']\w+)*|[^\w\s.,;:!?'\"。、]")
_SENTENCE_END = re.compile(r"(?<=[.?!:])\s+|(?<=[.?!][\"'”’)])\s+|\n+|(?<=[。？！])")
# Shorter sentences, such as "Yes." or "Question:", recur among unrelated rows. Questions seldom do.
MIN_SENTENCE_CHARACTERS, MIN_QUESTION_CHARACTERS = 20, 8
# Contexts join from the rarest to the most frequent, in bands of this ratio.
BAND = 2
# Raise this when `near_copies` would find other clusters, since slow searches are remembered.
SEARCH_VERSION = 1

T = TypeVar("T")


@dataclass(frozen=True)
class _Mapped(Generic[T]):
    function: Callable[[Row], T]
    rows: Sequence[Row]

    def __iter__(self) -> Iterator[T]:
        return map(self.function, self.rows)


def of_each(function: Callable[[Row], T], rows: Sequence[Row]) -> Iterable[T]:
    """For several passes. The values are kept only where the rows are in memory too."""
    mapped = _Mapped(function, rows)
    return list(mapped) if isinstance(rows, list | tuple) else mapped


def grouped(
    domains: Sequence[Domain],
    search: bool | None,
    activations: Callable[[int], Floats] | None = None,
) -> list[Domain]:
    """`find_groups` as the setting `data.find_groups` asks, where None is the default."""
    return find_groups(domains, None if search is False else near_copies(domains, activations))


def find_groups(domains: Sequence[Domain], clusters: Integers | None) -> list[Domain]:
    """The domains with their groups merged, across all of them.

    Copies are always joined. Unless `clusters` (level, row) of near-duplicates are None, so are
    those, and ungrouped rows that share a context. A merged group takes the least of its keys.
    """
    rows = [row for domain in domains for row in domain.rows]
    groups, joined = merge([domain.rows for domain in domains], clusters)
    copies: list[int | None] = [None] * len(rows)
    if clusters is not None:
        tight = clusters[TIGHT]
        parted = set(tight[groups != groups[tight]].tolist())
        copies = [one if one in parted else None for one in tight.tolist()]
    names: dict[int, str] = {}
    for row, group in zip(rows, groups.tolist(), strict=True):
        names[group] = min(row.group, names.get(group, row.group))
    rows = [
        _moved(row, names[group], copy)
        for row, group, copy in zip(rows, groups.tolist(), copies, strict=True)
    ]
    ends = accumulate(len(domain.rows) for domain in domains)
    parts = [np.s_[end - len(one.rows) : end] for one, end in zip(domains, ends, strict=True)]
    found = [
        replace(domain, rows=tuple(rows[part]), joined=tuple(joined[:, part].sum(axis=1).tolist()))
        for domain, part in zip(domains, parts, strict=True)
    ]
    return [_noting_lone_twin(domain, found) for domain in found]


def merge(domains: Sequence[Sequence[Row]], clusters: Integers | None) -> tuple[Integers, Flags]:
    """The groups of `find_groups` as numbers, and (reason, row) whether a row was joined."""
    keys = _numbered(row.group for row in chain(*domains))
    groups = join(keys, _numbered(row.content for row in chain(*domains)))
    if clusters is None:
        return groups, np.zeros((2, len(groups)), dtype=bool)
    homes, before = _domain_of_each_row(domains), sizes(groups)
    for partners in _sharing_contexts(domains):
        groups = join(groups, partners, homes)
    between = sizes(groups)
    groups = join_clusters(groups, clusters, homes)
    return groups, np.array([between > before, sizes(groups) > between])


def in_order_of_keys(rows: Sequence[Row], groups: Integers) -> Integers:
    """Merged `groups` with the numbers that their least keys would have, on which resampling
    depends. A key can be a whole chat, so few are held at once."""
    key = lru_cache(4)(lambda index: rows[index].group)
    order = sorted(range(len(rows)), key=cmp_to_key(lambda i, j: -1 if key(i) < key(j) else 1))
    least = np.full(len(rows), len(rows))
    np.minimum.at(least, groups[order], np.arange(len(rows)))
    return np.unique(least[groups], return_inverse=True)[1]


def _noting_lone_twin(domain: Domain, domains: Sequence[Domain]) -> Domain:
    twins = [one for one in domains if one.family == domain.family and one is not domain]
    own = set(domain.groups)
    if domain.name == domain.family or not twins or any(own & set(one.groups) for one in twins):
        return domain
    note = (
        "No group is shared with its twins, and no row is a near-duplicate of theirs. If a row has "
        "a counterpart there, give both the same group."
    )
    return replace(domain, notes=(*domain.notes, Note(note)))


def near_copies(
    domains: Sequence[Domain], activations: Callable[[int], Floats] | None = None
) -> Integers:
    """The clusters that `find_groups` takes: by their words, or by each domain's `activations`."""
    filled = [index for index, domain in enumerate(domains) if domain.rows]
    if not filled:
        return np.empty((len(LEVELS), 0), dtype=int)
    sketch: Sketch
    if activations:
        scales = feature_scales(map(activations, filled))
        sketch = Positions.of(project(activations(index), scales) for index in filled)
    else:
        each = (shingles_of(domains[index].rows) for index in filled)
        slots = [Signatures.of(own, common_shingles(own)).slots for own in each]
        sketch = Signatures(np.concatenate(slots))
    return find_clusters(sketch, _domain_of_each_row([domain.rows for domain in domains]))[0]


def shingles_of(rows: Sequence[Row]) -> Iterable[Hashes]:
    return of_each(_shingles, rows)


def _shingles(row: Row) -> Hashes:
    words = _WORD.findall(unicodedata.normalize("NFKC", row.wording).casefold())
    return shingles(np.array([zlib.crc32(word.encode()) for word in words], dtype=np.uint32))


def whole_context(row: Row) -> str:
    """All that the user said before the pooled turn."""
    return "\n".join(_earlier(row, "user"))


def contexts(rows: Sequence[Row]) -> Iterator[list[str]]:
    """For each row, what it may share with its group and no large share of the rows has: its whole
    context, a few of its sentences, and its system prompt. A row that was asked nothing of its
    own is known by the sentences that open its text."""
    each = of_each(_possible_contexts, rows)
    # Counts that decay at the large share lose only what is not common (Manku and Motwani, 2002).
    recent: Counter[str] = Counter()
    for number, parts in enumerate(each, 1):
        recent.update(set(chain(*parts)))
        if number % math.ceil(1 / LARGE_SHARE) == 0:
            recent = Counter({one: count - 1 for one, count in recent.items() if count > 1})
    counts = Counter(one for parts in each for one in set(chain(*parts)) if one in recent)
    common = {one for one, count in counts.items() if is_large(count, len(rows))}
    for parts in each:
        whole, asked, opening, system = (
            [one for one in own if one and one not in common] for own in parts
        )
        sentences = [*asked[:2], *asked[-1:]] or opening[:3]
        yield list(dict.fromkeys([*whole, *sentences, *system[:1]]))


def _possible_contexts(row: Row) -> tuple[list[str], ...]:
    return (
        [whole_context(row)],
        [one for turn in _earlier(row, "user") for one in _lengthy(_sentences(turn)) or [turn]],
        _lengthy(_sentences(row.text)[:-1]),
        _earlier(row, "system", "developer"),
    )


def _sharing_contexts(domains: Sequence[Sequence[Row]]) -> Iterator[Integers]:
    """Round by round, a row with which each shares a context. A question thus joins its replies
    before an instruction that crosses all questions is tried. A group that the user gave says
    better what belongs together, so its rows are only joined by others."""
    is_free = np.array([not row.is_grouped for row in chain(*domains)], dtype=bool)
    each = enumerate(chain(*map(contexts, domains)))
    held = np.fromiter(
        ((row, place, hash(one)) for row, own in each for place, one in enumerate(own)), (int, 3)
    )
    rows, places, marks = held[np.argsort(is_free[held[:, 0]], kind="stable")].T
    _, first, which, counts = np.unique(
        marks, return_index=True, return_inverse=True, return_counts=True
    )
    bands = np.array([math.log(count, BAND) for count in counts.tolist()], dtype=int)[which]
    joins = is_free[rows] & (counts[which] > 1)
    for band, place in sorted(set(zip(bands[joins], places[joins], strict=True))):
        partners, now = np.arange(len(is_free)), joins & (bands == band) & (places == place)
        partners[rows[now]] = rows[first[which[now]]]
        yield partners


def _earlier(row: Row, *roles: str) -> list[str]:
    chat = row.chat
    return [turn["content"].strip() for turn in chat.turns[: chat.pooled] if turn["role"] in roles]


def _sentences(text: str) -> list[str]:
    return list(filter(None, _SENTENCE_END.split(text.strip())))


def _lengthy(sentences: list[str]) -> list[str]:
    return [
        one
        for one in sentences
        if len(one) >= (MIN_QUESTION_CHARACTERS if "?" in one else MIN_SENTENCE_CHARACTERS)
    ]


def _moved(row: Row, group: str, copies: int | None) -> Row:
    if group == row.group and copies is None:
        return row
    own = row.own_group or row.group
    return replace(row, group=group, own_group=own if own != group else None, copies=copies)


def _domain_of_each_row(domains: Sequence[Sequence[Row]]) -> Integers:
    return np.repeat(np.arange(len(domains)), [*map(len, domains)])


def _numbered(keys: Iterable[Hashable]) -> Integers:
    first: dict[int, int] = {}
    return np.array([first.setdefault(hash(key), i) for i, key in enumerate(keys)], dtype=int)
