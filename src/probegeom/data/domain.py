"""A domain: the rows on which one probe is trained, and their groups, which splits keep whole."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b

from probegeom.errors import InputError

Turn = tuple[str, str]


@dataclass(frozen=True)
class Row:
    """One text, whose `label` is 1, 0, or None if it has none.

    Rows that share a `group` never fall on different sides of a split. In a chat, `messages` holds
    each turn's role and content, and `text` is the last reply, or the last turn if there is no
    reply. `span` narrows pooling to those characters of `text`.
    """

    text: str
    label: int | None
    group: str
    messages: tuple[Turn, ...] = ()
    span: tuple[int, int] | None = None

    @property
    def content(self) -> tuple[str, tuple[Turn, ...], tuple[int, int] | None]:
        """All that the model sees and pools. Rows with the same content are copies."""
        return self.text, self.messages, self.span


@dataclass(frozen=True)
class Domain:
    """Twins, such as a set and its negation, share a `family` and their group keys.

    `notes` are sentences for the report on whatever was skipped, changed or suspect in reading.
    """

    name: str
    family: str
    rows: tuple[Row, ...]
    provenance: str
    notes: tuple[str, ...] = ()

    @property
    def texts(self) -> list[str | list[dict[str, str]]]:
        """Each row as `extract` takes it: a text, or a whole chat."""
        if any(row.span for row in self.rows):
            raise InputError(f"'{self.name}' marks spans, which only a study pools. Run one on it.")
        return [
            [{"role": role, "content": content} for role, content in row.messages] or row.text
            for row in self.rows
        ]

    @property
    def labels(self) -> list[int | None]:
        return [row.label for row in self.rows]

    @property
    def groups(self) -> list[str]:
        return [row.group for row in self.rows]


def as_replies(domain: Domain, prompt: str | Mapping[str, str] | None) -> list[Domain]:
    """The domain with each plain row as the reply to `prompt`. Several named prompts give a twin
    for each, with the same labels, groups and family."""
    if prompt is None:
        return [domain]
    if isinstance(prompt, str):
        return [replace(domain, rows=tuple(_reply(row, prompt) for row in domain.rows))]
    return [
        replace(as_replies(domain, text)[0], name=f"{domain.name}_{name}")
        for name, text in prompt.items()
    ]


def _reply(row: Row, prompt: str) -> Row:
    return (
        row if row.messages else replace(row, messages=(("user", prompt), ("assistant", row.text)))
    )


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
