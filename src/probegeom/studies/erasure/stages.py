"""The erasure study's stages, all at the headline layer."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from probegeom.files import Arrays, write_fields, write_json
from probegeom.geometry.probes.linear import Probe
from probegeom.pipeline.plan import Cost
from probegeom.pipeline.progress import progress_bar
from probegeom.pipeline.store import slugify
from probegeom.probing.protocol import family_numbers
from probegeom.probing.rehearsal import ProbedLayer
from probegeom.probing.settings import CovarianceSettings, ProbeSettings
from probegeom.probing.similarities import explain
from probegeom.stages.probe import AcrossDomains, OnPooledDomains, count_fits
from probegeom.stages.probe_files import HELD_OUT_AUROC, NEW_FAMILY_AUROC, write_probes
from probegeom.studies.erasure.damage import SHARES, Erasing, Parts
from probegeom.studies.erasure.directions import StratifiedInlp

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


class FindDirections(OnPooledDomains, name="inlp", version=2):
    n_general: int
    n_specific: int

    def cost(self) -> Cost:
        size, n_rounds = self.size, self.probed.protocol.n_splits + 1
        general = self.fitting(n_rounds * self.n_general * (len(set(self.families)) + 1))
        n_fits = n_rounds * self.n_specific * count_fits(self.probe)
        specific = sum(size.fitting(n_rows, n_fits).seconds for n_rows in size.rows)
        held = size.megabytes(max(size.rows) + self.n_specific * len(size.rows))
        return Cost(general.memory_mb + held, general.seconds + specific)

    def write(self, folder: Path) -> None:
        at = self.probed.at_headline()
        inlp = StratifiedInlp(self.pooled(at), self.n_general, self.n_specific)
        with progress_bar("Projecting", len(at.probes) * len(set(self.families)), "family") as bar:
            scores = inlp.score(bar.update)
        write_fields(folder / SCORES_FILE, vars(scores))

        names, files = list(self.probed.domains), []

        def save(stem: str, name: str, probe: Probe, aurocs: Arrays) -> None:
            # The general directions decide where specific ones may lie, so all saw every domain.
            about = self.about(name) | {"layer": at.layer}
            files.append(f"{stem}.safetensors")
            write_probes(folder / files[-1], {at.layer: probe}, about, aurocs)

        general, specific = inlp.on_all_rows()
        for rank, probe in enumerate(general):
            aurocs = {HELD_OUT_AUROC: scores.general[:, rank]}
            aurocs[NEW_FAMILY_AUROC] = scores.new_family[:, rank]
            save(f"general-{rank + 1:02d}", f"general {rank + 1}", probe, aurocs)
        for index, name in enumerate(names):
            is_home = np.arange(len(names)) == index
            for rank, probe in enumerate(specific[index]):
                at_home = np.where(is_home, scores.specific[:, index, rank], np.nan)
                stem = f"specific-{index:03d}-{slugify(name)}-{rank + 1:02d}"
                save(stem, f"{name} specific {rank + 1}", probe, {HELD_OUT_AUROC: at_home})
        write_json(folder / FACTS_FILE, {"files": files})
