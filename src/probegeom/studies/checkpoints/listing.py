"""From `study.models` to checkpoints, with their names and their steps."""

import glob
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import model_validator

from probegeom.activations.configs import is_folder
from probegeom.activations.hub import ADAPTER_CONFIG
from probegeom.activations.identity import split_revision, tokenizer_of, with_revision
from probegeom.activations.settings import ModelSettings
from probegeom.errors import InputError
from probegeom.files import read_json
from probegeom.settings import Location, Settings

STEP = re.compile(r"(?:checkpoint|ckpt|step|iter|iteration|epoch)s?[-_=]?(\d+)", re.IGNORECASE)
LAST_NUMBER = re.compile(r"(\d+)\D*$")


class Listed(Settings):
    """`name` is a Hub id, a folder or a glob of folders. It may end in @revision, which alone is
    a revision of `model`."""

    name: Location
    base: Location | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"name": given}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    model: ModelSettings
    step: int | None


def list_checkpoints(
    original: ModelSettings, pinned: ModelSettings, listed: Sequence[Listed]
) -> tuple[list[Checkpoint], bool]:
    """The `original` model and then the others, and whether their steps are those of training.
    Otherwise they are places in the list. `pinned` are the settings that load the original."""
    others = [one for entry in listed for one in _matches(entry, original, tokenizer_of(pinned))]
    others = list({_place(one.model): one for one in others}.values())
    steps = [one.step for one in others]
    first = _checkpoint(original, STEP)
    if is_training := None not in steps and len(set(steps)) == len(steps):
        found = [replace(first, step=first.step or 0), *sorted(others, key=lambda x: x.step or 0)]
    else:
        found = [replace(one, step=place) for place, one in enumerate([first, *others])]
    return _told_apart(found), is_training


def _matches(entry: Listed, original: ModelSettings, tokenizer: str) -> list[Checkpoint]:
    name, revision = split_revision(entry.name)
    place = {"name": name, "revision": revision, "base": None, "base_revision": None}
    if not name:
        if is_folder(original.name):
            raise InputError(
                f"{entry.name} is a revision, and the folder {original.name} has none."
            )
        place = {"revision": revision}
    if entry.base:
        place["base"], place["base_revision"] = split_revision(entry.base)
    model = original.model_copy(update=place | {"tokenizer": tokenizer})
    if Path(name).expanduser().exists() or not re.search(r"[*?[]", name):
        return [_checkpoint(model, STEP)]
    paths = glob.glob(str(Path(name).expanduser()), recursive=True)  # noqa: PTH207
    configs = ("config.json", ADAPTER_CONFIG)
    folders = [one for one in paths if any(Path(one, config).exists() for config in configs)]
    if not folders:
        raise InputError(
            f"study.models has {name}, which matches no folder with a model or an adapter. Give a "
            "pattern such as 'run/checkpoint-*'."
        )
    found = [_checkpoint(model.model_copy(update={"name": x}), STEP, LAST_NUMBER) for x in folders]
    return sorted(found, key=lambda one: (one.step is None, one.step, one.model.name))


def _checkpoint(model: ModelSettings, *patterns: re.Pattern[str]) -> Checkpoint:
    """Its step is the one that transformers' Trainer saved, or else a number in its name."""
    name = with_revision(model)
    if is_folder(model.name):
        name = (folder := Path(model.name).expanduser().resolve()).name
        with suppress(OSError, ValueError, KeyError, TypeError):
            return Checkpoint(
                name, model, int(read_json(folder / "trainer_state.json")["global_step"])
            )
    numbers = (int(found[1]) for pattern in patterns if (found := pattern.search(name)))
    return Checkpoint(name, model, next(numbers, None))


def _place(model: ModelSettings) -> tuple[str, str, str | None]:
    name = str(Path(model.name).expanduser().resolve()) if is_folder(model.name) else model.name
    return name, model.revision, model.base


def _told_apart(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    """Namesakes in different folders get as much of their paths as parts them."""
    places = [_place(one.model) for one in checkpoints]
    for depth in range(2, max(len(Path(place[0]).parts) for place in places) + 1):
        counts = Counter(
            name for name, _ in set(zip((x.name for x in checkpoints), places, strict=True))
        )
        checkpoints = [
            replace(one, name="/".join(Path(place[0]).parts[-depth:]))
            if counts[one.name] > 1 and is_folder(one.model.name)
            else one
            for one, place in zip(checkpoints, places, strict=True)
        ]
    return checkpoints
