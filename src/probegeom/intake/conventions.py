"""How a study read its files and showed their rows to the model, which new rows must follow."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from pydantic import Field

from probegeom.data.chats import PooledPart
from probegeom.data.domain import Row
from probegeom.data.reading.gathering import holds_turns
from probegeom.data.reading.options import ReadOptions
from probegeom.data.reading.paths import has_column
from probegeom.data.reading.table import Table
from probegeom.errors import InputError
from probegeom.notes import Note, warning
from probegeom.pipeline.plan import spelled
from probegeom.settings import Settings

LABEL_KEYS = ("positive_label", "negative_label")
# The columns that make up what the model sees. They carry over together, or not at all.
CONTENT_ROLES = {"text", "true", "false", "prompt", "system", "reasoning", "tools", "span"}
# Joined back, a table of scores has its labels as 1 and 0, however the study wrote them.
SCORE_COLUMNS = {"row", "score", "label"}
CHATS, PLAIN_TEXTS = "chats", "plain texts"


class Conventions(Settings):
    """`reading` has those of the study's settings for reading that all its files shared, and
    `spellings` how they wrote each label."""

    reading: dict[str, Any]
    prompt: str | dict[str, str] | None
    pooled_part: PooledPart | None
    spellings: list[tuple[str, int]] = Field(default_factory=list)

    @classmethod
    def of(cls, data: Mapping[str, Any], spellings: Iterable[tuple[str, int]]) -> Self:
        """From a study's `data.` settings, and how its domains wrote each label."""
        columns = [key for key in ReadOptions.model_fields if key.endswith("_column")]
        reading: dict[str, Any] = {}
        for keys in (LABEL_KEYS, columns, ["trim"], ["transcripts"]):
            stated = [
                {key: data.get(key) if file.get(key) is None else file[key] for key in keys}
                for file in data.get("files") or [{}]
            ]
            if all(one == stated[0] for one in stated):
                reading |= {key: value for key, value in stated[0].items() if value is not None}
        if data.get("find_groups") is False:
            reading["find_groups"] = False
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
        named = study.named_columns()
        roles = {role for role in named if all(has_column(table, name) for name in named[role])}
        roles -= {*own, "domain"}
        if "label" in table.joined:
            roles.discard("label")
        if "conversation" in roles and not holds_turns(table, study):
            roles.remove("conversation")
        content = CONTENT_ROLES & set(named)
        if CONTENT_ROLES & set(own) or not content <= roles or ("true" in named and "label" in own):
            roles -= content
        keys = [f"{role}_column" for role in sorted(roles)]
        is_coded = SCORE_COLUMNS.issubset(table.joined) and "label" not in own
        if not is_coded and all(getattr(given, key) is None for key in LABEL_KEYS):
            keys += [key for key in LABEL_KEYS if key in self.reading]
        if keys:
            shown = ", ".join(
                f"data.{key}={spelled(self.reading[key]) or repr('')}" for key in keys
            )
            table.add_note(f"The file is read as in the study, with {shown}.")
        return self.for_any_rows(given).model_copy(
            update={key: getattr(study, key) for key in keys}
        )

    def for_any_rows(self, given: ReadOptions) -> ReadOptions:
        """With those of the study's settings that name no column, where `given` is silent."""
        left_out = [
            key for key in ("reasoning_column", "tools_column") if self.reading.get(key) == ""
        ]
        keys = (key for key in ("trim", "transcripts", *left_out) if getattr(given, key) is None)
        return given.model_copy(update={key: self.reading.get(key) for key in keys})

    def finds_groups(self, given: ReadOptions) -> bool:
        chosen = self.reading.get("find_groups") if given.find_groups is None else given.find_groups
        return chosen is not False

    def with_prompt(self, word: object) -> Self:
        """`word` is a prompt's text, or its name in the study."""
        if isinstance(word, list | dict):
            raise InputError("data.prompt is one text here. Quote it if it holds brackets.")
        named = self.prompt if isinstance(self.prompt, dict) else {}
        prompt = None if word in (None, "") else named.get(str(word), str(word))
        return self.model_copy(update={"prompt": prompt})


def form_warnings(trained: Sequence[str], rows: Iterable[Row]) -> list[Note]:
    """A file with other columns than the study's may have been read another way."""
    form = next(map(form_of, rows), None)
    if not form or not trained or form in trained:
        return []
    return [
        warning(
            f"These rows are {form}, and the probes were trained on {trained[0]}. If that is not "
            "meant, name the file's columns with data.text_column and data.prompt_column, or keep "
            "its texts whole with data.transcripts=false."
        )
    ]


def form_of(row: Row) -> str:
    return CHATS if row.messages else PLAIN_TEXTS
