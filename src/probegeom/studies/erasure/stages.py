"""The erasure study's stages, all at the headline layer, and their outputs as the report reads
them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probegeom.files import Arrays, read_fields, read_json, write_fields, write_json
from probegeom.geometry.probes.linear import Probe
from probegeom.pipeline.plan import Cost, Point
from probegeom.pipeline.progress import progress_bar
from probegeom.pipeline.store import slugify
from probegeom.probing.pooled import PooledDomains
from probegeom.probing.protocol import family_numbers
from probegeom.probing.rehearsal import ProbedLayer
from probegeom.probing.settings import CovarianceSettings, ProbeSettings
from probegeom.probing.similarities import explain
from probegeom.stages.probe import AcrossDomains, count_fits
from probegeom.stages.probe_files import HELD_OUT_AUROC, NEW_FAMILY_AUROC, write_probes
from probegeom.studies.erasure.damage import SHARES, Damage, Erasing, Parts
from probegeom.studies.erasure.directions import DirectionScores, StratifiedInlp

DAMAGE_FILE = "damage.safetensors"
SCORES_FILE = "scores.safetensors"
LEAK_FILE = "leak.parquet"
FACTS_FILE = "facts.json"


class WithErasers(AcrossDomains):
    """The base of a stage that refits probes on erased rows."""

    probe: ProbeSettings
    covariance: CovarianceSettings

    def erasing(self, at: ProbedLayer) -> Erasing:
        protocol = self.probed.protocol
        parts = [
            replace(Parts.of(domain.rows, protocol), labels=labels)
            for domain, labels in zip(self.probed.domains.values(), at.labels, strict=True)
        ]
        return Erasing(parts, at.activations, at.probes, self.probe, self.covariance, protocol.seed)

    def refitting(self, n_erasers: int) -> Cost:
        """For that many erasers on every domain, in every split."""
        size, reading = self.size, self.size.reading()
        n_fits = 2 * n_erasers * self.probed.protocol.n_splits * count_fits(self.probe)
        seconds = sum(size.fitting(n_rows // 4, n_fits).seconds for n_rows in size.rows)
        return Cost(reading.memory_mb, reading.seconds + seconds)


class Erase(WithErasers, name="erase", version=2):
    families: list[str]

    def cost(self) -> Cost:
        return self.refitting(len(self.families) + 2)

    def write(self, folder: Path) -> None:
        at = self.probed.at_headline()
        with progress_bar("Erasing", len(self.families), "target") as bar:
            damage = self.erasing(at).damage(bar.update)
        write_fields(folder / DAMAGE_FILE, vars(damage))
        # An eraser removes a direction whichever way it points, so signs are dropped.
        losses, seed = damage.unerased_refit[:, None] - damage.refit, self.probed.protocol.seed
        fits = explain(np.abs(damage.similarities), losses, family_numbers(self.families), seed)
        write_json(folder / FACTS_FILE, {"layer": at.layer, "predictors": fits})


class MeasureLeak(WithErasers, name="leak", version=2):
    def cost(self) -> Cost:
        return self.refitting(len(SHARES) * len(self.covariance.methods))

    def write(self, folder: Path) -> None:
        erasing, rows = self.erasing(self.probed.at_headline()), []
        with progress_bar("Measuring leaks", len(erasing.parts), "domain") as bar:
            for index, name in enumerate(self.probed.domains):
                rows += [{"domain": name} | row for row in erasing.leak(index)]
                bar.update()
        pd.DataFrame(rows).to_parquet(folder / LEAK_FILE, index=False)


class FindDirections(AcrossDomains, name="inlp", version=2):
    probe: ProbeSettings
    families: list[str]
    n_general: int
    n_specific: int
    max_rows: int
    origin: dict[str, str]

    def cost(self) -> Cost:
        size, n_fits = self.size, (self.probed.protocol.n_splits + 1) * count_fits(self.probe)
        n_rows = min(self.max_rows, sum(size.rows)) if len(size.rows) > 1 else size.rows[0]
        general = size.fitting(n_rows, n_fits * self.n_general * (len(set(self.families)) + 1))
        specific = sum(size.fitting(n, n_fits * self.n_specific).seconds for n in size.rows)
        held = size.megabytes(max(size.rows) + self.n_specific * len(size.rows))
        return Cost(general.memory_mb + held, general.seconds + specific)

    def write(self, folder: Path) -> None:
        at, protocol = self.probed.at_headline(), self.probed.protocol
        families, every = family_numbers(self.families), range(len(self.families))
        pooled = PooledDomains(
            at.labels, at.activations, families, every, self.probe, self.max_rows, protocol.seed
        )
        inlp = StratifiedInlp(pooled, self.n_general, self.n_specific)
        with progress_bar("Projecting", protocol.n_splits * (families.max() + 1), "family") as bar:
            scores = inlp.score(bar.update)
        write_fields(folder / SCORES_FILE, vars(scores))

        names, files = list(self.probed.domains), []
        # The general directions decide where specific ones may lie, so all saw every domain.
        about: dict[str, Any] = {"layer": at.layer, "trained_on": names} | self.origin
        about["probe"] = self.probe.model_dump()

        def save(stem: str, name: str, probe: Probe, aurocs: Arrays) -> None:
            files.append(f"{stem}.safetensors")
            write_probes(folder / files[-1], {at.layer: probe}, about | {"domain": name}, aurocs)

        general, specific = inlp.on_all_rows()
        for rank, probe in enumerate(general):
            aurocs = {HELD_OUT_AUROC: scores.general[:, rank]}
            aurocs[NEW_FAMILY_AUROC] = scores.new_family[:, rank]
            save(f"general-{rank + 1:02d}", f"general {rank + 1}", probe, aurocs)
        for index, name in enumerate(names):
            for rank, probe in enumerate(specific[index]):
                at_home = np.where(np.equal(every, index), scores.specific[:, index, rank], np.nan)
                stem = f"specific-{index:03d}-{slugify(name)}-{rank + 1:02d}"
                save(stem, f"{name} specific {rank + 1}", probe, {HELD_OUT_AUROC: at_home})
        write_json(folder / FACTS_FILE, {"files": files})


@dataclass(frozen=True)
class Outcome:
    """`probe_files` are the saved directions."""

    names: list[str]
    families: list[str]
    layer: int
    damage: Damage
    predictors: pd.DataFrame
    leak: pd.DataFrame
    directions: DirectionScores
    probe_files: list[Path]

    @classmethod
    def read(cls, point: Point) -> "Outcome":
        erased, found = point.output_of(Erase), point.output_of(FindDirections)
        facts = read_json(erased.file(FACTS_FILE))
        return cls(
            names=[domain["domain"] for domain in point.facts["domains"]],
            families=[domain["family"] for domain in point.facts["domains"]],
            layer=facts["layer"],
            damage=Damage(**read_fields(erased.file(DAMAGE_FILE))),
            predictors=pd.DataFrame(facts["predictors"]),
            leak=pd.read_parquet(point.output_of(MeasureLeak).file(LEAK_FILE)),
            directions=DirectionScores(**read_fields(found.file(SCORES_FILE))),
            probe_files=list(map(found.file, read_json(found.file(FACTS_FILE))["files"])),
        )

    @property
    def relations(self) -> NDArray[np.str_]:
        """Of each domain to each other: `own`, `twin` or `other`."""
        is_twin = np.equal.outer(*[family_numbers(self.families)] * 2)
        return np.where(np.eye(len(is_twin)), "own", np.where(is_twin, "twin", "other"))
