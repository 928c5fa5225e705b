"""A domain: the rows on which one probe is trained, and their groups, which splits keep whole."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import pairwise
from typing import Any, Literal

from probegeom.data.chats import (
    REASONING,
    Chat,
    Message,
    PooledPart,
    Turn,
    spelled_calls,
    split_reply,
)
from probegeom.errors import InputError
from probegeom.notes import Note

REASONS_TO_JOIN = ("shared contexts", "near-duplicates")


@dataclass(frozen=True)
class Row:
    """One text, whose `label` is 1, 0, or None if it has none.

    Rows that share a `group` never fall on different sides of a split. In a chat, `messages` holds
    each turn's role and content, and `text` is the last reply, or the last turn if there is no
    reply. `span` narrows pooling to those characters of `text`. A chat with reasoning or tools is
    whole in `details`, as JSON, and `pooled_part` chooses between reasoning and answer.

    Where groups were merged, `own_group` is the one that the row came with. Near-duplicates that
    could not be joined share a number in `copies`. `number` is the row's place in its file,
    counted from 0 with the rows that were skipped. If it `is_sample`, its group is a task in a
    log, which may have been run in several `epoch`s.
    """

    text: str
    label: int | None
    group: str
    messages: tuple[Turn, ...] = ()
    span: tuple[int, int] | None = None
    id: str | None = None
    details: str | None = None
    pooled_part: PooledPart | None = None
    own_group: str | None = None
    copies: int | None = None
    number: int | None = field(default=None, compare=False)
    epoch: str | None = None
    is_sample: Literal[True] | None = None

    @property
    def content(self) -> tuple[Any, ...]:
        """All that the model sees and pools. Rows with the same content are copies."""
        # Activations are stored under a digest of this, so it grows only for rows that need it.
        more = (self.details, self.pooled_part)
        return self.text, self.messages, self.span, *(more if any(more) else ())

    @property
    def chat(self) -> Chat:
        return Chat.of(self.messages, self.details)

    @property
    def conversation(self) -> str:
        return json.dumps(self.messages, ensure_ascii=False)

    @property
    def is_grouped(self) -> bool:
        """Whether the user gave it a group. Otherwise it is under its text, or its task."""
        key = self.own_group or self.group
        return not self.is_sample and key not in (self.text, self.conversation)

    @property
    def wording(self) -> str:
        """All its text: reasoning and tool calls can give a label away as a reply can."""
        return _wording(self.chat.turns) or self.text

    @property
    def context(self) -> str:
        """The wording of the turns before the pooled one."""
        chat = self.chat
        return _wording(chat.turns[: chat.pooled])


def _wording(turns: Sequence[Message]) -> str:
    parts = ([turn.get(REASONING, ""), turn["content"], *spelled_calls(turn)] for turn in turns)
    return " ".join(part for own in parts for part in own)


@dataclass(frozen=True)
class Domain:
    """Twins, such as a set and its negation, share a `family` and their group keys.

    `notes` are sentences for the report on whatever was skipped, changed or suspect in reading.
    `label_1` says what that label stands for, as far as the data shows it, and `spellings` how
    the file wrote each label. `joined` has, for each of REASONS_TO_JOIN, how many rows were
    joined to further ones.
    """

    name: str
    family: str
    rows: tuple[Row, ...]
    provenance: str
    notes: tuple[Note, ...] = ()
    label_1: str = ""
    spellings: tuple[tuple[str, int], ...] = ()
    joined: tuple[int, int] = (0, 0)

    @property
    def grouping(self) -> str:
        return grouping_of([self])

    @property
    def texts(self) -> list[Any]:
        """Each row as `extract` takes it: a text, or a whole chat."""
        return [self._as_text(row) for row in self.rows]

    def _as_text(self, row: Row) -> Any:
        chat = row.chat
        turns, at, cut = list(chat.turns), chat.pooled, row.span[0] if row.span else chat.prefill
        is_reply = bool(turns) and turns[at]["role"] == "assistant"
        if row.span and not (is_reply and row.span[1] == len(row.text)):
            raise InputError(f"'{self.name}' marks spans, which only a study pools. Run one on it.")
        for index, (one, other) in enumerate(pairwise(chat.turns)):
            if one["role"] == other["role"] == "assistant":
                turns[index] = one | {"prefix": False}
        if cut:
            prefill = {"role": "assistant", "content": row.text[:cut], "prefix": True}
            turns[at : at + 1] = prefill, turns[at] | {"content": row.text[cut:]}
        more = {key: one for key in ("tools", "logged") if (one := getattr(chat, key))}
        return {"messages": turns} | more if more else turns or row.text

    @property
    def labels(self) -> list[int | None]:
        """1, 0 or None for each row."""
        return [row.label for row in self.rows]

    @property
    def groups(self) -> list[str]:
        """The key of each row's group."""
        return [row.group for row in self.rows]


def grouping_of(domains: Sequence[Domain]) -> str:
    """A sentence on the rows that were joined, or '' if none were."""
    if not (changed := [domain for domain in domains if any(domain.joined)]):
        return ""
    counts = [sum(one.joined[i] for one in changed) for i in range(len(REASONS_TO_JOIN))]
    n_rows = sum(len(domain.rows) for domain in changed)
    n_groups = len({row.group for domain in changed for row in domain.rows})
    names = f"{len(changed)} domains" if len(changed) > 4 else ", ".join(d.name for d in changed)
    return joining_of(counts, n_rows, n_groups, f" of {names}" if len(domains) > 1 else "")


def joining_of(counts: Sequence[int], n_rows: int, n_groups: int, where: str = "") -> str:
    """`counts` are by REASONS_TO_JOIN."""
    by_reason = zip(REASONS_TO_JOIN, counts, strict=True)
    joined = " and ".join(f"by {why} ({count:,} of the rows)" for why, count in by_reason if count)
    return (
        f"Rows were joined {joined}, so the {n_rows:,} rows{where} count as "
        f"{n_groups:,} {'groups' if n_groups > 1 else 'group'}."
    )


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
    return replace(row, messages=row.messages or (("user", prompt), ("assistant", row.text)))


def with_pooled_part(domain: Domain, part: PooledPart | None) -> Domain:
    """Only rows in which the part is not simply the text change, so the others keep their keys."""

    def narrowed(row: Row) -> Row:
        chat = row.chat
        # Reasoning has a field of its own, or else pushes the answer back within the text.
        is_apart = bool(chat.turns) and REASONING in chat.turns[chat.pooled]
        _, (answer_start, _) = split_reply(row.text)
        is_inline = answer_start > len(row.text) - len(row.text.lstrip())
        if part == "reasoning" and not is_apart and not is_inline:
            raise InputError(
                f"Domain '{domain.name}': the reply {row.text[:40]!r} has no reasoning for "
                "data.pooled_part=reasoning. Remove the row, or pool another part."
            )
        is_answered = is_apart and bool(chat.turns[chat.pooled]["content"].strip())
        differs = is_inline or (is_apart and not (part == "answer" and is_answered))
        return replace(row, pooled_part=part) if differs else row

    return replace(domain, rows=tuple(map(narrowed, domain.rows))) if part else domain


def ungrouped_keys(name: str, n_rows: int) -> list[str]:
    """For rows of activations. Keys from their bytes would let rounding decide the splits."""
    return [f"{name}#{number}" for number in range(n_rows)]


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


def even_rows(domain: Domain, max_rows: int | None) -> Domain:
    """As many rows of one label as of the other, from the groups that `limit_rows` takes first."""
    order = sorted(range(len(domain.rows)), key=lambda index: _hash(domain.rows[index].group))
    classes = [[i for i in order if domain.rows[i].label == label] for label in (0, 1)]
    if not all(classes):
        return limit_rows(domain, max_rows)
    each = min(*map(len, classes), (max_rows or len(order)) // 2)
    kept = sorted(index for indices in classes for index in indices[:each])
    return replace(domain, rows=tuple(domain.rows[index] for index in kept))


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
