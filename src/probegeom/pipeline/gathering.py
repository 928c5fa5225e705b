"""The study's folder: its report, tables and configs, and the manifest that tracking reads."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import yaml

from probegeom.pipeline.manifest import Manifest, Run, write_manifest
from probegeom.pipeline.points import Point, flatten, spelled
from probegeom.pipeline.provenance import code_version, package_versions, stage_timings
from probegeom.pipeline.report import Report
from probegeom.pipeline.tasks import Task, slugify


@dataclass(frozen=True)
class Findings:
    """What a study returns once it has filled the report.

    `summary` starts with the columns of `point_columns`. Its `keys` tell the rows of one point
    apart, and its other numbers are metrics. `main_rows` has the position of each point's leading
    row, and `printed` the lines that end a run.
    """

    sentence: str
    summary: pd.DataFrame
    keys: list[str]
    metrics: list[str]
    main_rows: list[int]
    printed: list[str]


def point_columns(point: Point, points: Sequence[Point]) -> dict[str, Any]:
    """The columns that say which point a row belongs to: its label, and each swept key."""
    swept = {key: point.swept.get(key) for other in points for key in other.swept}
    cells = {key: spelled(v) if isinstance(v, list | dict) else v for key, v in swept.items()}
    return {"point": point.label} | cells


def gather(task: Task, write_report: Callable[[Report, list[Point]], Findings]) -> None:
    points = _points(task)
    with task.writing() as folder:
        report = Report(folder, f"{task.settings['name']}: a probegeom report")
        findings = write_report(report, points)
        _describe_run(report, task, points)
        report.csv("summary.csv", findings.summary)
        report.save(findings.sentence)
        (folder / "configs").mkdir()
        for index, point in enumerate(points):
            text = yaml.safe_dump(point.config, sort_keys=False, allow_unicode=True)
            (folder / "configs" / f"{point_name(index, point)}.yaml").write_text(text, "utf-8")
        write_manifest(folder, _manifest(task, points, findings, report))


def point_name(index: int, point: Point) -> str:
    """A name for a point's files."""
    return f"{index:03d}-{slugify(point.label)}"


def _points(task: Task) -> list[Point]:
    described = zip(task.settings["points"], task.context["configs"], strict=True)
    points = [Point(results={}, config=config, **fields) for fields, config in described]
    for label, result in task.inputs.items():
        index, _, name = label.partition("/")
        points[int(index)].results[name] = result
    return points


def _describe_run(report: Report, task: Task, points: list[Point]) -> None:
    report.heading("Settings, versions and timings")
    report.paragraph(f"Overrides: {' '.join(task.context['overrides']) or 'none'}")
    values: dict[str, dict[str, None]] = {}
    for point in points:
        for key, value in (flatten(point.config) | point.tags).items():
            values.setdefault(key, {})[spelled(value)] = None
    settings = [{"Setting": key, "Value": " | ".join(seen)} for key, seen in values.items()]
    report.table(settings, folded="Settings")
    versions = [{"Package": name, "Version": found} for name, found in package_versions().items()]
    report.table(versions, folded="Versions")
    timings = [
        {"Stage": stage, "Outputs": len(seconds), "Seconds of work": f"{sum(seconds):.1f}"}
        for stage, seconds in stage_timings(task.inputs.values()).items()
    ]
    report.table(timings, folded="Timings, from when each output was computed")


def _manifest(task: Task, points: list[Point], findings: Findings, report: Report) -> Manifest:
    index_of = {point.label: index for index, point in enumerate(points)}
    # JSON turns NaN into None and numpy's numbers into plain ones.
    rows = json.loads(findings.summary.to_json(orient="records", double_precision=15))
    runs = []
    for position, row in enumerate(rows):
        point = points[index_of[row["point"]]]
        # A word speaks for itself, and a number needs its key.
        told_apart = [
            row[key] if isinstance(row[key], str) else f"{key}={spelled(row[key])}"
            for key in findings.keys
            if row[key] not in ("none", None)
        ]
        runs.append(
            Run(
                name=" ".join([*told_apart, point.label if point.swept else ""]).strip(),
                point=index_of[row["point"]],
                main=position in findings.main_rows,
                params={
                    key: spelled(value) for key, value in row.items() if key not in findings.metrics
                },
                metrics={key: row[key] for key in findings.metrics if row[key] is not None},
            )
        )
    return Manifest(
        key=task.output.key,
        kind=task.settings["kind"],
        name=task.settings["name"],
        code_version=code_version(),
        printed=[findings.sentence, *findings.printed],
        figures=report.figures,
        points=[{"config": one.config, "tags": one.tags, "facts": one.facts} for one in points],
        runs=runs,
    )
