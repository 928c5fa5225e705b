"""One point's results as tables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from probegeom.files import read_json
from probegeom.geometry.probes.regression import MIN_DOMAINS_FOR_INTERVAL, N_DRAWS
from probegeom.geometry.probes.scores import percentile_interval, resampling_counts
from probegeom.pipeline.points import Point
from probegeom.studies.budget.few_labels import CHOSEN, DIRECT, SHIPPED
from probegeom.studies.budget.stages import FOUND_FILE, FewLabels, FewRows

METHOD_NAMES = {
    SHIPPED: "probegeom",
    CHOSEN: "probegeom, rows chosen",
    DIRECT: "Direct AUROC",
    "cosine": "Cosine (all labels)",
    "constant": "Constant",
}
MEANS = ["mae_held_out", "coverage", "top_coverage", "width", "regret"]


@dataclass(frozen=True)
class Budgets:
    """`targets` has a row for each budget, method and target, and `summary` their means."""

    point: Point
    layer: int
    fewest_rows: int
    targets: pd.DataFrame
    summary: pd.DataFrame
    few_rows: pd.DataFrame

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
        return cls(point, found["layer"], found["fewest_rows"], targets, summary, few_rows)

    def by_budget(self, metric: str) -> pd.DataFrame:
        """A row for each number of labels, and a column for each method."""
        return self.summary.pivot(index="labels", columns="method", values=metric)


def _summarise(targets: pd.DataFrame, seed: int) -> dict[str, float]:
    by_family = targets.groupby("family")["mae_held_out"]
    n_draws = N_DRAWS if len(by_family) >= MIN_DOMAINS_FOR_INTERVAL else 0
    counts = resampling_counts(len(by_family), n_draws, seed)
    resampled = by_family.sum().to_numpy() @ counts / (by_family.size().to_numpy() @ counts)
    low, high = percentile_interval(np.asarray(resampled))
    means = {name: float(targets[name].mean()) for name in MEANS}
    return means | {"mae_low": low, "mae_high": high, "worst_coverage": targets["coverage"].min()}
