"""Finding the rows that belong together, so that no split parts them and no interval counts them
as independent. Labels play no part."""

import math
import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain

import numpy as np

from probegeom.data.domain import Domain, Row
from probegeom.geometry.arrays import Floats, Integers
from probegeom.geometry.near_copies.clusters import (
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


def grouped(
    domains: Sequence[Domain],
    search: bool | None,
    activations: Callable[[int], Floats] | None = None,
) -> list[Domain]:
    """`find_groups` as the setting `data.find_groups` asks, where None is the default."""
    return find_groups(domains, None if search is False else near_copies(domains, activations))


def find_groups(domains: Sequence[Domain], clusters: Integers | None) -> list[Domain]:
    """The domains with their groups merged, across all of them.

    Copies are always joined. Unless `clusters` (level, row) of near-copies are None, so are those,
    and ungrouped rows that share a context. A merged group takes the least of its keys.
    """
    rows = [row for domain in domains for row in domain.rows]
    homes = _domain_of_each_row(domains)
    groups = join(_numbered(row.group for row in rows), _numbered(row.content for row in rows))
    by_context, by_copy = np.zeros((2, len(rows)), dtype=bool)
    copies: list[int | None] = [None] * len(rows)
    if clusters is not None:
        before = sizes(groups)
        for partners in _sharing_contexts(domains):
            groups = join(groups, partners, homes)
        between = sizes(groups)
        groups = join_clusters(groups, clusters, homes)
        by_context, by_copy = between > before, sizes(groups) > between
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
        replace(
            domain,
            rows=tuple(rows[part]),
            joined=(int(by_context[part].sum()), int(by_copy[part].sum())),
        )
        for domain, part in zip(domains, parts, strict=True)
    ]
    return [_noting_lone_twin(domain, found) for domain in found]


def _noting_lone_twin(domain: Domain, domains: Sequence[Domain]) -> Domain:
    twins = [one for one in domains if one.family == domain.family and one is not domain]
    own = set(domain.groups)
    if domain.name == domain.family or not twins or any(own & set(one.groups) for one in twins):
        return domain
    note = (
        "No group is shared with its twins, and no row is a near-copy of theirs. If a row has a "
        "counterpart there, give both the same group."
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
    return find_clusters(sketch, _domain_of_each_row(domains))[0]


def shingles_of(rows: Iterable[Row]) -> list[Hashes]:
    texts = (unicodedata.normalize("NFKC", row.wording).casefold() for row in rows)
    words = ([zlib.crc32(word.encode()) for word in _WORD.findall(text)] for text in texts)
    return [shingles(np.array(own, dtype=np.uint32)) for own in words]


def whole_context(row: Row) -> str:
    """All that the user said before the pooled turn."""
    return "\n".join(_earlier(row, "user"))


def contexts(rows: Sequence[Row]) -> list[list[str]]:
    """For each row, what it may share with its group and no large share of the rows has: its whole
    context, a few of its sentences, and its system prompt. A row that was asked nothing of its
    own is known by the sentences that open its text."""
    each = [
        (
            [whole_context(row)],
            [one for turn in _earlier(row, "user") for one in _lengthy(_sentences(turn)) or [turn]],
            _lengthy(_sentences(row.text)[:-1]),
            _earlier(row, "system", "developer"),
        )
        for row in rows
    ]
    counts = Counter(one for parts in each for one in set(chain(*parts)))
    common = {one for one, count in counts.items() if count > 1 and is_large(count, len(rows))}
    found = []
    for parts in each:
        whole, asked, opening, system = (
            [one for one in own if one and one not in common] for own in parts
        )
        sentences = [*asked[:2], *asked[-1:]] or opening[:3]
        found.append(list(dict.fromkeys([*whole, *sentences, *system[:1]])))
    return found


def _sharing_contexts(domains: Sequence[Domain]) -> Iterator[Integers]:
    """Round by round, a row with which each shares a context. A question thus joins its replies
    before an instruction that crosses all questions is tried. A group that the user gave says
    better what belongs together, so its rows are only joined by others."""
    rows = [row for domain in domains for row in domain.rows]
    each = [own for domain in domains for own in contexts(domain.rows)]
    is_grouped, holders = [row.is_grouped for row in rows], defaultdict(list)
    for index in np.argsort(np.logical_not(is_grouped), kind="stable").tolist():
        for context in each[index]:
            holders[context].append(index)
    rounds: dict[tuple[int, int], Integers] = defaultdict(lambda: np.arange(len(rows)))
    for index, own in enumerate(each):
        for place, sharing in enumerate(map(holders.__getitem__, own)):
            if len(sharing) > 1 and not is_grouped[index]:
                rounds[int(math.log(len(sharing), BAND)), place][index] = sharing[0]
    return (rounds[key] for key in sorted(rounds))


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


def _domain_of_each_row(domains: Sequence[Domain]) -> Integers:
    return np.repeat(np.arange(len(domains)), [len(domain.rows) for domain in domains])


def _numbered(keys: Iterable[Hashable]) -> Integers:
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(key, index) for index, key in enumerate(keys)], dtype=int)
