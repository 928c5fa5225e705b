"""The erasure study's tables and files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from probegeom.pipeline.plan import Point
from probegeom.pipeline.reporting.findings import Findings
from probegeom.pipeline.reporting.page import Report, as_lines
from probegeom.probing.settings import CovarianceSettings
from probegeom.probing.similarities import SIMILARITIES
from probegeom.studies.erasure import sections
from probegeom.studies.erasure.stages import Outcome


class ErasureFindings(Findings):
    KEYS: ClassVar = ["erased", "target"]
    FLAGS: ClassVar = ["relation"]
    COMPARED: ClassVar = {"refit_auroc": "AUROC, refitted after erasure", "loss": "AUROC lost"}
    TRACKED: ClassVar = ["mean_own_loss", "mean_other_loss"]

    def __init__(self, point: Point) -> None:
        super().__init__(point)
        self.outcome = Outcome.read(point)
        self.estimator = CovarianceSettings(**point.config["covariance"]).for_inverting().methods[0]
        self.summary = _pair_table(self.outcome)
        losses = self.summary.groupby("relation")["loss"].mean()
        # A point's own run in MLflow is that of one pair, and should speak for all.
        self.summary[self.TRACKED] = losses.reindex(["own", "other"]).to_numpy()
        self.directions = _direction_table(self.outcome)

    def finding(self) -> str:
        return sections.finding(self.summary, self.outcome.layer)

    def warnings(self) -> list[str]:
        return sections.warnings(self.summary)

    def describe(self, report: Report) -> None:
        sections.describe_damage(report, self.summary, self.estimator)
        sections.describe_leak(report, self.outcome.leak, self.summary, self.estimator)
        sections.describe_predictors(report, self.outcome.predictors, self.summary)
        sections.describe_directions(report, self.directions, self.point.config["study"])
        sections.describe_use(report, self.outcome, self.address)

    def columns(self) -> dict[str, Any]:
        origin = {key: self.point.facts[key] for key in ("model", "pooling")}
        return origin | {"probe": self.point.config["probe"]["kind"], "layer": self.outcome.layer}

    def tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        yield "leak", self.outcome.leak
        yield "predictors", self.outcome.predictors
        yield "directions", self.directions

    def files(self) -> Iterator[tuple[str, str, Path]]:
        return (("probes", path.name, path) for path in self.outcome.probe_files)

    def printed(self) -> list[str]:
        return as_lines(sections.relation_rows(self.summary))

    def overview(self) -> dict[str, Any]:
        own = self.summary[self.summary["relation"] == "own"]
        first = self.directions.query("direction == 'general' and rank == 1")
        return {
            "Layer": self.outcome.layer,
            "AUROC": own["auroc"].mean(),
            "Erased domain loses": own["mean_own_loss"].iloc[0],
            "Others lose": own["mean_other_loss"].iloc[0],
            "First general direction": first["auroc"].mean(),
        }

    def series(self) -> pd.DataFrame:
        means = self.summary.groupby("relation")[list(self.COMPARED)].mean()
        return means.assign(series=means.index.map(sections.RELATIONS))


def _pair_table(outcome: Outcome) -> pd.DataFrame:
    """Means over splits."""
    damage, names = outcome.damage, np.array(outcome.names, dtype=object)
    unerased, refit = damage.unerased_refit.mean(axis=0), damage.refit.mean(axis=0)
    columns = {
        "erased": names[:, None],
        "target": names,
        "relation": outcome.relations,
        "auroc": unerased,
        "frozen_auroc": damage.frozen.mean(axis=0),
        "refit_auroc": refit,
        "loss": unerased - refit,
        "loss_low": damage.loss_interval[..., 0],
        "loss_high": damage.loss_interval[..., 1],
        "unerased_frozen_auroc": damage.unerased_frozen.mean(axis=0),
        "shuffled_auroc": damage.shuffled.mean(axis=0),
    } | dict(zip(SIMILARITIES, damage.similarities.mean(axis=1), strict=True))
    return pd.DataFrame(
        {name: np.broadcast_to(values, refit.shape).ravel() for name, values in columns.items()}
    )


def _direction_table(outcome: Outcome) -> pd.DataFrame:
    """Means over splits, of the directions that all splits found."""
    scores, names = outcome.directions, outcome.names
    unseen = scores.new_family.mean(axis=0)
    general = [
        ("general", "", rank + 1, names[target], "", auroc, unseen[rank, target])
        for (rank, target), auroc in np.ndenumerate(scores.general.mean(axis=0))
    ]
    relations = outcome.relations
    specific = [
        ("specific", names[home], rank + 1, names[target], relations[home, target], auroc, np.nan)
        for (home, rank, target), auroc in np.ndenumerate(scores.specific.mean(axis=0))
    ]
    columns = ["direction", "domain", "rank", "target", "relation", "auroc", "new_family_auroc"]
    return pd.DataFrame(general + specific, columns=columns).dropna(subset="auroc")
