"""The model that reads text for a detector, and how it differs from the one that trained it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from probegeom.activations.borrowed import Borrowed
from probegeom.activations.differences import N_COMPARED, compare_texts
from probegeom.activations.identity import exact_model, tokenizer_of
from probegeom.activations.model_record import UNKNOWN
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import NO_TEMPLATE, ModelSettings
from probegeom.data.domain import Row
from probegeom.detection.detector_file import DetectorFile
from probegeom.errors import InputError
from probegeom.intake.inputs import Inputs
from probegeom.notes import Note, warning

if TYPE_CHECKING:  # They bring in torch, which activations do not need.
    from probegeom.detection.text_reading import TextReader
    from probegeom.detection.text_scores import TextScorer


@dataclass(frozen=True)
class ReadBy:
    """The model that ran. `chat_template` is the text of one that was named."""

    name: str
    commit: str
    chat_template: str | None
    notes: Sequence[Note] = ()


@dataclass(frozen=True, eq=False)
class DetectorModel:
    """It loads when it is first needed, unless it is `borrowed` or has a `reader` already. `given`
    are the settings that differ from the detector's own."""

    file: DetectorFile
    given: dict[str, Any]
    allow_other_model: bool = False
    borrowed: Borrowed | None = None
    reader: "TextReader | None" = None

    @cached_property
    def settings(self) -> ModelSettings:
        return self.settings_with(self.given)

    def settings_with(self, given: dict[str, Any]) -> ModelSettings:
        """Another model keeps all but those that locate the detector's own."""
        if self.file.about.is_imported:
            raise InputError(
                "The detector was trained on imported activations, so it has no model to read text "
                "with. Give it activations too."
            )
        stated = self.file.about.model_dump(
            include=set(ModelSettings.model_fields), exclude_none=True
        )
        own = ModelSettings.checked(stated | {"name": self.file.about.model})
        kept = own.model_dump()
        if given.get("name", own.name) != own.name:
            kept = own.model_dump(exclude={"revision", "base", "base_revision"})
            kept["tokenizer"] = own.tokenizer or tokenizer_of(own)
        return ModelSettings.checked(kept | given)

    @property
    def piece_tokens(self) -> int | None:
        """Only a limit that the user gave cuts rows into pieces."""
        return self.settings.max_tokens if "max_tokens" in self.given else None

    @cached_property
    def text(self) -> "TextScorer":
        settings, about = self.settings, self.file.about
        if settings.name == about.model and not self.borrowed:
            about.check_folders(settings, "detector")
        from probegeom.detection.text_scores import TextScorer

        return TextScorer(self.file, self.reader or self._open(settings))

    def tokenizer(self) -> Any:
        from probegeom.activations.tokenizer import load_tokenizer

        return (
            self.borrowed.find_tokenizer(self.settings)
            if self.borrowed
            else load_tokenizer(self.settings)
        )

    def reading(self, inputs: Inputs) -> Self:
        """Itself, unless those bring their states along."""
        if not inputs.states:
            return self
        return replace(
            self, given=self.given | {"states": inputs.states}, borrowed=None, reader=None
        )

    def read_by(self, rows: Sequence[Row]) -> ReadBy:
        reader, about = self.text.reader, self.file.about
        named = self.settings.chat_template and (reader.tokenizer.chat_template or NO_TEMPLATE)
        found = ReadBy(reader.identity.name, reader.identity.commit, named)
        notes = self.file.model_warnings(found.commit, None)
        if found.commit not in (about.commit, UNKNOWN) or named != about.chat_template:
            notes += self._text_warnings(rows)
        return replace(found, notes=notes)

    def _open(self, settings: ModelSettings) -> "TextReader":
        from probegeom.detection.text_reading import TextReader

        about, name = self.file.about, (self.borrowed or settings).name
        if self.borrowed:
            identity = self.borrowed.identify(settings, about.commit)
        else:
            identity, settings = exact_model(settings)
        self.file.check_model(name, identity, allow_other=self.allow_other_model)
        return TextReader(identity, settings, [about.layer], self.piece_tokens, self.borrowed)

    def _text_warnings(self, rows: Sequence[Row]) -> list[Note]:
        from probegeom.activations.tokenizer import load_tokenizer

        reader, trust = self.text.reader, {"trust_remote_code": self.settings.trust_remote_code}
        try:
            trained = load_tokenizer(self.settings_with(trust))
        except InputError:
            return [
                warning(f"Without {self.file.about.model}, it is unknown whether the text differs.")
            ]
        prompts = (Prompt(*row.content) for row in islice(rows, N_COMPARED))
        found = compare_texts(trained, reader.tokenizer, prompts)
        return [warning(found.in_words("the detector's own model", "this one"))] if found else []
