"""The trials of one point, as the report's tables."""

import numpy as np
import pandas as pd

from probegeom.files import read_json
from probegeom.geometry.probes.regression import MIN_FAMILIES_FOR_INTERVAL, N_DRAWS
from probegeom.geometry.probes.scores import percentile_interval, resampling_counts
from probegeom.studies.budget.few_labels import METHOD_NAMES
from probegeom.studies.budget.plan import BudgetPoint
from probegeom.studies.budget.stages import FOUND_FILE, Adapt, FewLabels, FewRows

MEANS = ["mae_held_out", "coverage", "top_coverage", "width", "regret"]
KEYS = ["labels", "method"]


class Budgets:
    """`targets` has a row for each budget, method and target, and `summary` their means."""

    def __init__(self, point: BudgetPoint) -> None:
        self.point = point
        found, adapted, few_rows = (
            read_json(point.output_of(one).file(FOUND_FILE)) for one in (FewLabels, Adapt, FewRows)
        )
        self.layer, self.fewest_rows = found["layer"], found["fewest_rows"]
        self.targets = self._by_target(pd.DataFrame(found["trials"]))
        self.summary = pd.DataFrame(
            {"labels": labels, "method": method} | self._summarise(rows)
            for (labels, method), rows in self.targets.groupby(KEYS, sort=False)
        )
        self.adaptation = self._adaptation(pd.DataFrame(adapted))
        self.few_rows = pd.DataFrame(few_rows)

    def methods(self) -> list[str]:
        return list(self.summary["method"].unique())

    def by_budget(self, metric: str) -> pd.DataFrame:
        """A row for each number of labels, and a column for each method."""
        return self.summary.pivot(index="labels", columns="method", values=metric)

    def _by_target(self, trials: pd.DataFrame) -> pd.DataFrame:
        trials["method"] = pd.Categorical(trials["method"], list(METHOD_NAMES))
        targets = trials.groupby([*KEYS, "target"], as_index=False, observed=True)[MEANS].mean()
        domains = [self.point.facts.domains[number] for number in targets["target"]]
        targets["target"] = [one.domain for one in domains]
        targets.insert(3, "family", [one.family for one in domains])
        return targets.astype({"method": str})

    def _summarise(self, targets: pd.DataFrame) -> dict[str, float]:
        low, high = self._interval(targets, "mae_held_out")
        means = {name: float(targets[name].mean()) for name in MEANS}
        worst = targets["coverage"].min()
        return means | {"mae_low": low, "mae_high": high, "worst_coverage": worst}

    def _adaptation(self, trials: pd.DataFrame) -> pd.DataFrame:
        trials["family"] = [self.point.facts.domains[number].family for number in trials["target"]]
        rows = [
            (*keys, own["auroc"].mean(), *self._interval(own, "auroc"), own["auroc_chosen"].mean())
            for keys, own in trials.groupby(KEYS, sort=False)
        ]
        columns = [*KEYS, "auroc", "auroc_low", "auroc_high", "auroc_chosen"]
        return pd.DataFrame(rows, columns=columns)

    def _interval(self, rows: pd.DataFrame, column: str) -> tuple[float, float]:
        """Of the column's mean, from resampling families."""
        by_family = rows.groupby("family")[column]
        n_draws = N_DRAWS if len(by_family) >= MIN_FAMILIES_FOR_INTERVAL else 0
        counts = resampling_counts(len(by_family), n_draws, self.point.settings.seed)
        resampled = by_family.sum().to_numpy() @ counts / (by_family.size().to_numpy() @ counts)
        return percentile_interval(np.asarray(resampled))
