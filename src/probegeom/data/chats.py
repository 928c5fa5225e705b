"""Plain statements as an assistant's replies."""

from collections.abc import Mapping
from dataclasses import replace

from probegeom.data.domain import Domain, Row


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
