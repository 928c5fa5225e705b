"""Groups of rows that belong together, and splits and limits that respect them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from hashlib import blake2b

from probegeom.data.domain import Domain


def in_fit_half(groups: Sequence[str], *, seed: int, split: int) -> list[bool]:
    """Each row's side. It follows from the group's key alone, so it holds across domains."""
    side = {group: _hash(f"{seed}/{split}/{group}") % 2 == 0 for group in set(groups)}
    return [side[group] for group in groups]


def limit_rows(domain: Domain, max_rows: int | None) -> Domain:
    """Keep whole groups, up to `max_rows`. No seed enters, so seeds share one extraction."""
    if max_rows is None or len(domain.rows) <= max_rows:
        return domain
    sizes = Counter(row.group for row in domain.rows)
    kept, room = set(), max_rows
    for group in sorted(sizes, key=_hash):
        if sizes[group] <= room:
            kept.add(group)
            room -= sizes[group]
    return replace(domain, rows=tuple(row for row in domain.rows if row.group in kept))


def join_copies(domains: Sequence[Domain]) -> list[Domain]:
    """Merge groups that share a text, in any domain, so that its copies stay on one side."""
    parent: dict[str, str] = {}

    def root(group: str) -> str:
        while group in parent:
            parent[group] = parent.get(parent[group], parent[group])
            group = parent[group]
        return group

    first_group: dict[Hashable, str] = {}
    for domain in domains:
        for row in domain.rows:
            low, high = sorted(
                (root(row.group), root(first_group.setdefault(row.content, row.group)))
            )
            if low != high:
                parent[high] = low
    if not parent:
        return list(domains)
    return [
        replace(domain, rows=tuple(replace(row, group=root(row.group)) for row in domain.rows))
        for domain in domains
    ]


def count_shared_texts(domains: Sequence[Domain]) -> dict[str, int]:
    """For each domain, how many of its texts stand in another domain too."""
    holders = defaultdict(set)
    for domain in domains:
        for row in domain.rows:
            holders[row.content].add(domain.name)
    shared = Counter(name for names in holders.values() if len(names) > 1 for name in names)
    return {domain.name: shared[domain.name] for domain in domains}


def _hash(key: str) -> int:
    return int.from_bytes(blake2b(key.encode(), digest_size=8).digest())
