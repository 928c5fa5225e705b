"""The base of every settings section, and its errors in the user's terms."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from probegeom.errors import InputError

Item = TypeVar("Item")


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


# `layers=6` means `layers=[6]`, which also lets `layers=6,8` sweep.
OneOrMore = Annotated[list[Item], BeforeValidator(_as_list), Field(min_length=1)]
Location = Annotated[str, Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Settings(BaseModel):
    """Frozen, and closed to unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, naming the first bad key as the command line would."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(_describe(error, values)) from None


def _describe(error: ValidationError, values: Mapping[str, Any]) -> str:
    problems = error.errors()
    key, value = _locate(problems[0]["loc"], values)
    if problems[0]["type"] == "extra_forbidden":
        return f"Unknown setting '{key}'. Remove it, or correct its spelling."
    if problems[0]["type"] == "missing":
        missing = ".".join(filter(None, [key, str(problems[0]["loc"][-1])]))
        return f"The setting '{missing}' is missing. Add it to the preset."
    # A setting that takes several forms fails once for each.
    reasons = [
        problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        for problem in problems
        if _locate(problem["loc"], values)[0] == key
    ]
    reason = ", or ".join(dict.fromkeys(one.split(", unable to parse")[0] for one in reasons))
    if not key:
        return reason
    # A whole section's values would bury the reason.
    shown = f"in {key}" if isinstance(value, Mapping) else f"{key}={value}"
    return f"Bad value {shown}: {reason.removesuffix('.')}."


def _locate(location: tuple[int | str, ...], values: Any) -> tuple[str, Any]:
    """The dotted key and its value; pydantic's location also holds indices and union tags."""
    parts = []
    for part in location:
        # An index counts only in a list of sections, such as data.files.
        has_sections = isinstance(values, list) and any(isinstance(x, Mapping) for x in values)
        inner = dict(enumerate(values)) if has_sections else values
        if isinstance(inner, Mapping) and part in inner:
            parts.append(str(part))
            values = inner[part]
    return ".".join(parts), values
