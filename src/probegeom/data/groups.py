"""Finding the rows that belong together, so that no split parts them and no interval counts them
as independent. Labels play no part."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from probegeom.data.domain import Domain, Joined, Row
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

# Scripts without spaces count character by character. A sentence's punctuation does not count.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:[-.']\w+)*|[^\w\s.,;:!?'\"。、]")
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|\n+|(?<=[。？！])")
# Shorter openings, such as "Yes." or "Question:", recur among unrelated rows.
MIN_OPENING_CHARACTERS = 20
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
    homes = _homes(domains)
    groups = join(_numbered(row.group for row in rows), _numbered(row.content for row in rows))
    by_context, by_copy = np.zeros((2, len(rows)), dtype=bool)
    copies: list[int | None] = [None] * len(rows)
    if clusters is not None:
        before = sizes(groups)
        for keys in zip(*(keys for one in domains for keys in contexts(one.rows)), strict=True):
            groups = join(groups, _numbered(key or i for i, key in enumerate(keys)), homes)
        by_context, before = sizes(groups) > before, sizes(groups)
        groups, tight = join_clusters(groups, clusters, homes), clusters[TIGHT]
        by_copy, parted = sizes(groups) > before, set(tight[groups != groups[tight]].tolist())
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
            joined=Joined(int(by_context[part].sum()), int(by_copy[part].sum())),
        )
        for domain, part in zip(domains, parts, strict=True)
    ]
    return [_minding_twins(domain, found) for domain in found]


def _minding_twins(domain: Domain, domains: Sequence[Domain]) -> Domain:
    twins = [one for one in domains if one.family == domain.family and one is not domain]
    own = set(domain.groups)
    if domain.name == domain.family or not twins or any(own & set(one.groups) for one in twins):
        return domain
    note = (
        "No group is shared with its twins, and no row is a near-copy of theirs. If a row has a "
        "counterpart there, give both the same group."
    )
    return replace(domain, notes=(*domain.notes, note))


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
    return find_clusters(sketch, _homes(domains))[0]


def shingles_of(rows: Iterable[Row]) -> list[Hashes]:
    texts = (unicodedata.normalize("NFKC", row.wording).casefold() for row in rows)
    words = ([zlib.crc32(word.encode()) for word in _WORD.findall(text)] for text in texts)
    return [shingles(np.array(own, dtype=np.uint32)) for own in words]


def openings(row: Row) -> tuple[list[str], list[str]]:
    """What comes before the end of a row: the user's turns and the text's earlier sentences, and
    apart from them the system's turns."""
    chat = row.chat
    earlier = [
        (turn["role"], " ".join(turn["content"].split())) for turn in chat.turns[: chat.pooled]
    ]
    *sentences, _ = _SENTENCE_END.split(row.text.rstrip().rstrip("。？！"))
    asked = [content for role, content in earlier if role == "user"]
    asked += [sentence for sentence in sentences if len(sentence) >= MIN_OPENING_CHARACTERS]
    return asked, [content for role, content in earlier if role in ("system", "developer")]


def contexts(rows: Sequence[Row]) -> list[tuple[str, ...]]:
    """For each row, the first of each kind of `openings` that no large share of the rows has, or
    ''. A group that the user gave says better than these what belongs together."""
    each = list(map(openings, rows))
    counts = Counter(one for asked, system in each for one in {*asked, *system})
    common = {one for one, count in counts.items() if count > 1 and is_large(count, len(rows))}
    return [
        tuple(
            next((one for one in kind if one not in common and not row.is_grouped), "")
            for kind in kinds
        )
        for row, kinds in zip(rows, each, strict=True)
    ]


def _moved(row: Row, group: str, copies: int | None) -> Row:
    if group == row.group and copies is None:
        return row
    own = row.own_group or row.group
    return replace(row, group=group, own_group=own if own != group else None, copies=copies)


def _homes(domains: Sequence[Domain]) -> Integers:
    return np.repeat(np.arange(len(domains)), [len(domain.rows) for domain in domains])


def _numbered(keys: Iterable[Hashable]) -> Integers:
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(key, index) for index, key in enumerate(keys)], dtype=int)
