"""Comparing the points of a sweep, for any study."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import seaborn as sns

from probegeom.pipeline.points import Point, spelled
from probegeom.pipeline.reporting.page import Report
from probegeom.pipeline.reporting.style import legend_above, new_figure, shorten

MARKERS = "os^Dv<>PX*"


def draw_sweep(
    report: Report, points: Sequence[Point], rows: pd.DataFrame, metrics: Mapping[str, str]
) -> None:
    """A figure for each swept key. `rows` has `point`, `series` and a column for each of
    `metrics`, which gives their axis labels."""
    metrics = {name: label for name, label in metrics.items() if rows[name].notna().any()}
    if not metrics:
        return
    rows = rows.reset_index(drop=True)
    series = list(dict.fromkeys(rows["series"]))
    for key in dict.fromkeys(key for point in points for key in point.swept):
        values = {one.label: spelled(one.swept[key]) for one in points if key in one.swept}
        order = list(dict.fromkeys(values.values()))
        data = rows.assign(value=rows["point"].map(values))
        figure, axes = new_figure(min(5 * len(metrics), 11), 3.9, columns=len(metrics))
        for axis, (metric, label) in zip(axes, metrics.items(), strict=True):
            layout: dict[str, Any] = {"x": "value", "y": metric, "order": order, "ax": axis}
            layout |= {"hue": "series", "hue_order": series}
            sns.stripplot(data, **layout, alpha=0.35, size=4, jitter=False, legend=False)
            sns.pointplot(
                data,
                **layout,
                errorbar=None,
                markers=[MARKERS[index % len(MARKERS)] for index in range(len(series))],
                markersize=6,
                linewidth=1.3,
                legend=axis is axes[0],
            )
            names = [shorten(value) for value in order]
            step = -(-len(names) // 16)
            slanted = {"rotation": 30, "ha": "right"} if sum(map(len, names[::step])) > 30 else {}
            axis.set_xticks(range(0, len(names), step), names[::step], **slanted)
            axis.set(xlabel=key, ylabel=label)
        legend_above(figure, axes[0])
        caption = f"By {key}. Large marks are means over the other swept keys; dots are points."
        report.figure(f"sweep-{key}", figure, caption)
