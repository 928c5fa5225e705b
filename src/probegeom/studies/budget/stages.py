"""The budget study's stages, all at the headline layer, and their outputs as tables."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probegeom.files import read_json, write_json
from probegeom.geometry.few_labels.pool import MAX_POOL_ROWS
from probegeom.geometry.probes.regression import MIN_FAMILIES_FOR_INTERVAL, N_DRAWS
from probegeom.geometry.probes.scores import percentile_interval, resampling_counts
from probegeom.pipeline.plan import Cost, Point
from probegeom.pipeline.progress import progress_bar
from probegeom.probing.labelling import Labelling
from probegeom.probing.protocol import family_numbers
from probegeom.probing.rehearsal import rehearsals
from probegeom.probing.settings import EstimatorSettings, ProbeSettings
from probegeom.stages.costs import FLOPS
from probegeom.stages.probe import AcrossDomains
from probegeom.studies.budget.adaptation import adaptation_trials
from probegeom.studies.budget.few_labels import METHOD_NAMES, rival_methods, score_trial, trials
from probegeom.studies.budget.few_rows import r2_by_rows

FOUND_FILE = "found.json"
SECONDS_PER_ADAPTATION = 0.05
MEANS = ["mae_held_out", "coverage", "top_coverage", "width", "regret"]


class FewLabels(AcrossDomains, name="few_labels", version=5):
    families: list[str]
    labels: list[int]
    draws: int
    labelling: Labelling

    def cost(self) -> Cost:
        """Every pool's kernel stays in memory, and serves again for each held-out family."""
        size, reading = self.size, self.size.reading()
        pools = sum(min(n_rows // 2, MAX_POOL_ROWS) ** 2 for n_rows in size.rows)
        entries = self.probed.protocol.n_splits * pools
        per_entry = (len(set(self.families)) + self.draws) * (10 * len(size.rows) + 500)
        held = size.megabytes(max(2 * MAX_POOL_ROWS, *size.rows)) + entries * 16 / 1e6
        return Cost(
            reading.memory_mb + held + self.draws * max(self.labels) / 20,
            reading.seconds + entries * per_entry * len(self.labels) / FLOPS,
        )

    def write(self, folder: Path) -> None:
        at, seed = self.probed.at_headline(), self.probed.protocol.seed
        families = family_numbers(self.families)
        unlabelled = [None, *set(families)] if 0 in self.labels else []
        rehearse = partial(rehearsals, at, families, unlabelled=unlabelled)
        domains = targets = rehearse()
        if self.labelling.positive_share:
            targets = rehearse(labelling=self.labelling)
        about = {"layer": at.layer, "fewest_rows": min(target.pool.n_rows for target in targets)}
        with progress_bar("Holding out", len(set(families)), "family") as bar:
            options: dict[str, Any] = {"n_draws": self.draws, "seed": seed, "progress": bar.update}
            compared = rival_methods(at.probes), self.labels, self.labelling
            found = trials(domains, targets, families, *compared, **options)
            write_json(folder / FOUND_FILE, about | {"trials": list(map(score_trial, found))})


class Adapt(AcrossDomains, name="adaptation", version=3):
    families: list[str]
    labels: list[int]
    draws: int
    labelling: Labelling
    probe: ProbeSettings

    def cost(self) -> Cost:
        size, reading = self.size, self.size.reading()
        n_fits = 2 * len(size.rows) * self.draws * self.probed.protocol.n_splits * len(self.labels)
        seconds = n_fits * SECONDS_PER_ADAPTATION + size.fitting(max(self.labels), n_fits).seconds
        held = size.megabytes(2 * MAX_POOL_ROWS) + self.draws * size.megabytes(max(self.labels))
        return Cost(reading.memory_mb + held, reading.seconds + seconds)

    def write(self, folder: Path) -> None:
        at, families = self.probed.at_headline(), family_numbers(self.families)
        tried = self.labels, self.probe, self.labelling
        found: list[dict[str, Any]] = []
        with progress_bar("Adapting", len(at.probes) * len(families), "target") as bar:
            for split, probes in enumerate(at.probes):
                sources = at.sources(split, probes)
                for target in at.targets(split, labelling=self.labelling):
                    others = families != families[target.domain]
                    found += adaptation_trials(
                        target, sources, others, *tried, n_draws=self.draws, seed=at.seed
                    )
                    bar.update()
        write_json(folder / FOUND_FILE, found)


class FewRows(AcrossDomains, name="few_rows", version=2):
    covariance: EstimatorSettings

    def cost(self) -> Cost:
        return self.size.reading()

    def write(self, folder: Path) -> None:
        at, seed = self.probed.at_headline(), self.probed.protocol.seed
        found = r2_by_rows(at.labels, at.activations, at.probes, self.covariance, seed=seed)
        write_json(folder / FOUND_FILE, found)


@dataclass(frozen=True)
class Budgets:
    """`targets` has a row for each budget, method and target, and `summary` their means."""

    point: Point
    layer: int
    fewest_rows: int
    targets: pd.DataFrame
    summary: pd.DataFrame
    few_rows: pd.DataFrame
    adaptation: pd.DataFrame

    @classmethod
    def read(cls, point: Point) -> "Budgets":
        found = read_json(point.output_of(FewLabels).file(FOUND_FILE))
        trials = pd.DataFrame(found["trials"])
        trials["method"] = pd.Categorical(trials["method"], list(METHOD_NAMES))
        keys = ["labels", "method", "target"]
        targets = trials.groupby(keys, as_index=False, observed=True)[MEANS].mean()
        domains = pd.DataFrame(point.facts["domains"]).iloc[targets["target"]]
        targets["target"] = domains["domain"].to_numpy()
        targets.insert(3, "family", domains["family"].to_numpy())
        targets["method"] = targets["method"].astype(str)
        summary = pd.DataFrame(
            {"labels": labels, "method": method} | _summarise(rows, point.config["seed"])
            for (labels, method), rows in targets.groupby(["labels", "method"], sort=False)
        )
        few_rows = pd.DataFrame(read_json(point.output_of(FewRows).file(FOUND_FILE)))
        tables = targets, summary, few_rows, _adaptation(point)
        return cls(point, found["layer"], found["fewest_rows"], *tables)

    def methods(self) -> list[str]:
        return list(self.summary["method"].unique())

    def by_budget(self, metric: str) -> pd.DataFrame:
        """A row for each number of labels, and a column for each method."""
        return self.summary.pivot(index="labels", columns="method", values=metric)


def _summarise(targets: pd.DataFrame, seed: int) -> dict[str, float]:
    low, high = _interval(targets, "mae_held_out", seed)
    means = {name: float(targets[name].mean()) for name in MEANS}
    return means | {"mae_low": low, "mae_high": high, "worst_coverage": targets["coverage"].min()}


def _adaptation(point: Point) -> pd.DataFrame:
    trials = pd.DataFrame(read_json(point.output_of(Adapt).file(FOUND_FILE)))
    trials["family"] = [point.facts["domains"][target]["family"] for target in trials["target"]]
    return pd.DataFrame(
        [
            (
                *keys,
                rows["auroc"].mean(),
                *_interval(rows, "auroc", point.config["seed"]),
                rows["auroc_chosen"].mean(),
            )
            for keys, rows in trials.groupby(["labels", "method"], sort=False)
        ],
        columns=["labels", "method", "auroc", "auroc_low", "auroc_high", "auroc_chosen"],
    )


def _interval(rows: pd.DataFrame, column: str, seed: int) -> tuple[float, float]:
    """Of the column's mean, from resampling families."""
    by_family = rows.groupby("family")[column]
    n_draws = N_DRAWS if len(by_family) >= MIN_FAMILIES_FOR_INTERVAL else 0
    counts = resampling_counts(len(by_family), n_draws, seed)
    resampled = by_family.sum().to_numpy() @ counts / (by_family.size().to_numpy() @ counts)
    return percentile_interval(np.asarray(resampled))
