"""What is said beside a result: how the input was read, and reasons for doubt."""

from collections.abc import Iterable
from typing import Literal, Self

# Only notes that some code must pick out have a kind of their own.
Kind = Literal["general", "unlabelled", "as_chats", "ignored_columns", "unseen_text"]
# A warning should change a decision.
Severity = Literal["note", "warning"]


class Note(str):
    """A sentence with a kind and a severity. Code reads those, and never the wording."""

    kind: Kind
    severity: Severity

    def __new__(cls, text: str, kind: Kind = "general", severity: Severity = "note") -> Self:
        note = super().__new__(cls, text)
        note.kind, note.severity = kind, severity
        return note

    def about(self, source: str) -> "Note":
        return Note(f"{source}: {self}", self.kind, self.severity)


def warning(text: str) -> Note:
    return Note(text, severity="warning")


def with_severity(notes: Iterable[Note], severity: Severity) -> list[str]:
    """Each text once, in order."""
    return list(dict.fromkeys(str(note) for note in notes if note.severity == severity))
