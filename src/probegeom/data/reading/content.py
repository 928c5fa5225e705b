"""What the model sees of one record: a text or a chat, and the span to pool."""

import re
from collections.abc import Sequence
from contextlib import suppress

from probegeom.data.chats import REASONING, Chat
from probegeom.data.reading import limits
from probegeom.data.reading.json_records import parse_cell
from probegeom.data.reading.table import CellError, Unreadable, as_key, is_blank, quoted
from probegeom.data.reading.turns import TURN_EXAMPLE, is_chat, read_chat, read_tools


def holds_chat(cell: object) -> bool:
    return is_chat(_parsed(cell))


def awaits_reply(cell: object) -> bool:
    """Whether it holds a chat that ends before the assistant's turn."""
    with suppress(CellError):
        return holds_chat(cell) and read_chat(_parsed(cell)).turns[-1]["role"] != "assistant"
    return False


def read_content(cell: object, *, expects_chat: bool = False) -> str | Chat:
    """A text, or a chat, which a table's cell may hold as JSON or as a Python literal."""
    if isinstance(cell, Unreadable):
        raise CellError(cell.reason)
    if is_blank(cell):
        return ""
    if isinstance(cell, list) and cell and all(isinstance(item, str) for item in cell):
        if len(cell) > 1:
            raise CellError(
                f"the text {quoted(cell)} is a list of {len(cell)} texts. Give each a row of its "
                "own, or choose a column that holds one."
            )
        return str(cell[0])
    if isinstance(parsed := _parsed(cell), list) and (expects_chat or not isinstance(cell, str)):
        return read_chat(parsed)
    if is_chat(parsed):
        return read_chat(parsed)
    # Cut short or garbled, as by a spreadsheet's limit on a cell.
    opening = r"\s*\[\s*\{" + ("" if expects_chat else r"""\s*["'](role|content)["']""")
    if parsed is None and re.match(opening, str(cell)):
        raise CellError(f"the chat is not valid JSON. Write it as [{TURN_EXAMPLE}, ...].")
    if not isinstance(cell, str | int | float):
        raise CellError(
            f"the text {quoted(cell)} is stored as a {type(cell).__name__}. "
            "Store it as text, or set data.text_column=..."
        )
    return str(cell)


def _parsed(cell: object) -> object:
    is_code = isinstance(cell, str) and re.match(r"""\s*(\[\s*[{\]]|\{\s*["'])""", cell)
    return parse_cell(str(cell)) if is_code else cell


def assemble_chat(
    reply: str | Chat, prompts: Sequence[object], system: object, reasoning: object, tools: object
) -> Chat:
    """One chat from a record's cells. What the reply's own turns hold already is not repeated."""
    is_whole = isinstance(reply, Chat)
    # A text that replies to nothing is the user's.
    role = "user" if not prompts and is_blank(reasoning) else "assistant"
    chat = reply if isinstance(reply, Chat) else Chat([{"role": role, "content": reply}])
    turns, asked = list(chat.turns), [read_content(_joined(cell)) for cell in prompts]
    earlier = [turn for one in asked if isinstance(one, Chat) for turn in one.turns]
    request = "\n\n".join(one.strip() for one in asked if isinstance(one, str) and one.strip())
    if request and not (is_whole and ("user", request) in _stripped(chat)):
        earlier.append({"role": "user", "content": request})
    if turns[: len(earlier)] != earlier:
        opening = int(turns[0]["role"] == "system")
        turns[opening:opening] = earlier
    if (orders := _text(system, "system")) and ("system", orders) not in _stripped(Chat(turns)):
        if turns[0]["role"] == "system":
            raise CellError(
                "the chat has another system prompt than its system column. Correct one, or set "
                "data.system_column=''."
            )
        turns.insert(0, {"role": "system", "content": orders})
    if thoughts := _text(reasoning, "reasoning"):
        pooled = Chat(turns).pooled
        turns[pooled] = turns[pooled] | {REASONING: thoughts}
    return Chat(turns, read_tools(tools) or chat.tools)


def _joined(cell: object) -> object:
    """Passages, or a system prompt in parts, as one text."""
    if not isinstance(cell, list) or is_chat(cell):
        return cell
    texts = [item.get("text") if isinstance(item, dict) else item for item in cell]
    return "\n\n".join(map(str, texts)) if all(isinstance(one, str) for one in texts) else cell


def _stripped(chat: Chat) -> list[tuple[str, str]]:
    return [(role, content.strip()) for role, content in chat.messages]


def _text(cell: object, role: str) -> str:
    if not isinstance(content := read_content(_joined(cell)), str):
        raise CellError(f"data.{role}_column holds turns. It should hold text.")
    return content.strip()


def check_text(place: str, whole: str) -> None:
    """`whole` is all that the model would read of one row."""
    limits.check(place, n_characters=len(whole))
    if re.search("[\ud800-\udfff]", whole):
        raise CellError("the text holds half of a character (a lone surrogate). Correct it.")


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
