"""The error for anything that the user can put right, and the wording of messages."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial


class InputError(ValueError):
    """A ValueError for bad settings or data. Its message names the cause and the fix."""


class RowError(InputError):
    """Of the row at `index`. Rows are counted from 0 everywhere, as in the table of `score`."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index, self.problem = index, problem

    def __str__(self) -> str:
        return f"Row {self.index} {self.problem}"


@contextmanager
def naming(kind: str, name: str) -> Iterator[None]:
    """Say which domain or model an error is about, since the code that raises it seldom knows."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{kind} '{name}': {error}") from error


naming_domain, naming_model = partial(naming, "Domain"), partial(naming, "Model")


@contextmanager
def refusing(message: str) -> Iterator[None]:
    """For reading with libraries in which a damaged file fails in many ways, at any depth."""
    try:
        yield
    except InputError:
        raise
    except Exception:
        raise InputError(message) from None


def suggest(given: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped name, or else all of them."""
    names = sorted(choices)
    if nearest := difflib.get_close_matches(given, names, n=1, cutoff=0.7):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}."


def printable(text: str) -> str:
    """Users' text for a terminal, with control codes spelled out so that they do nothing."""
    return "".join(one if one.isprintable() or one == "\n" else repr(one)[1:-1] for one in text)


def without_control_codes(text: str) -> str:
    """Users' text for a page or a sheet. Only those codes are spelled that act, that reorder text,
    or that XML and UTF-8 cannot hold."""
    acting = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
    return re.sub(acting, lambda code: ascii(code[0])[1:-1], text)
