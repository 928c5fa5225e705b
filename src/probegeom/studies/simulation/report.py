"""The simulation study's report, tables and figures."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from probegeom.files import Arrays, read_arrays
from probegeom.geometry.probes.regression import fit_line
from probegeom.pipeline.plan import AnyPoint
from probegeom.pipeline.reporting import style
from probegeom.pipeline.reporting.findings import Findings
from probegeom.pipeline.reporting.page import Report, as_lines
from probegeom.pipeline.reporting.style import AMBER, BLUE, GREY, new_figure, plain_log_ticks
from probegeom.studies.simulation import cases, subspace
from probegeom.studies.simulation.cases import CASES, DISTRIBUTIONS, FAILURES, Case
from probegeom.studies.simulation.plan import SUBSPACE, Simulate

METRICS = {
    "r2": "R², MCS",
    "r2_cosine": "R², cosine",
    "mae_closed_form": "Closed form's error",
    "mae_gaussian_line": "Gaussian line's error",
}
# Its line stands for the one that a study would fit on well-behaved domains.
BASELINE = "anisotropic"


class SimulationFindings(Findings[AnyPoint]):
    KEYS: ClassVar = ["case"]
    COMPARED: ClassVar = {name: METRICS[name] for name in ("r2", "mae_closed_form")}
    SWEEP_NOTE = f"The table shows the {BASELINE} case."

    def __init__(self, point: AnyPoint) -> None:
        super().__init__(point)
        file = point.output_of(Simulate).file
        self.found = {
            name: read_arrays(file(f"{name}.safetensors"))[0] for name in [*CASES, SUBSPACE]
        }
        self.summary = pd.DataFrame(_statistics(self.found))

    def finding(self) -> str:
        return self.sweep_finding([self])

    def describe(self, report: Report) -> None:
        _describe(report, self.found, self.summary)

    def tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        for name in CASES:
            yield "probes", pd.DataFrame({"case": name} | self.found[name])
        variances = {"nuisance_variance": subspace.NUISANCE_VARIANCES}
        yield "subspace", pd.DataFrame(variances | self.found[SUBSPACE])

    def main_row(self) -> int:
        return list(CASES).index(BASELINE)

    def printed(self) -> list[str]:
        return as_lines(_table(self.summary, CASES))

    @classmethod
    def sweep_finding(cls, found: Sequence[Self]) -> str:
        rows = pd.concat([one.summary for one in found])
        usual, failing = (rows[rows["case"].isin(group)] for group in (DISTRIBUTIONS, FAILURES))
        return (
            f"Across {len(DISTRIBUTIONS)} simulated distributions, the Mahalanobis cosine explains "
            f"AUROC with R² of {_span(usual['r2'])}, against {_span(usual['r2_cosine'])} for the "
            f"plain cosine. The Gaussian case's line errs by {_span(usual['mae_gaussian_line'])} "
            f"on them, and by {_span(failing['mae_gaussian_line'])} where a condition of the "
            "theory fails."
        )


def _line(found: Mapping[str, Arrays]) -> tuple[float, float]:
    return fit_line(found[BASELINE]["mahalanobis"], found[BASELINE]["auroc"])


def _statistics(found: Mapping[str, Arrays]) -> list[dict[str, Any]]:
    slope, intercept = _line(found)
    rows = []
    for name, case in CASES.items():
        similarity, auroc = found[name]["mahalanobis"], found[name]["auroc"]
        on_line = np.clip(slope * similarity + intercept, 0, 1)
        rows.append(
            {
                "case": name,
                "r2": np.corrcoef(similarity, auroc)[0, 1] ** 2,
                "r2_cosine": np.corrcoef(found[name]["cosine"], auroc)[0, 1] ** 2,
                "mae_closed_form": np.abs(case.theory(similarity) - auroc).mean(),
                "mae_gaussian_line": np.abs(on_line - auroc).mean(),
            }
        )
    return rows


def _describe(report: Report, found: Mapping[str, Arrays], summary: pd.DataFrame) -> None:
    report.heading("Distributions")
    report.figure(
        "distributions",
        against_theory(DISTRIBUTIONS, found, _line(found)),
        f"Each point is one of {cases.N_PROBES} probes in {cases.N_FEATURES} dimensions, at even "
        "angles to an LDA reference. The closed form assumes Gaussian scores and is given the true "
        "separation. The dashed line is fitted on the anisotropic Gaussian case.",
    )
    report.table(_table(summary, DISTRIBUTIONS))

    report.heading("Where the theory's conditions fail")
    report.figure(
        "failures",
        against_theory(FAILURES, found, _line(found)),
        "The anisotropic Gaussian case, with one condition broken in each panel.",
    )
    report.table(_table(summary, FAILURES))
    report.paragraph(
        "Each R² is that of the case's own line, and can stay high while that line has another "
        "slope. A transfer study fits one line to all targets, so the last column says more. "
        "Errors are mean absolute errors in AUROC."
    )

    report.heading(f"{subspace.N_SIGNAL} shared dimensions in {subspace.N_FEATURES:,}")
    similarity = found[SUBSPACE]["mahalanobis"]
    equal = np.interp(1, subspace.NUISANCE_VARIANCES, similarity)
    report.figure(
        "subspace",
        nuisance_sweep(found[SUBSPACE]),
        f"Two probes agree in the signal subspace, which holds {subspace.SHARED:.0%} of their "
        f"squared length, and are random elsewhere. Their cosine is "
        f"{found[SUBSPACE]['cosine'][0]:.2f}. Their Mahalanobis cosine is {similarity[0]:.3f} "
        f"while the other directions barely vary, and {equal:.2f} once {subspace.N_NUISANCE:,} of "
        "them are as strong as the signal.",
    )


def _table(summary: pd.DataFrame, names: Mapping[str, object]) -> list[dict[str, Any]]:
    return [
        {"Case": CASES[row["case"]].title} | {title: row[key] for key, title in METRICS.items()}
        for row in summary.to_dict("records")
        if row["case"] in names
    ]


def _span(values: "pd.Series[float]") -> str:
    return f"{values.min():.2f} to {values.max():.2f}"


def against_theory(
    cases: Mapping[str, Case], probes: Mapping[str, Arrays], line: tuple[float, float]
) -> Figure:
    """`line` has the slope and intercept that every case is held against."""
    figure, axes = new_figure(10.5, 3.4, columns=len(cases), sharex=True, sharey=True)
    grid = np.linspace(-1, 1, 201)
    for axis, (name, case) in zip(axes, cases.items(), strict=True):
        for predictor, label, colour in [
            ("cosine", "Cosine", AMBER),
            ("mahalanobis", "Mahalanobis cosine", BLUE),
        ]:
            points = probes[name][predictor], probes[name]["auroc"]
            axis.scatter(*points, color=colour, s=11, alpha=0.7, linewidth=0, label=label)
        axis.plot(grid, case.theory(grid), color="black", linewidth=1, label="Closed form")
        straight = line[0] * grid + line[1]
        axis.plot(grid, straight, "--", color=GREY, linewidth=1, label="The Gaussian case's line")
        axis.set(title=case.title, xlabel="Similarity", ylim=(-0.03, 1.03))
    axes[0].set_ylabel("AUROC on fresh rows")
    style.legend_above(figure, axes[0], markerscale=1.8)
    return figure


def nuisance_sweep(found: Arrays) -> Figure:
    figure, (axis,) = new_figure(6.5, 3.8)
    variances = subspace.NUISANCE_VARIANCES
    grid = np.geomspace(variances[0], variances[-1], 200)
    axis.plot(grid, subspace.expected_similarity(grid), color="black", linewidth=1, label="Theory")
    axis.plot(variances, found["mahalanobis"], "o", color=BLUE, label="Mahalanobis cosine")
    axis.plot(variances, found["cosine"], "s", color=AMBER, label="Cosine")
    axis.set(
        xscale="log",
        xlabel=f"Variance of {subspace.N_NUISANCE:,} nuisance directions, relative to the signal's",
        ylabel="Similarity of the two probes",
        ylim=(0, 1.03),
    )
    plain_log_ticks(axis.xaxis)
    axis.legend(frameon=False, loc="center left")
    return figure
