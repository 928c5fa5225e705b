"""The simulation study's report and tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from tabulate import tabulate

from probegeom.files import Arrays, read_arrays
from probegeom.geometry.probes.regression import fit_line
from probegeom.pipeline.gathering import Findings, point_columns
from probegeom.pipeline.points import Point
from probegeom.pipeline.report import Report
from probegeom.pipeline.sweep_figures import draw_sweep
from probegeom.studies.simulation import figures, subspace
from probegeom.studies.simulation.cases import CASES, DISTRIBUTIONS, FAILURES, N_FEATURES, N_PROBES
from probegeom.studies.simulation.stages import SUBSPACE, case_file

METRICS = {
    "r2": "R², MCS",
    "r2_cosine": "R², cosine",
    "mae_closed_form": "Closed form's error",
    "mae_gaussian_line": "Gaussian line's error",
}
# Its line stands for the one that a study would fit on well-behaved domains.
BASELINE = "anisotropic"


def write_report(report: Report, points: list[Point]) -> Findings:
    summaries = []
    for point in points:
        found, keys = _read(point), point_columns(point, points)
        summaries.append(pd.DataFrame(keys | row for row in _statistics(found)))
        for name in CASES:
            report.csv("probes.csv", pd.DataFrame(keys | {"case": name} | found[name]))
        swept = {"nuisance_variance": subspace.NUISANCE_VARIANCES} | found[SUBSPACE]
        report.csv("subspace.csv", pd.DataFrame(keys | swept))
    summary = pd.concat(summaries, ignore_index=True)
    if len(points) > 1:
        report.heading("The sweep")
        rows = summary.assign(series=summary["case"])
        draw_sweep(report, points, rows, {k: METRICS[k] for k in ("r2", "mae_closed_form")})
        report.paragraph(f"The first point, {points[0].label}, follows in full.")
    _describe(report, _read(points[0]), summaries[0])

    usual, failing = (summary[summary["case"].isin(group)] for group in (DISTRIBUTIONS, FAILURES))
    sentence = (
        f"Across {len(DISTRIBUTIONS)} simulated distributions, the Mahalanobis cosine explains "
        f"AUROC with R² of {_span(usual['r2'])}, against {_span(usual['r2_cosine'])} for the plain "
        f"cosine. The Gaussian case's line errs by {_span(usual['mae_gaussian_line'])} on them, "
        f"and by {_span(failing['mae_gaussian_line'])} where a condition of the theory fails."
    )
    printed = ["", *tabulate(_table(summaries[0], CASES), "keys", floatfmt=".3f").splitlines()]
    main_rows = summary.index[summary["case"] == BASELINE].tolist()
    return Findings(sentence, summary, ["case"], list(METRICS), main_rows, printed)


def _read(point: Point) -> dict[str, Arrays]:
    stored = point.results["simulate"]
    return {name: read_arrays(stored.file(case_file(name)))[0] for name in [*CASES, SUBSPACE]}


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
        figures.against_theory(DISTRIBUTIONS, found, _line(found)),
        f"Each point is one of {N_PROBES} probes in {N_FEATURES} dimensions, at even angles to an "
        "LDA reference. The closed form assumes Gaussian scores and is given the true separation. "
        "The dashed line is fitted on the anisotropic Gaussian case.",
    )
    report.table(_table(summary, DISTRIBUTIONS))

    report.heading("Where the theory's conditions fail")
    report.figure(
        "failures",
        figures.against_theory(FAILURES, found, _line(found)),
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
        figures.nuisance_sweep(found[SUBSPACE]),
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
