"""A conversation as ShareGPT, OpenAI's and Anthropic's logs or transformers write it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from probegeom.data.chats import REASONING, Chat, Message
from probegeom.data.reading.json_records import parse_cell
from probegeom.data.reading.table import CellError, is_blank, quoted

TURN_EXAMPLE = '{"role": "user", "content": "..."}'
_ROLES = (
    {role: role for role in ("system", "developer", "user", "assistant", "tool")}
    | dict.fromkeys(("gpt", "model", "ai", "function_call"), "assistant")
    | dict.fromkeys(("function", "observation", "ipython"), "tool")
    | {"human": "user"}
)
_REASONING_NAMES = (REASONING, "reasoning", "thinking")


def is_chat(value: object) -> bool:
    turns = value.get("messages") if isinstance(value, Mapping) else value
    first = turns[0] if isinstance(turns, list) and turns else None
    names = _fields(first).keys() if isinstance(first, Mapping) else set()
    return "role" in names or names >= {"from", "value"} or names >= {"from", "content"}


def read_chat(value: Any, *, any_role: bool = False) -> Chat:
    """From a list of turns, or from `messages` beside `system` and `tools`. A misspelt
    "assistant" would silently pool another turn, so files may use only known roles.
    With `any_role`, roles go to the template as they are."""
    whole = _fields(value) if isinstance(value, Mapping) else {"messages": value}
    given = whole.get("messages")
    if not isinstance(given, list | tuple):
        raise CellError(f"{quoted(value)} is not a list of turns such as {TURN_EXAMPLE}.")
    system = [{"role": "system", "content": whole["system"]}] if whole.get("system") else []
    turns = [turn for one in (*system, *given) for turn in _turns(one, any_role=any_role)]
    if not any("tool_calls" in turn for turn in turns):
        for turn in turns:  # These only tie a result to its call.
            turn.pop("tool_call_id", None)
            turn.pop("name", None)
    return Chat(turns, read_tools(whole.get("tools")))


def read_tools(cell: object) -> list[Any] | None:
    if is_blank(cell):
        return None
    tools = parse_cell(cell) if isinstance(cell, str) else cell
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise CellError(
            f"the tools {quoted(cell)} are not a list of JSON schemas. Correct them, or set "
            "data.tools_column=''."
        )
    return tools or None


def _fields(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """A table gives every turn the fields of all, with None or NaN for those that it lacks."""
    filled = (key for key, one in mapping.items() if isinstance(one, str) or not is_blank(one))
    return {str(key).strip().lower(): mapping[key] for key in filled}


def _turns(given: object, *, any_role: bool) -> Iterator[Message]:
    """One turn, after those for the tool results that Anthropic's format puts inside it."""
    fields = _fields(given) if isinstance(given, Mapping) else {}
    named, content = fields.get("role") or fields.get("from"), fields.get("content")
    content = fields.get("value") if content is None else content
    thoughts = (fields.get(name) for name in _REASONING_NAMES)
    reasoning = [one for one in thoughts if one and one is not True][:1]
    calls = _as_list(fields.get("tool_calls") or fields.get("function_call"))
    if not isinstance(named, str) or (content is None and not calls and not reasoning):
        raise CellError(
            f"the turn {quoted(given)} is not text with a role, such as {TURN_EXAMPLE}."
        )
    spelled = named.strip().lower()
    if not (role := named if any_role else _ROLES.get(spelled)):
        raise CellError(f"unknown role {quoted(spelled)}. Use system, user, assistant or tool.")
    if spelled == "function_call":
        calls, content = _as_list(content), None
    if role == "tool" and not isinstance(content, str) and not _is_parts(content):
        content = json.dumps(content, ensure_ascii=False, default=str)

    texts, has_results = [], False
    for part in content if isinstance(content, list) else [content or ""]:
        part = _fields(part) if isinstance(part, Mapping) else {"text": part}
        kind, text = part.get("type", "text"), part.get("text", part.get("value"))
        if kind in _REASONING_NAMES:
            reasoning.append(part.get(kind, text))
        elif kind == "tool_use":
            calls.append(part)
        elif kind == "tool_result":
            result = {"role": "tool", "tool_call_id": part.get("tool_use_id")}
            yield from _turns(result | {"content": part.get("content", "")}, any_role=False)
            has_results = True
        elif isinstance(text, str):
            texts.append(text)
        else:
            raise CellError(
                f"a turn holds {quoted(part.get('type', text))}, and only text reaches the "
                "model. Remove that part, or the row."
            )
    if not all(isinstance(one, str) for one in reasoning):
        raise CellError(f"the reasoning {quoted(reasoning[0])} is not text. Correct it.")
    extras: Message = {"tool_calls": list(map(_call, calls))}
    if role == "assistant":
        extras[REASONING] = "\n".join(filter(str.strip, reasoning))
    if role == "tool":
        extras |= {key: str(fields.get(key, "")) for key in ("tool_call_id", "name")}
    if texts or not has_results:
        yield {"role": role, "content": "".join(texts)} | {k: v for k, v in extras.items() if v}


def _is_parts(content: object) -> bool:
    return isinstance(content, list) and all(
        isinstance(part, Mapping) and ("type" in part or "text" in part) for part in content
    )


def _as_list(calls: object) -> list[Any]:
    if isinstance(calls, str):
        calls = parse_cell(calls) or calls
    return list(calls) if isinstance(calls, list) else [calls] if calls else []


def _call(given: object) -> Message:
    """Logs keep the arguments as JSON text, and transformers' templates expect an object."""
    call = _fields(given) if isinstance(given, Mapping) else {}
    function = _fields(call["function"]) if isinstance(call.get("function"), Mapping) else call
    name = function.get("name", function.get("function"))
    if not isinstance(name, str):
        raise CellError(f"the tool call {quoted(given)} names no function. Correct it.")
    arguments = function.get("arguments", function.get("input", function.get("parameters", {})))
    if isinstance(arguments, str) and isinstance(parsed := parse_cell(arguments or "{}"), dict):
        arguments = parsed
    known_by = {"id": str(call["id"])} if "id" in call else {}
    return known_by | {"type": "function", "function": {"name": name, "arguments": arguments}}
