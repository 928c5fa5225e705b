"""A domain: the labelled rows on which one probe is trained and others are scored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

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
