"""Which model a name means in this folder of results."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

from probegeom.activations.hub import fetch_model
from probegeom.activations.identity import (
    ModelIdentity,
    identify_folder,
    identify_on_hub,
    is_folder,
)
from probegeom.activations.settings import ModelSettings
from probegeom.errors import InputError
from probegeom.files import check_format, read_json, write_json
from probegeom.hashing import digest, file_digest
from probegeom.pipeline.memos import remembered
from probegeom.pipeline.plan import Plan, Stage
from probegeom.pipeline.store import KEY_LENGTH, Stored, slugify

PIN_FORMAT = 1


class FetchModel(Stage, name="fetch_model", version=1, folder="models"):
    """The files go to Hugging Face's own cache; the output only says that they are there."""

    name: str
    commit: str

    def write(self, folder: Path) -> None:
        fetch_model(self.name, self.commit)


def pinned_model(plan: Plan, settings: ModelSettings) -> tuple[ModelIdentity, ModelSettings]:
    """The model's identity, and the settings that load exactly that model."""
    name, revision = settings.name, settings.revision
    if is_folder(name):
        digest_file = partial(remembered, plan.root, file_digest)
        return plan.once(name, lambda: identify_folder(name, digest_file)), settings
    identity = plan.once((name, revision), lambda: _pin(plan.root, name, revision))
    return identity, settings.model_copy(update={"revision": identity.commit})


def plan_fetch(plan: Plan, identity: ModelIdentity, settings: ModelSettings) -> dict[str, Stored]:
    """The input that makes a job wait for the download, which runs on the submitting host."""
    if is_folder(settings.name):
        return {}
    return {
        "model": plan.add(identity.name, FetchModel(name=identity.name, commit=identity.commit))
    }


def _pin(root: Path, name: str, revision: str) -> ModelIdentity:
    """Ask the Hub only once, so that a branch cannot move under a study and runs work offline."""
    key = digest([name, revision])[:KEY_LENGTH]
    path = Path(root, "pins", f"{slugify(f'{name} {revision}')}-{key}.json")
    if not path.exists():
        write_json(path, {"format": PIN_FORMAT, "model": asdict(identify_on_hub(name, revision))})
    try:
        pin = read_json(path)
        found, identity = pin["format"], ModelIdentity(**pin["model"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Delete it to resolve {name} again.") from None
    check_format(path, found, PIN_FORMAT)
    return identity
