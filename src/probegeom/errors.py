"""The error for anything that the user can put right, and the wording of messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad settings or data. The message names the cause and the fix, and needs no traceback."""


@contextmanager
def naming_domain(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Domain '{name}': {error}") from error


def suggest(given: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped name, or else all of them."""
    names = sorted(choices)
    if nearest := difflib.get_close_matches(given, names, n=1, cutoff=0.7):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}."


def printable(text: str) -> str:
    """Users' text for a terminal, with control codes spelled out so that they do nothing."""
    return "".join(one if one.isprintable() or one == "\n" else repr(one)[1:-1] for one in text)
