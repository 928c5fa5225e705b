"""The checkpoints study's tables and sections."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, PercentFormatter

from probegeom.activations.model_record import short_commit
from probegeom.geometry.probes.fits import N_FOLDS
from probegeom.pipeline.reporting import style
from probegeom.pipeline.reporting.findings import Findings
from probegeom.pipeline.reporting.page import Report, as_lines, span, with_interval
from probegeom.pipeline.reporting.verdict import Verdict
from probegeom.probing.confounds import briefly
from probegeom.studies.checkpoints.outcome import Outcome
from probegeom.studies.checkpoints.plan import CheckpointsPoint
from probegeom.studies.checkpoints.verdict import CHANCE, judge

TITLES = {
    "frozen_auroc": "Frozen",
    "predicted_auroc": "Frozen, predicted",
    "carried_auroc": "Carried",
    "retrained_auroc": "Retrained",
}
LOOKS: dict[str, dict[str, Any]] = {
    "frozen_auroc": {"color": style.BLUE, "marker": "o"},
    "predicted_auroc": {"color": style.BLUE, "marker": "o", "mfc": "white", "linestyle": "--"},
    "carried_auroc": {"color": style.AMBER, "marker": "s"},
    "retrained_auroc": {"color": style.GREEN, "marker": "D"},
}
MAX_NAMED, MAX_PRINTED = 8, 12


class CheckpointsFindings(Findings[CheckpointsPoint]):
    KEYS: ClassVar = ["step", "domain"]
    FLAGS: ClassVar = ["checkpoint"]
    COMPARED: ClassVar = {
        "frozen_auroc": "Frozen AUROC",
        "carried_auroc": "Carried AUROC",
        "retrained_auroc": "Retrained AUROC",
        "fpr": "False positives",
    }
    TRACKED: ClassVar = [*TITLES, "fpr", "recall"]
    CHANCE: ClassVar = dict.fromkeys(TITLES, CHANCE)
    BEST = ("carried_auroc", "highest")
    SWEEP_NOTE = "Each figure is a mean over the domains, on the last checkpoint."

    def __init__(self, point: CheckpointsPoint) -> None:
        super().__init__(point)
        self.outcome = Outcome(point)
        self.summary, self.means = self.outcome.by_domain.drop(0), self.outcome.means

    def verdict(self) -> Verdict:
        return judge(self.outcome)

    def notes(self) -> list[str]:
        original, *others = self.outcome.checkpoints
        if names := [one.name for one in others if not one.has_tokenizer]:
            return [f"The tokeniser of {original.name} serves {briefly(names)}, which saved none."]
        return []

    def columns(self) -> dict[str, Any]:
        facts = self.point.facts
        return {
            "model": facts.model,
            "pooling": facts.pooling,
            "probe": self.point.settings.probe.kind,
        }

    def tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        yield "means", self.means.drop(columns="domain")
        yield "by_rows", self.outcome.by_rows

    def tracked(self) -> pd.DataFrame:
        """The last checkpoint's means lead."""
        last, places = len(self.means) - 1, self.outcome.in_order
        means = self.means.loc[list(dict.fromkeys([last, *places]))]
        return pd.concat([means, self.outcome.by_domain.loc[places]])

    def series(self) -> pd.DataFrame:
        return self.means.tail(1).assign(series="Last checkpoint")

    def printed(self) -> list[str]:
        places = np.unique(np.linspace(0, len(self.means) - 1, MAX_PRINTED).round().astype(int))
        return as_lines(
            {"Checkpoint": row["checkpoint"]} | _cells(row)
            for _, row in self.means.loc[places].iterrows()
        )

    def describe(self, report: Report) -> None:
        fpr = self.point.settings.study.fpr
        report.heading("The probes on each checkpoint")
        report.paragraph(
            "A probe is a linear classifier of the model's states, and label 1 is "
            f"{self.point.facts.label_1()}. Each split trains one on half of a domain's rows, on "
            f"{self.outcome.checkpoints[0].name}, and every figure is measured on the other half. "
            "A frozen probe is that one, unchanged. A carried probe has learnt to give unlabelled "
            "rows the old scores from the new model's states. A retrained one has had the labels "
            "again. The predicted AUROC needs no held-out label. It starts from the AUROC that is "
            "cross-validated on the training half, and assumes that the frozen probe knows a label "
            "only through its old score, which is cautious."
        )
        self.describe_briefly(report)
        report.table(
            {"Checkpoint": row["checkpoint"]} | _cells(row, with_intervals=True)
            for _, row in self.means.iterrows()
        )
        report.paragraph(
            "False positives and recall are those of the frozen probe, whose threshold was set "
            f"for {100 * fpr:g}% on the original model. A model of another size has no frozen "
            "figures."
        )
        self._describe_domains(report)
        self._describe_rows(report)
        report.table(
            (
                {"Checkpoint": one.name, "Step": one.step, "Commit": short_commit(one.commit)}
                for one in self.outcome.checkpoints
            ),
            folded="The checkpoints' commits",
        )

    def describe_briefly(self, report: Report) -> None:
        means = self.means.loc[self.outcome.in_order]
        has_flags = bool(self.summary["fpr"].notna().any())
        figure, axes = style.new_figure(11 if has_flags else 7, 4.4, 1, 1 + has_flags)
        for name, look in LOOKS.items():
            if self.summary[name].notna().any():
                own = means.dropna(subset=name)
                line = axes[0].plot(own["step"], own[name], label=TITLES[name], ms=5, **look)
                style.name_marks(line, {"Checkpoint": list(own["checkpoint"])})
                if f"{name}_low" in own:
                    ends = own[f"{name}_low"], own[f"{name}_high"]
                    band = axes[0].vlines(own["step"], *ends, color=look["color"], alpha=0.5)
                    style.name_marks(band, None)
        axes[0].set(ylabel="Mean AUROC", ylim=(None, min(axes[0].get_ylim()[1], 1.005)))
        caption = (
            "The mean over domains and splits. Upright lines are 95% intervals for further rows of "
            "these domains."
        )
        if has_flags:
            self._draw_false_positives(axes[1], means)
            caption += " Grey lines are domains, and the dotted one is the rate asked for."
        for axis in axes:
            self._label_steps(axis, means)
        style.legend_above(figure, axes[0])
        report.figure("checkpoints", figure, caption)

    def _draw_false_positives(self, axis: Any, means: pd.DataFrame) -> None:
        means = means.dropna(subset="fpr")
        for domain, own in self.outcome.by_domain.loc[means.index].groupby("domain", sort=False):
            line = axis.plot(own["step"], own["fpr"], color=style.GREY, linewidth=0.7, alpha=0.7)
            style.name_marks(line, {"Domain": str(domain)})
        line = axis.plot(means["step"], means["fpr"], ms=5, **LOOKS["frozen_auroc"])
        style.name_marks(line, {"Domain": "Mean"})
        asked = axis.axhline(self.point.settings.study.fpr, color="0.2", linewidth=1, linestyle=":")
        style.name_marks(asked, None)
        axis.set(ylabel="False positives at the old threshold", ylim=(0, None))
        axis.yaxis.set_major_formatter(PercentFormatter(1, 0))

    def _label_steps(self, axis: Any, means: pd.DataFrame) -> None:
        if self.point.facts.is_training:
            axis.set(xlabel="Training step")
            axis.xaxis.set_major_locator(MaxNLocator(integer=True))
            return
        names = [name.rpartition("/")[2] for name in means["checkpoint"]]
        names = names if len(set(names)) == len(names) else list(means["checkpoint"])
        style.name_ticks(axis.xaxis, list(means["step"]), names, MAX_NAMED)
        axis.set(xlabel="Checkpoint", xlim=(-0.3, len(means) - 0.7))
        axis.tick_params(axis="x", rotation=20, rotation_mode="xtick")

    def _describe_domains(self, report: Report) -> None:
        own = self.summary.loc[[len(self.means) - 1]]
        report.heading("Each domain")
        figure, (axis,) = style.new_figure(8, min(2 + 0.3 * len(own), 14))
        places, domains = np.arange(len(own)), list(own["domain"])
        looks = {"original_auroc": {"color": "0.2", "marker": "|", "markersize": 12}} | LOOKS
        for name, look in looks.items():
            if own[name].notna().any():
                look = look | {"linestyle": "", "label": TITLES.get(name, "Original model")}
                style.name_marks(axis.plot(own[name], places, **look), {"Domain": domains})
        style.name_ticks(axis.yaxis, places, domains, 40)
        axis.set(xlabel="AUROC", ylabel="Domain", ylim=(len(own) - 0.5, -0.5))
        axis.grid(axis="y", color="0.92")
        style.legend_above(figure, axis, columns=5)
        report.figure(
            "domains", figure, f"On {own['checkpoint'].iloc[0]}, as a mean over the splits."
        )
        report.table(
            (
                {"Checkpoint": row["checkpoint"], "Domain": row["domain"]} | _cells(row)
                for _, row in self.summary.iterrows()
            ),
            folded="Every checkpoint and domain",
        )

    def _describe_rows(self, report: Report) -> None:
        retrained = self.means["retrained_auroc"].to_dict()
        report.heading("How many rows carrying takes")
        report.paragraph(
            f"The held-out rows are parted into {N_FOLDS} folds, and each is scored by a probe "
            "that was carried on rows of the others. So no carrying row trained the old probe, and "
            "a small domain has fewer than were asked for. The correlation says how well the old "
            "scores were reproduced, and the expected AUROC is what probegeom carry would print. "
            "That is cautious, most of all where the new model knows more than the old."
        )
        report.table(
            {
                "Checkpoint": own["checkpoint"].iloc[0],
                "Rows asked for": count,
                "Rows used": span(own["carrying_rows"], 0),
                "Correlation": own["carried_correlation"].mean(),
                "Expected": own["predicted_carried_auroc"].mean(),
                "Carried": own["carried_auroc"].mean(),
                "Retrained": retrained[place],
            }
            for (place, count), own in self.outcome.by_rows.groupby(["place", "most_rows"])
        )


def _cells(row: Any, *, with_intervals: bool = False) -> dict[str, Any]:
    """A figure that does not exist has an empty cell."""
    cells = {}
    for name, title in (TITLES | {"fpr": "False positives", "recall": "Recall"}).items():
        has_interval = with_intervals and f"{name}_low" in row
        cell = with_interval(row, name) if has_interval else row[name]
        cells[title] = "" if pd.isna(row[name]) else cell
    return cells
