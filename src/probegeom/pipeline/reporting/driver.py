"""Writing a study's folder: its tables, report and configs, and the manifest for tracking."""

import json
import pkgutil
import platform
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from probegeom.files import write_whole
from probegeom.pipeline.locations import WORKFLOW_ROOT
from probegeom.pipeline.manifest import AXES, Manifest, PointRecord, Run, write_manifest
from probegeom.pipeline.plan import AnyPoint, flatten, spelled
from probegeom.pipeline.progress import progress_bar
from probegeom.pipeline.reporting.cells import append_csv
from probegeom.pipeline.reporting.findings import Findings
from probegeom.pipeline.reporting.page import Report
from probegeom.pipeline.store import Stored, slugify, upstream_of
from probegeom.pipeline.study import WriteReport

PACKAGES = ("numpy", "scipy", "scikit-learn", "torch", "transformers", "snakemake", "hydra-core")


def write_study(folder: Path, stage: WriteReport, output: Stored) -> None:
    report = Report(folder, f"{stage.name}: a probegeom report")
    kind: type[Findings[AnyPoint]] = pkgutil.resolve_name(stage.study.findings)
    points = stage.points
    swept = list(dict.fromkeys(key for point in points for key in point.swept))
    found, summaries = [], []
    runs: list[Run] = []
    with progress_bar("Writing tables", len(points), "point") as progress:
        for index, point in enumerate(points):
            found.append(findings := kind(point))
            within = ["probes", _folder_name(point, index)] if len(points) > 1 else []
            findings.address = output.folder.joinpath(*within)
            summary, tracked = _write_point(report, findings, index, swept)
            summaries.append(summary)
            runs += _runs(findings, tracked, index)
            progress.update()
    append_csv(folder / "summary.csv", pd.concat(summaries, ignore_index=True))
    printed = kind.describe_all(report, found)
    _describe_run(report, stage)
    report.save()
    ranked = kind.ranked(found)
    manifest = Manifest(
        key=output.key,
        kind=stage.kind,
        name=stage.name,
        code_version=code_version(),
        printed=printed,
        figures=report.figures,
        points=[_record(one, ranked.index(one)) for one in found],
        runs=runs,
        command=" ".join(stage.overrides),
        shown=kind.TRACKED or list(kind.COMPARED),
        compared=list(kind.COMPARED),
        best=kind.BEST,
    )
    write_manifest(folder, manifest)


def _write_point(
    report: Report, findings: Findings[AnyPoint], index: int, swept: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Write the point's tables and files, and return its summary and its tracked rows."""
    point = findings.point
    leading: dict[str, Any] = {"point": point.label}
    for key in swept:
        value = point.swept.get(key)
        # Hydra's group `experiment` gives way to a study's own column of that name.
        column = "preset" if key == "experiment" and key in findings.KEYS else key
        leading[column] = spelled(value) if isinstance(value, list | dict) else value
    leading |= findings.columns()

    def labelled(table: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(leading | dict(table.reset_index(drop=True).items()))

    for title, table in findings.tables():
        append_csv(report.folder / f"{title}.csv", labelled(table))
    name = _folder_name(point, index)
    for parent, file_name, source in findings.files():
        (report.folder / parent / name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, report.folder / parent / name / file_name)
    config = yaml.safe_dump(point.config(), sort_keys=False, allow_unicode=True)
    write_whole(report.folder / "configs" / f"{name}.yaml", config.encode())
    return labelled(findings.summary), labelled(findings.tracked())


def _folder_name(point: AnyPoint, index: int) -> str:
    return f"{index:03d}-{slugify(point.label)}"


def _record(findings: Findings[AnyPoint], rank: int) -> PointRecord:
    lines = findings.whole_verdict().lines()
    # A command names folders of this machine, and the advice leads up to it.
    verdict = [text for kind, text in lines if kind not in ("advice", "command")]
    return findings.point.record().model_copy(update={"rank": rank, "verdict": verdict})


def _runs(findings: Findings[AnyPoint], summary: pd.DataFrame, index: int) -> Iterator[Run]:
    metrics = [one for one in findings.summary if one not in (*findings.KEYS, *findings.FLAGS)]
    main = findings.main_row()
    # JSON turns NaN into None and numpy's numbers into plain ones.
    for place, row in enumerate(json.loads(summary.to_json(orient="records", double_precision=15))):
        # A word speaks for itself, and a number needs its key.
        told_apart = [
            row[key] if isinstance(row[key], str) else f"{key}={spelled(row[key])}"
            for key in findings.KEYS
            if key not in AXES and row[key] not in ("none", None)
        ]
        yield Run(
            name=" ".join(told_apart),
            point=index,
            main=place == main,
            params={key: spelled(value) for key, value in row.items() if key not in metrics},
            metrics={str(key): row[key] for key in metrics if row[key] is not None},
        )


def _describe_run(report: Report, stage: WriteReport) -> None:
    report.heading("Settings, versions and timings")
    report.paragraph(f"Overrides: {' '.join(stage.overrides) or 'none'}")
    values: dict[str, dict[str, None]] = {}
    for point in stage.points:
        for key, value in (flatten(point.config()) | point.tags).items():
            values.setdefault(key, {})[spelled(value)] = None
    settings = [{"Setting": key, "Value": " | ".join(seen)} for key, seen in values.items()]
    report.table(settings, folded="Settings")
    versions = {"probegeom": code_version(), "python": platform.python_version()}
    versions |= {name: version(name) for name in PACKAGES}
    packages = [{"Package": name, "Version": found} for name, found in versions.items()]
    report.table(packages, folded="Versions")
    outputs = upstream_of(stage.inputs().values())
    records = [(one.stage, record) for one in outputs if (record := one.record())]
    seconds = defaultdict(list)
    for name, record in sorted(records, key=lambda pair: pair[1]["finished"]):
        seconds[name].append(record["seconds"])
    timings = [
        {"Stage": name, "Outputs": len(each), "Seconds of work": f"{sum(each):.1f}"}
        for name, each in seconds.items()
    ]
    report.table(timings, folded="Timings, from when each output was computed")


def code_version() -> str:
    """The package's version, with the commit when it runs from a clone."""
    command = ["git", "-C", str(WORKFLOW_ROOT), "describe", "--always", "--dirty", "--exclude=*"]
    if (WORKFLOW_ROOT / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            commit = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            return f"{version('probegeom')}+{commit.strip()}"
    return version("probegeom")
