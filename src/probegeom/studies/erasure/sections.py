"""The erasure report's sentences and sections."""

import shlex
from pathlib import Path
from typing import Any

import pandas as pd

from probegeom.pipeline.reporting.page import Report, shown, with_interval
from probegeom.probing.settings import WEAK_AUROC
from probegeom.probing.similarities import SIMILARITIES
from probegeom.studies.erasure import figures
from probegeom.studies.erasure.plan import StudySettings

RELATIONS = {"own": "The erased domain", "twin": "Its twins", "other": "Other domains"}
# Nearer to chance than this, a probe has little to lose.
LEAST_AUROC = 0.6


def finding(summary: pd.DataFrame, layer: int) -> str:
    means = summary.groupby("relation")[["auroc", "refit_auroc"]].mean()
    moves = {name: f"from {row.iloc[0]:.2f} to {row.iloc[1]:.2f}" for name, row in means.iterrows()}
    others = [f"{RELATIONS[one].lower()} {moves[one]}" for one in ("twin", "other") if one in moves]
    elsewhere = f" It takes {', and '.join(others)}." if others else ""
    return (
        f"At layer {layer}, erasing a domain's concept takes its AUROC {moves['own']}, for a probe "
        f"that is refitted on fresh rows.{elsewhere}"
    )


def warnings(summary: pd.DataFrame) -> list[str]:
    weak = summary.query("relation == 'own' and auroc < @LEAST_AUROC")["target"]
    if weak.empty:
        return []
    return [
        f"Even with nothing erased, the refitted probe has an AUROC under {LEAST_AUROC} on "
        f"{', '.join(weak)}. A small loss there does not show that a concept is separate."
    ]


def relation_rows(summary: pd.DataFrame) -> list[dict[str, Any]]:
    means = summary.groupby("relation").mean(numeric_only=True)
    return [
        {
            "Scored on": title,
            "Frozen probe": _change(means.loc[name], "unerased_frozen_auroc", "frozen_auroc"),
            "Refitted probe": _change(means.loc[name], "auroc", "refit_auroc"),
        }
        for name, title in RELATIONS.items()
        if name in means.index
    ]


def _change(row: Any, before: str, after: str) -> str:
    return f"{row[before]:.3f} → {row[after]:.3f}"


def describe_damage(report: Report, summary: pd.DataFrame, estimator: str) -> None:
    report.heading("What each domain loses")
    report.paragraph(
        f"Half of a domain's rows fit its eraser, with the {estimator} covariance, and its frozen "
        "probe. A quarter refits a probe after erasure, and the last quarter is scored. The table "
        "has mean AUROCs before and after erasure."
    )
    report.table(relation_rows(summary))
    own = summary[summary["relation"] == "own"]
    report.paragraph(
        "As a control, an eraser was fitted to each domain's shuffled labels. It takes the "
        f"refitted probe from {own['auroc'].mean():.3f} to {own['shuffled_auroc'].mean():.3f}."
    )
    report.figure(
        "losses",
        figures.loss_matrices(summary),
        "The AUROC that each column's domain loses when the row's concept is erased, in hundredths "
        "and averaged over splits. summary.csv has an interval for each loss of a refitted probe.",
    )


def describe_leak(
    report: Report, leak: pd.DataFrame, summary: pd.DataFrame, estimator: str
) -> None:
    report.heading("What leaks")
    own = leak[leak["covariance"] == estimator].groupby("share")[["rows", "refit_auroc"]].mean()
    (few, at_few), (many, at_many) = own.iloc[0], own.iloc[-1]
    report.paragraph(
        "An eraser makes the class means equal on its own rows, where no linear probe can then "
        "learn anything. Fresh rows keep what those did not show. An eraser from about "
        f"{few:.0f} rows leaves an AUROC of {at_few:.2f}, and one from {many:.0f} leaves "
        f"{at_many:.2f}; 0.5 would be no leak."
    )
    report.figure(
        "leak",
        figures.leak_curves(leak, summary[summary["relation"] == "own"]),
        "The AUROC in the erased domain, averaged over domains and splits. An estimator's point is "
        "left out where it lacks rows in any domain. The dashed lines are without erasure.",
    )


def describe_predictors(report: Report, predictors: pd.DataFrame, summary: pd.DataFrame) -> None:
    report.heading("Does similarity predict the damage?")
    if predictors["r2"].isna().all():
        report.paragraph("That takes at least three domains, whose losses differ.")
        return
    report.paragraph(
        "Each similarity is taken under the target's covariance, and without its sign. For "
        "Gaussian classes and unlimited rows, the refitted probe loses the share cos² of its "
        "squared separation, where cos is the Σ⁻¹ cosine within classes. Intervals are over "
        "families of domains, if there are six."
    )
    report.table(
        {
            "Similarity": SIMILARITIES[row["predictor"]],
            "R²": with_interval(row, "r2", 2),
            "Spearman": with_interval(row, "spearman", 2),
        }
        for row in predictors.to_dict("records")
    )
    report.figure(
        "similarity-and-loss",
        figures.similarity_against_loss(summary),
        "Each point is an erased domain and another target, averaged over splits. The table's "
        "statistics are computed within each split, where there is more noise.",
    )


def describe_directions(report: Report, directions: pd.DataFrame, asked: StudySettings) -> None:
    report.heading("General and specific directions")
    if directions.empty:
        report.paragraph("The classes have equal means, so there is no direction to find.")
        return
    general = directions[directions["direction"] == "general"]
    specific = directions[(directions["direction"] == "specific") & (directions["rank"] == 1)]
    report.paragraph(
        "A probe is fitted on all domains and projected out, again and again. Each domain's "
        "specific directions are found in the same way in what is left. All are scored on held-out "
        "rows."
    )
    report.table(
        {
            "General direction": rank,
            "Mean AUROC": rows["auroc"].mean(),
            "Worst domain": "{auroc:.3f} ({target})".format_map(rows.sort_values("auroc").iloc[0]),
            "On a family that it never saw": rows["new_family_auroc"].mean(),
        }
        for rank, rows in general.groupby("rank")
    )
    at_home, elsewhere = (specific["auroc"][specific["relation"] == k] for k in ("own", "other"))
    if len(at_home):
        text = (
            f"A domain's first specific direction has a mean AUROC of {at_home.mean():.2f} at "
            f"home, and is under {WEAK_AUROC} in {(at_home < WEAK_AUROC).sum()} of {len(at_home)} "
            "domains."
        )
        if len(elsewhere):
            text += (
                f" On other families it lies {shown((elsewhere - 0.5).abs().mean(), 2)} from "
                "chance, on average, where a wholly specific direction would be near zero."
            )
        report.paragraph(text)
    found = directions.groupby("direction")["rank"].max()
    n_general, n_specific = found.get("general", 0), found.get("specific", 0)
    if n_general < asked.general or n_specific < asked.specific:
        report.paragraph(
            f"Only {n_general} general and {n_specific} specific directions were "
            "found. General ones take at most half of the features, and the search ends once the "
            "class means are equal."
        )
    report.figure(
        "directions",
        figures.direction_matrix(pd.concat([general, specific])),
        "Held-out AUROC of the general directions, and of each domain's first specific one. "
        "directions.csv has the later ones.",
    )


def describe_use(report: Report, files: list[Path], layer: int, address: Path) -> None:
    if not files:
        return
    folder = address if address.parent.name == "probes" else address / "probes" / "000-base"
    first = str(folder / files[0].name)
    report.heading("Using a direction")
    report.paragraph(
        "Each direction was found again on all rows, and saved as a probe file. This command makes "
        "a detector of the first:"
    )
    report.command(shlex.join(["probegeom", "fit", first, "--out", "detector.safetensors"]))
    report.paragraph(
        "To score it on new domains with study=transfer, or to steer with it with study=steering, "
        "use the same model and pooling, and add these settings:"
    )
    report.command(shlex.join([f"layers={layer}", f"study.probes={first}"]))
