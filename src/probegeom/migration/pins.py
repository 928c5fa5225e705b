"""The models that earlier releases pinned, or accepted and should not have."""

import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError, safe_open

from probegeom.activations.configs import ignored_weights, is_folder
from probegeom.activations.hub import cached_folder
from probegeom.activations.identity import ModelIdentity, identify_on_hub
from probegeom.files import read_json, write_json

# A quantised matrix's scale in the text model's first block, which every use of a model loads.
FIRST_SCALE = re.compile(r"((model|language_model|transformer)\.)*(layers|h)\.0\..*weight_scale")


def upgrade_pin(path: Path, name: str) -> None:
    """Format 1 says less of the same commit."""
    try:
        pin = read_json(path)
        is_earlier, commit = pin["format"] == 1, pin["model"]["commit"]
    except (OSError, ValueError, KeyError, TypeError):  # Its reader deals with that.
        return
    if is_earlier:
        write_json(path, {"format": 2, "model": asdict(identify_on_hub(name, commit))})


def refuse_ignored_scales(name: str, identity: ModelIdentity) -> None:
    """What the files' headers already show of the loader's check. A plan that finds its outputs
    stored loads no model, and earlier releases stored them without that check."""
    folder = Path(name).expanduser() if is_folder(name) else cached_folder(name, identity.commit)
    if not folder or identity.quantisation or identity.base is not None:
        return
    for path in sorted(folder.glob("model*.safetensors")):
        with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
            scales = list(filter(FIRST_SCALE.match, file.keys()))
            if scales and not read_json(folder / "config.json").get("auto_map"):
                raise ignored_weights(name, scales)
