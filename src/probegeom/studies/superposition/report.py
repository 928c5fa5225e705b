"""The superposition study's folder: its tables, its models, and the order of its report."""

import shutil
from collections import Counter
from importlib import import_module
from typing import Any, get_args

import pandas as pd
from tabulate import tabulate

from probegeom.pipeline.gathering import Findings, point_columns, point_name
from probegeom.pipeline.points import Point
from probegeom.pipeline.report import Report
from probegeom.pipeline.storage import Stored
from probegeom.pipeline.sweep_figures import draw_sweep
from probegeom.studies.superposition import sections as section_modules
from probegeom.studies.superposition.sections.parts import Claim, Section, counted
from probegeom.studies.superposition.settings import Experiment
from probegeom.studies.superposition.stored import MODELS_FILE, read_results

KEYS = ["experiment", "model", "n_features", "n_hidden", "density"]
SHARED_METRICS = ["features_represented", "dimensions_per_feature", "loss", "loss_se"]
MAX_DETAILED_RESULTS = 4
MAX_NAMED = 3
VERDICTS = {True: "appears", False: "DOES NOT APPEAR", None: "not tested"}


def write_report(report: Report, points: list[Point]) -> Findings:
    # Points that differ only in another experiment's settings share a result, shown once.
    first_seen: dict[str, dict[Stored, Point]] = {name: {} for name in get_args(Experiment)}
    for point in points:
        for name, source in point.results.items():
            first_seen[name].setdefault(source, point)
    sections: dict[Stored, Section] = {
        source: import_module(f"{section_modules.__name__}.{name}").describe(read_results(source))
        for name, sources in first_seen.items()
        for source in sources
    }
    summary = _write_tables(report, points, sections)

    claims = [claim for section in sections.values() for claim in section.claims if claim.published]
    tally: dict[str, Counter[bool | None]] = {}
    for claim in claims:
        tally.setdefault(claim.effect, Counter())[claim.appears] += 1
    overview = [{"Published effect": name, "Here": _verdict(seen)} for name, seen in tally.items()]
    if overview:
        report.table(overview)
    if len(points) > 1:
        _compare_points(report, points, summary, first_seen)
    for sources in filter(None, first_seen.values()):
        _describe_experiment(report, points, sources, sections)

    own = [claim.found for section in sections.values() for claim in section.claims]
    return Findings(
        _finding(claims) if claims else own[0],
        summary,
        keys=KEYS,
        metrics=list(summary.loc[:, SHARED_METRICS[0] :].columns),
        main_rows=summary.drop_duplicates("point").index.tolist(),
        printed=["", *tabulate(overview, "keys").splitlines()],
    )


def _point_columns(point: Point, points: list[Point]) -> dict[str, Any]:
    # `experiment` is a column of this study, so a sweep over Hydra's group needs another name.
    columns = point_columns(point, points)
    return {("preset" if key == "experiment" else key): value for key, value in columns.items()}


def _write_tables(
    report: Report, points: list[Point], sections: dict[Stored, Section]
) -> pd.DataFrame:
    """Write each point's tables and models, and return the summary."""
    rows = []
    for index, point in enumerate(points):
        keys = _point_columns(point, points)
        folder = report.folder / "models" / point_name(index, point)
        folder.mkdir(parents=True)
        for name, source in point.results.items():
            shutil.copyfile(source.file(MODELS_FILE), folder / f"{name}.safetensors")
            for title, table in sections[source].tables.items():
                columns = dict(table.reset_index(drop=True).items())
                report.csv(f"{title}.csv", pd.DataFrame(keys | columns))
            own = sections[source].rows.to_dict("records")
            rows += [{**keys, "experiment": name, **row} for row in own]
    summary = pd.DataFrame(rows)
    leading = [*keys, *KEYS, *SHARED_METRICS]
    return summary.reindex(columns=list(dict.fromkeys([*leading, *summary.columns])))


def _verdict(seen: Counter[bool | None]) -> str:
    if seen.total() == 1:
        return VERDICTS[next(iter(seen))]
    return ", ".join(f"{VERDICTS[appears]} in {count}" for appears, count in seen.items())


def _finding(claims: list[Claim]) -> str:
    tested = [claim for claim in claims if claim.appears is not None]
    if not tested:
        return "These settings test none of the published effects of superposition."
    missing = dict.fromkeys(claim.effect for claim in tested if not claim.appears)
    n_found = sum(bool(claim.appears) for claim in tested)
    checks = counted(len(tested), "check")
    sentence = f"Published effects of superposition appear in {n_found} of {checks}."
    if not missing:
        return sentence
    names = list(map(_inline, missing))
    more = f"; and {len(names) - MAX_NAMED} more" * (len(names) > MAX_NAMED)
    return f"{sentence} Not seen: {'; '.join(names[:MAX_NAMED])}{more}."


def _compare_points(
    report: Report,
    points: list[Point],
    summary: pd.DataFrame,
    first_seen: dict[str, dict[Stored, Point]],
) -> None:
    varied = [name for name, sources in first_seen.items() if len(sources) > 1]
    rows = summary[summary["experiment"].isin(varied)].dropna(subset="features_represented")
    if rows.empty:
        return
    report.heading("The sweep")
    report.paragraph("Each experiment that the sweep changes is shown by its sparsest model.")
    sparsest = rows.drop_duplicates(["point", "experiment"], keep="last")
    labels = {
        "features_represented": "Features represented",
        "dimensions_per_feature": "Dimensions per feature",
    }
    present = {name: label for name, label in labels.items() if sparsest[name].notna().any()}
    draw_sweep(report, points, sparsest.assign(series=sparsest["experiment"]), present)


def _describe_experiment(
    report: Report,
    points: list[Point],
    sources: dict[Stored, Point],
    sections: dict[Stored, Section],
) -> None:
    report.heading(sections[next(iter(sources))].title)
    if len(sources) > MAX_DETAILED_RESULTS:
        report.paragraph(
            f"The first {MAX_DETAILED_RESULTS} points have figures. For another's, run it alone: "
            "all but its report is cached."
        )
    for number, (source, point) in enumerate(sources.items()):
        prefix = ""
        if len(sources) > 1:
            report.heading(point.label, level=3)
            prefix = f"{points.index(point):03d}-"
        report.paragraph(sections[source].setup)
        for exhibit in sections[source].exhibits:
            if number < MAX_DETAILED_RESULTS:
                report.figure(prefix + exhibit.name, exhibit.draw(), exhibit.caption)
            for claim in exhibit.claims:
                _state(report, claim)


def _state(report: Report, claim: Claim) -> None:
    if claim.appears is False:
        report.warning(
            f"{claim.found} The published effect does not appear: {_inline(claim.effect)}."
        )
    elif claim.appears is None and claim.published:
        report.paragraph(f"{claim.found} These settings do not test: {_inline(claim.effect)}.")
    else:
        report.paragraph(claim.found)


def _inline(effect: str) -> str:
    return effect[0].lower() + effect[1:]
