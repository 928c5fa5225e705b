"""Which model a name means in this folder of results, and the stages that fetch or run it whole."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

from probegeom.activations.configs import is_folder
from probegeom.activations.hub import fetch_model
from probegeom.activations.identity import (
    ModelIdentity,
    exact_model,
    identify_folder,
    identify_on_hub,
)
from probegeom.activations.settings import ModelSettings
from probegeom.errors import InputError, naming_model
from probegeom.files import check_format, read_json, write_json
from probegeom.hashing import digest, file_digest
from probegeom.migration.pins import refuse_ignored_scales, upgrade_pin
from probegeom.pipeline.locations import PINS
from probegeom.pipeline.memos import remembered
from probegeom.pipeline.plan import Plan, Stage, Task, Unkeyed
from probegeom.pipeline.store import KEY_LENGTH, Stored, slugify

PIN_FORMAT = 2


class FetchModel(Stage, name="fetch_model", version=1, folder="models"):
    """The files go to Hugging Face's own cache; the output only says that they are there."""

    name: str
    commit: str

    def write(self, folder: Path) -> None:
        fetch_model(self.name, self.commit)


class WithModel(Stage):
    """The base of a stage that runs the whole model. Its tasks share one loading of it."""

    model: Unkeyed[ModelSettings]
    fetched: Unkeyed[dict[str, Stored]]

    def numerics(self) -> dict[str, Any]:
        """The model's settings that can change this output."""
        named = self.model.model_dump(include={"dtype", "trust_remote_code", "chat_template"})
        return named | {"unbatched": self.model.batch_tokens == 1}

    def settings(self) -> dict[str, Any]:
        return super().settings() | {key: one for key, one in self.numerics().items() if one}

    def unkeyed_inputs(self) -> dict[str, Stored]:
        return self.fetched

    def batch(self) -> str:
        return repr(self.model)

    def write_with(self, loaded: Any, folder: Path) -> None:
        raise NotImplementedError

    def load(self) -> Any:
        """What `write_with` takes. Its module brings in torch, so it is imported only here."""
        raise NotImplementedError

    @classmethod
    def run(cls, tasks: Sequence[Task[Self]]) -> None:
        with naming_model(tasks[0].stage.model.name):
            loaded = tasks[0].stage.load()
            for task in tasks:
                with task.writing() as folder:
                    task.stage.write_with(loaded, folder)


def pinned_model(plan: Plan, settings: ModelSettings) -> tuple[ModelIdentity, ModelSettings]:
    identity, exact = exact_model(settings, partial(_identify, plan))
    if named := settings.chat_template:
        from probegeom.activations.tokenizer import template_text

        text = plan.once(("template", named), partial(template_text, named))
        exact = exact.model_copy(update={"chat_template": text})
    return identity, exact


def plan_fetch(plan: Plan, settings: ModelSettings) -> dict[str, Stored]:
    """The inputs that make a job wait for the downloads, which run on the submitting host."""
    if settings.states:
        return {}
    parts = {
        "model": (settings.name, settings.revision),
        "base": (settings.base, settings.base_revision),
    }
    return {
        label: plan.add(name, FetchModel(name=name, commit=commit))
        for label, (name, commit) in parts.items()
        if name and commit and not is_folder(name)
    }


def _identify(plan: Plan, name: str, revision: str) -> ModelIdentity:
    def identify() -> ModelIdentity:
        if is_folder(name):
            identity = identify_folder(name, partial(remembered, plan.root, file_digest))
        else:
            identity = _pin(plan.root, name, revision)
        refuse_ignored_scales(name, identity)
        return identity

    return plan.once((name, revision), identify)


def _pin(root: Path, name: str, revision: str) -> ModelIdentity:
    """Ask the Hub only once, so that a branch cannot move under a study and runs work offline."""
    key = digest([name, revision])[:KEY_LENGTH]
    path = Path(root, PINS, f"{slugify(f'{name} {revision}')}-{key}.json")
    upgrade_pin(path, name)
    if not path.exists():
        write_json(path, {"format": PIN_FORMAT, "model": asdict(identify_on_hub(name, revision))})
    try:
        pin = read_json(path)
        check_format(path, pin["format"], PIN_FORMAT)
        return ModelIdentity(**pin["model"])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Delete it to resolve {name} again.") from None
