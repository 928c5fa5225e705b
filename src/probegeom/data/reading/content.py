"""What the model sees of one cell: a text or a chat, and the span to pool."""

import re

from probegeom.data.domain import Turn
from probegeom.data.reading.json_records import parse_cell
from probegeom.data.reading.table import CellError, Unreadable, as_key, is_blank, quoted

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "ai": "assistant"}
_TURN = '{"role": "user", "content": "..."}'


def read_content(cell: object, *, is_chat: bool) -> tuple[str, tuple[Turn, ...]]:
    """The text and, for a chat, its turns. A table's cell may hold the chat as JSON."""
    if isinstance(cell, Unreadable):
        raise CellError(cell.reason)
    if is_blank(cell):
        return "", ()
    if is_chat and isinstance(cell, str) and re.match(r"\s*\[\s*[{\]]", cell):
        cell = parse_cell(cell)
        if cell is None:
            raise CellError(f"the chat is not valid JSON. Write it as [{_TURN}, ...].")
    if isinstance(cell, list):
        turns = tuple(map(_turn, cell))
        replies = [turn for turn in turns if turn[0] == "assistant"] or turns
        return (replies[-1][1] if replies else ""), turns
    if not isinstance(cell, str | int | float):
        raise CellError(
            f"the text {quoted(cell)} is stored as a {type(cell).__name__}. "
            "Store it as text, or set data.text_column=..."
        )
    return _whole(str(cell)), ()


def read_span(cell: object, text: str) -> tuple[int, int] | None:
    """A substring that occurs once in `text`, or [start, end] in characters."""
    if is_blank(cell):
        return None
    if isinstance(cell, str) and cell not in text and re.fullmatch(r"\s*\[[\d\s,]+\]\s*", cell):
        cell = parse_cell(cell) or cell
    if isinstance(cell, list):
        bounds = [as_key(bound) for bound in cell]
        if len(bounds) == 2 and all(re.fullmatch("[0-9]{1,9}", bound) for bound in bounds):
            start, end = map(int, bounds)
            if end <= len(text) and text[start:end].strip():
                return start, end
        raise CellError(
            f"the span {quoted(cell)} is not [start, end] around some of the text's "
            f"{len(text)} characters. Correct it, or set data.span_column=''."
        )
    part = cell.strip() if isinstance(cell, str) else as_key(cell)
    start = text.find(part)
    if start < 0 or text.find(part, start + 1) >= 0:
        raise CellError(
            f"the span {quoted(part)} {'is not' if start < 0 else 'occurs more than once'} in "
            "the text. Give it as [start, end], or set data.span_column=''."
        )
    return start, start + len(part)


def _turn(turn: object) -> Turn:
    if isinstance(turn, dict):
        fields = {str(key).strip().lower(): value for key, value in turn.items()}
        role = fields.get("role") or fields.get("from")
        content = fields.get("content", fields.get("value"))
        if isinstance(content, list) and all(
            isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
        ):
            content = "".join(part["text"] for part in content)
        if isinstance(role, str) and isinstance(content, str):
            role = role.strip().lower()
            role = _ROLES.get(role, role)
            # A misspelt "assistant" would silently pool another turn.
            if role not in ("system", "developer", "user", "assistant", "tool"):
                raise CellError(f"unknown role {quoted(role)}. Use system, user or assistant.")
            return role, _whole(content)
    raise CellError(f"the turn {quoted(turn)} is not text with a role, such as {_TURN}.")


def _whole(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise CellError("the text holds half of a character (a lone surrogate). Correct it.")
    return text
