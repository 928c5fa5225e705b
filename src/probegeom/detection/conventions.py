"""How a study read its files and showed their rows to the model, which new rows must follow."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from probegeom.activations.prompts import Prompt
from probegeom.data.chats import PooledPart
from probegeom.data.domain import Row
from probegeom.data.reading.options import ReadOptions, simplified
from probegeom.data.reading.rows import with_own_groups
from probegeom.data.reading.table import Table
from probegeom.pipeline.plan import spelled
from probegeom.settings import Settings

LABEL_KEYS = ("positive_label", "negative_label")
# The columns that make up what the model sees. They carry over together, or not at all.
CONTENT_ROLES = {"text", "true", "false", "prompt", "system", "reasoning", "tools", "span"}


class Conventions(Settings):
    """`reading` has those of the study's settings for reading that all its files shared, and
    `spellings` how they wrote each label."""

    reading: dict[str, Any]
    prompt: str | dict[str, str] | None
    pooled_part: PooledPart | None
    spellings: list[tuple[str, int]] = Field(default_factory=list)

    @classmethod
    def of(cls, data: Mapping[str, Any], domains: Sequence[Mapping[str, Any]]) -> Self:
        """From a study's `data.` settings and the facts of its domains."""
        columns = [key for key in ReadOptions.model_fields if key.endswith("_column")]
        reading: dict[str, Any] = {}
        for keys in (LABEL_KEYS, columns, ["trim"]):
            stated = [
                {key: data.get(key) if file.get(key) is None else file[key] for key in keys}
                for file in data.get("files") or [{}]
            ]
            if all(one == stated[0] for one in stated):
                reading |= {key: value for key, value in stated[0].items() if value is not None}
        if data.get("find_groups") is False:
            reading["find_groups"] = False
        if "spellings" in domains[0]:
            spellings = [(word, label) for one in domains for word, label in one["spellings"]]
        else:  # The first release kept only the settings.
            named = zip(LABEL_KEYS, (1, 0), strict=True)
            spellings = [
                (str(x), label) for key, label in named for x in np.ravel(reading.get(key, []))
            ]
        return cls(
            reading=reading,
            prompt=data["prompt"],
            pooled_part=data.get("pooled_part"),
            spellings=list(dict.fromkeys(spellings)),
        )

    def options_for(self, table: Table, given: ReadOptions) -> ReadOptions:
        """The study's settings, where `given` is silent and the table has their columns. Read by
        default, a reply could lose its prompt, and labels could come out inverted."""
        table.spellings = self.spellings
        study, own = ReadOptions.checked(self.reading), given.named_columns()
        named, present = study.named_columns(), set(map(simplified, table.columns))
        roles = {role for role in named if present.issuperset(map(simplified, named[role]))}
        roles -= {*own, "domain"}
        content = CONTENT_ROLES & set(named)
        if CONTENT_ROLES & set(own) or not content <= roles or ("true" in named and "label" in own):
            roles -= content
        keys = [f"{role}_column" for role in sorted(roles)]
        if all(getattr(given, key) is None for key in LABEL_KEYS):
            keys += [key for key in LABEL_KEYS if key in self.reading]
        if keys:
            shown = ", ".join(
                f"data.{key}={spelled(self.reading[key]) or repr('')}" for key in keys
            )
            table.add_note(f"The file is read as in the study, with {shown}.")
        carried = {key: getattr(study, key) for key in keys}
        return given.model_copy(
            update=carried | {"trim": study.trim if given.trim is None else given.trim}
        )

    def finds_groups(self, given: ReadOptions) -> bool:
        chosen = self.reading.get("find_groups") if given.find_groups is None else given.find_groups
        return chosen is not False

    def listed_rows(self, items: Any, given: ReadOptions) -> list[Row] | None:
        """The rows of a list of texts or chats, or None for anything else, such as an array."""
        if not isinstance(items, list | tuple | pd.Series | np.ndarray) or not len(items):
            return None
        first = next(iter(items))
        if isinstance(first, Sequence) and not isinstance(first, str) and first:
            first = first[0]
        if not isinstance(first, str | Mapping):
            return None
        trims = (self.reading.get("trim") if given.trim is None else given.trim) is not False
        prompts = (Prompt.of(x.strip() if trims and isinstance(x, str) else x) for x in items)
        rows = (Row(str(one.text), None, "", one.messages, details=one.details) for one in prompts)
        return with_own_groups(list(rows))


def form_of(row: Row) -> str:
    return "chats" if row.messages else "plain texts"
