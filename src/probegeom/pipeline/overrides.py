"""Hydra's override grammar, read into the values that each key takes.

Hydra reads 2024_01_15 and 2290e62 as numbers, and True as a flag. Here such a value keeps its
spelling, and the type of its setting decides what it is. So validate a value before you use it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, QuotedString
from hydra.errors import HydraException

from probegeom.errors import InputError, suggest

MAX_POINTS = 1000
MAX_NESTING = 10
QUOTED = r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*\""""
# A value that starts like this is meant as grammar, so a fault in it must be reported.
GRAMMAR = re.compile(r"""[\[{'"]|(range|glob|choice|interval|sort|shuffle|int|float|str)\(""")


class SpelledFloat(float):
    """A setting for numbers takes its value, so that 1e4 is a count. One for text takes `str`."""

    spelling: str

    def __repr__(self) -> str:
        return self.spelling


def read_overrides(texts: Sequence[str], presets: Mapping[str, list[str]]) -> dict[str, list[Any]]:
    """Each key's values: one, or several if it is swept. `presets` lists each group's options."""
    choices = {}
    parser = OverridesParser.create()
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not re.fullmatch(r"\+{0,2}\w+(\.\w+)*", key):
            raise InputError(
                f"Cannot read '{text}'. Write key=value; quote a value that holds spaces."
            )
        key = key.lstrip("+")
        if key in choices:
            raise InputError(f"'{key}' is set twice. To sweep it, write {key}=first,second.")
        steps = ((one in "[{(") - (one in "]})") for one in re.sub(QUOTED, "", value))
        if max(accumulate(steps), default=0) > MAX_NESTING:
            raise InputError(f"'{key}' is nested over the limit of {MAX_NESTING}. Flatten it.")
        try:
            values = _values(parser, text, presets.get(key))
        except HydraException as error:
            if GRAMMAR.match(value):
                cause = str(error).partition("\n")[0]
                raise InputError(f"Cannot read '{text}': {cause}.") from None
            # Hydra's grammar knows no accents, brackets or question marks; paths and prompts do.
            values = [value]
        for name in values if key in presets else []:
            if name not in presets[key] and (key, name) != ("experiment", None):
                other = " For any other model, use model.name=." if key == "model" else ""
                hint = suggest(str(name), presets[key])
                raise InputError(f"There is no {key} preset '{name}'. {hint}{other}")
        choices[key] = values
    return choices


def _values(parser: OverridesParser, text: str, presets: list[str] | None) -> list[Any]:
    override = parser.parse_override(text)
    is_sweep = override.is_sweep_override()
    as_typed = _speller(parser, text.partition("=")[2], _rounded if is_sweep else lambda x: x)
    if not is_sweep:
        return [as_typed(override.value())]
    if not override.is_discrete_sweep():
        raise InputError(f"'{override.input_line}' is an interval. Use range() or commas.")
    if isinstance(pattern := override.value(), Glob):
        if presets is None:
            raise InputError(f"'{override.input_line}': glob() picks presets. Use commas here.")
        swept: list[Any] = list(pattern.filter(presets))
    else:
        swept = list(islice(override.sweep_iterator(), MAX_POINTS + 1))
    if not swept:
        raise InputError(f"'{override.input_line}' matches no value. Widen it.")
    return list({repr(value): value for value in map(as_typed, swept)}.values())


def _speller(
    parser: OverridesParser, typed: str, rounded: Callable[[float], float]
) -> Callable[[Any], Any]:
    """Turns the values that Hydra read from `typed`, in order, into plain ones."""
    words = iter(re.findall(r"[\w.+-]+", re.sub(QUOTED, "", typed)))

    def as_typed(value: Any) -> Any:
        if isinstance(value, QuotedString):
            return value.text
        if isinstance(value, list):
            return list(map(as_typed, value))
        if isinstance(value, dict):
            return {str(as_typed(key)): as_typed(item) for key, item in value.items()}
        if not isinstance(value, int | float):
            return value
        for word in words:
            if word.isascii() and repr(parser.parse_override(f"a={word}").value()) == repr(value):
                return _with_spelling(rounded(value), word)
        return rounded(value)  # A function such as range() made it.

    return as_typed


def _with_spelling(value: float, word: str) -> float | str:
    if word.isalpha():  # A flag, nan or inf.
        return word
    if word == str(value):
        return value
    if isinstance(value, int):
        return word
    number = SpelledFloat(value)
    number.spelling = word
    return number


def _rounded(value: float) -> float:
    """Float ranges drift, and 0.30000000000000004 would miss the results of 0.3."""
    return float(f"{value:.12g}") if isinstance(value, float) else value
