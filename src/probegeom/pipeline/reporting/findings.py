"""What a study gives the report's driver."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from probegeom.pipeline.points import Point
from probegeom.pipeline.reporting.page import Report, as_lines
from probegeom.pipeline.reporting.sweep import draw_sweep

MAX_DETAILED_POINTS = 4
MAX_PRINTED_POINTS = 12


class Findings(ABC):
    """One point's tables and sections.

    KEYS are the columns that tell the rows of its `summary` apart. The others, but for FLAGS, are
    metrics in MLflow. COMPARED gives the axis labels of those that a sweep's figures show.
    """

    KEYS: ClassVar[list[str]]
    FLAGS: ClassVar[list[str]] = []
    COMPARED: ClassVar[dict[str, str]]
    SWEEP_NOTE: ClassVar[str] = ""

    summary: pd.DataFrame

    def __init__(self, point: Point) -> None:
        self.point = point

    @abstractmethod
    def finding(self) -> str:
        """The sentence that heads the report and ends a run."""

    @abstractmethod
    def describe(self, report: Report) -> None:
        """Add the point's sections."""

    def columns(self) -> dict[str, Any]:
        """The cells that start each row of every table, after the swept keys."""
        return {}

    def tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Tables beside the summary, by name. One may come in parts."""
        return iter(())

    def files(self) -> Iterator[tuple[str, str, Path]]:
        """Files to keep with the study, as a folder, a name and the file to copy."""
        return iter(())

    def main_row(self) -> int:
        """The position of the summary's leading row, whose run carries the figures in MLflow."""
        return 0

    def printed(self) -> list[str]:
        """The lines below the finding in the terminal."""
        return as_lines([self.overview()])

    def overview(self) -> dict[str, Any]:
        """The point's row in the table of a sweep."""
        row = self.summary.iloc[self.main_row()]
        return {label: row[metric] for metric, label in self.COMPARED.items()}

    def series(self) -> pd.DataFrame:
        """The rows that a sweep's figures show, each named in the column `series`."""
        return self.summary.assign(series=self.summary[self.KEYS[0]])

    @classmethod
    def sweep_finding(cls, found: Sequence[Self]) -> str:
        return f"First of {len(found)} points ({found[0].point.label}). {found[0].finding()}"

    @classmethod
    def describe_all(cls, report: Report, found: Sequence[Self]) -> list[str]:
        """Fill the report, and return the finding and the lines below it."""
        if len(found) == 1:
            found[0].describe(report)
            return [found[0].finding(), *found[0].printed()]
        report.heading("The sweep")
        rows = pd.concat([one.series().assign(point=one.point.label) for one in found])
        draw_sweep(report, [one.point for one in found], rows, cls.COMPARED)
        table = [{"Point": one.point.label} | one.overview() for one in found]
        report.table(table)
        detailed = found if len(found) <= MAX_DETAILED_POINTS else found[:1]
        only_first = (
            "The first point follows in full. For another's figures, run it alone: all but its "
            "report is cached."
        )
        for note in filter(None, [cls.SWEEP_NOTE, only_first * (len(detailed) < len(found))]):
            report.paragraph(note)
        for index, one in enumerate(detailed):
            report.heading(one.point.label)
            with report.about_point(index):
                report.paragraph(one.finding())
                one.describe(report)
        more = len(table) - MAX_PRINTED_POINTS
        rest = [f"... and {more} more in the report"] * (more > 0)
        return [cls.sweep_finding(found), *as_lines(table[:MAX_PRINTED_POINTS]), *rest]
