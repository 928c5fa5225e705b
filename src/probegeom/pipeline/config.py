"""Composing the configs of a sweep's points with Hydra."""

import copy
import math
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from probegeom.errors import InputError, suggest
from probegeom.pipeline.locations import CONFIG_DIR_VARIABLE, WORKFLOW_ROOT
from probegeom.pipeline.overrides import MAX_POINTS, SpelledFloat, read_overrides
from probegeom.pipeline.plan import flatten

YAML_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Composed:
    """One point's whole config, the keys that were overridden, and the values of swept ones."""

    config: dict[str, Any]
    overridden: list[str]
    swept: dict[str, Any]


def compose_sweep(overrides: Sequence[str]) -> list[Composed]:
    """A config for each point of the sweep that `overrides` and their experiment describe."""
    try:
        with _config_folder() as folder, initialize_config_dir(str(folder), version_base="1.3"):
            return _compose_points(overrides, _presets(folder))
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        cause = " ".join(str(error.__cause__ or error).split("\n\n")[0].split())
        raise InputError(f"The config could not be composed: {cause}") from None


def _compose_points(overrides: Sequence[str], presets: dict[str, list[str]]) -> list[Composed]:
    @cache
    def with_presets(*selection: str) -> tuple[dict[str, Any], list[str]]:
        # Composing takes 50 ms, so it is done once for each selection, not for each point.
        composed = compose("config", list(selection), return_hydra_config=True)
        saved = [f"{key}={value}" for key, value in (composed.hydra.sweeper.params or {}).items()]
        config = cast(dict[str, Any], OmegaConf.to_container(composed))
        del config["hydra"]
        return config, saved

    given = read_overrides(overrides, presets)
    experiments = given.pop("experiment", [None])
    points: list[Composed] = []
    for experiment in experiments:
        base = [f"experiment={experiment}"] if experiment else []
        choices = read_overrides(with_presets(*base)[1], presets) | given
        if len(points) + math.prod(map(len, choices.values())) > MAX_POINTS:
            raise InputError(f"The sweep has more than {MAX_POINTS} points. Run it in parts.")
        own: dict[str, Composed] = {}
        assigned = set(presets)
        for values in product(*choices.values()):
            chosen = dict(zip(choices, values, strict=True))
            selection = [f"{key}={value}" for key, value in chosen.items() if key in presets]
            config = copy.deepcopy(with_presets(*base, *selection)[0])
            # In `probe=logistic,lda probe.C=1,10`, only one preset has C: that is three points.
            keys = [key for key in chosen if key in presets or _assign(config, key, chosen[key])]
            assigned.update(keys)
            swept = {key: _shown(chosen[key]) for key in keys if len(choices[key]) > 1}
            if len(experiments) > 1:
                swept = {"experiment": experiment} | swept
            elif experiment and config["name"] is None:
                config["name"] = experiment
            own[repr(swept)] = Composed(_interpolated(config), keys, swept)
        # Hydra's `+` would add a mistyped key, which nothing reads.
        if unknown := set(choices) - assigned:
            key = min(unknown)
            nearby = [name for name in flatten(config) if name.startswith(f"{key.split('.')[0]}.")]
            raise InputError(f"Unknown setting '{key}'. {suggest(key, nearby or config)}")
        points += own.values()
    return points


def _assign(config: dict[str, Any], key: str, value: Any) -> bool:
    """Set a key if it exists, and say whether it does."""
    *parents, last = key.split(".")
    section: Any = config
    for part in parents:
        section = section.get(part) if isinstance(section, Mapping) else None
    if exists := isinstance(section, dict) and last in section:
        section[last] = value
    return exists


def _shown(value: Any) -> Any:
    """What names a point. In a table, the revision 2290e62 must not become a number."""
    return str(value) if isinstance(value, SpelledFloat) else value


def _interpolated(config: dict[str, Any]) -> dict[str, Any]:
    if "${" not in repr(config):  # OmegaConf would take seconds over a large sweep.
        return config
    nodes = OmegaConf.create(config, flags={"allow_objects": True})
    return cast(dict[str, Any], OmegaConf.to_container(nodes, resolve=True))


def _presets(folder: Path) -> dict[str, list[str]]:
    groups = (path.name for path in (WORKFLOW_ROOT / "conf").iterdir() if path.is_dir())
    return {name: sorted(path.stem for path in (folder / name).glob("*.yaml")) for name in groups}


@contextmanager
def _config_folder() -> Iterator[Path]:
    """The shipped configs, overlaid with the user's presets. On Hydra's own search path, a
    shipped preset would hide a user's of the same name."""
    shipped = WORKFLOW_ROOT / "conf"
    if not (own := os.environ.get(CONFIG_DIR_VARIABLE)):
        yield shipped
        return
    presets = [path for path in Path(own).expanduser().glob("*/*") if path.suffix in YAML_SUFFIXES]
    if not presets:
        raise InputError(
            f"The config folder {own} holds no presets. Put them in folders named after their "
            "group, as in model/my-model.yaml."
        )
    with TemporaryDirectory() as temporary:
        merged = Path(shutil.copytree(shipped, Path(temporary, "conf")))
        for preset in presets:
            (merged / preset.parent.name).mkdir(exist_ok=True)
            shutil.copyfile(preset, merged / preset.parent.name / f"{preset.stem}.yaml")
        yield merged
