"""Simulated probes against the theory's curve."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from probegeom.files import Arrays
from probegeom.pipeline.reporting.style import AMBER, BLUE, GREY, new_figure, plain_log_ticks
from probegeom.studies.simulation import subspace
from probegeom.studies.simulation.cases import Case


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
    handles = axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=4, frameon=False, markerscale=1.8)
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
