"""The finished transfer study whose probes are ranked, and what it left under `results`."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probegeom.errors import InputError
from probegeom.files import read_json
from probegeom.pipeline.locations import RESULTS
from probegeom.pipeline.manifest import MANIFEST, read_manifest
from probegeom.pipeline.storage import RECORD, Stored
from probegeom.studies.upstream.stored import DomainInputs


@dataclass(frozen=True)
class SourceStudy:
    """One point of a study, at its headline `layer`."""

    config: dict[str, Any]
    facts: dict[str, Any]
    layer: int
    domains: dict[str, DomainInputs]

    @property
    def families(self) -> list[str]:
        return [domain["family"] for domain in self.facts["domains"]]


@contextmanager
def opened_study(path: Path) -> Iterator[SourceStudy]:
    """Work in the folder where the study was run, since stored outputs are found from there."""
    folder, index = _find_point(path)
    manifest = read_manifest(folder)
    if manifest.kind != "transfer":
        raise InputError(f"{path} is a {manifest.kind} study. Name a transfer study's folder.")
    if index is None and len(manifest.points) > 1:
        example = min(path.glob("probes/*/"), default=path / "probes")
        raise InputError(f"{path} is a sweep. Name one point's folder, such as {example}.")
    index = index or 0
    point = manifest.points[index]
    if point["config"]["protocol"] != "held_out":
        raise InputError(
            f"{path} is in sample, and intervals calibrated on it would be too narrow. Run the "
            "study with protocol=held_out."
        )
    layer = next(
        int(run.params["layer"]) for run in manifest.runs if run.main and run.point == index
    )
    recorded = read_json(folder / RECORD)["inputs"] if (folder / RECORD).exists() else {}
    probes = {
        name: _stored(recorded.get(f"{index}/{name}/probe", "probe/unknown"))
        for name in (domain["domain"] for domain in point["facts"]["domains"])
    }
    # The study's folder is results/studies/NAME, or a copy of it at results/latest or elsewhere.
    homes = [parent.parent for parent in folder.parents[:2] if parent.name == RESULTS.name]
    for home in [*homes, Path.cwd()]:
        with chdir(home):
            domains = {name: _inputs(probe, layer) for name, probe in probes.items()}
            if all(domains.values()):
                found = {name: DomainInputs(inputs) for name, inputs in domains.items()}
                yield SourceStudy(point["config"], point["facts"], layer, found)
                return
    raise InputError(
        f"The probes, rows or activations behind {path} are missing. Intervals are calibrated on "
        "them, so keep results/probe, results/domains and results/activations (or "
        "results/imported) beside results/studies, or run the study again with "
        "`-- --forceall`."
    )


def _find_point(path: Path) -> tuple[Path, int | None]:
    folder = path.resolve()
    number = folder.name.partition("-")[0]
    is_point = folder.parent.name == "probes" and folder.is_dir() and number.isdigit()
    if is_point and (folder.parents[1] / MANIFEST).exists():
        return folder.parents[1], int(number)
    return folder, None


def _inputs(probe: Stored, layer: int) -> dict[str, Stored]:
    """One domain's outputs, or nothing if any is gone."""
    record = probe.record()
    if record is None:
        return {}
    inputs = {label: _stored(record["inputs"][label]) for label in ("rows", f"layer{layer}")}
    inputs["probe"] = probe
    return inputs if all(stored.is_whole() for stored in inputs.values()) else {}


def _stored(name: str) -> Stored:
    return Stored(*name.split("/"))
