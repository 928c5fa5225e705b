"""A point's rows of the summary as the metrics of one run.

MLflow's table shows a metric's last step, so a plain name holds the headline layer's value alone,
and a curve over layers has a name of its own. A study of checkpoints has steps in place of layers.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from probegeom.pipeline.manifest import AXES, Manifest, Run

# The UI loads every metric of each run that it lists, and draws a chart for each.
MAX_ROWS = 200
MAX_NAME_LENGTH = 160

# A name, a value and a step.
Measure = tuple[str, float, int]


class Rows:
    """The summary, by point and layer."""

    def __init__(self, manifest: Manifest) -> None:
        self._shown, self._compared = manifest.shown, {*manifest.shown, *manifest.compared}
        self._rows: dict[int, dict[int, list[Run]]] = defaultdict(lambda: defaultdict(list))
        for row in manifest.runs:
            self._rows[row.point][_layer(row)].append(row)
        groups = (rows for layers in self._rows.values() for rows in layers.values())
        self._varying = {key for rows in groups for key in _varying(rows)}

    def measures(self, main: Run) -> Iterator[Measure]:
        """Of the point that this row leads. A plain name is a shown metric, one that qualifies it
        as `r2_low` does, or one that all rows of a layer share."""
        qualifiers = tuple(f"{key}_" for key in self._shown)
        for key, value in main.metrics.items():
            if key in self._shown or key.startswith(qualifiers) or key not in self._varying:
                yield key, value, 0
        layers = self._rows[main.point]
        for key, value in self._by_row(layers[_layer(main)]):
            yield key, value, 0
        if len(layers) > 1:
            for layer, rows in layers.items():
                own = next((row.metrics for row in rows if row.name == main.name), {})
                for key, value in [*_among(own, self._shown), *self._by_row(rows)]:
                    yield curve_name(_axis(main), key), value, layer

    def params(self, main: Run) -> dict[str, str]:
        """The row's keys, but for those on which no shown metric depends: a mean over all domains
        is not of the domain whose row happens to lead."""
        shown = _among(main.metrics, self._shown)
        rows = self._rows[main.point][_layer(main)]
        alike = [row.params for row in rows if _among(row.metrics, self._shown) == shown]
        return {k: x for k, x in main.params.items() if all(one[k] == x for one in alike)}

    def _by_row(self, rows: Sequence[Run]) -> Iterator[tuple[str, float]]:
        if len(rows) > MAX_ROWS:
            return
        seen: Counter[str] = Counter()
        for row in rows:
            name = as_key(row.name, MAX_NAME_LENGTH).strip(".") or "none"
            seen[name] += 1
            if seen[name] > 1:  # Names that would become one key get a number.
                name += f"/{seen[name]}"
            for key, value in _among(row.metrics, self._compared & self._varying):
                yield f"{key}/{name}", value


def curve_name(axis: str, metric: str) -> str:
    return f"by_{axis}/{metric}"


def as_key(name: str, length: int = 250) -> str:
    """Keys can hold users' names, and MLflow allows few characters in them."""
    return re.sub(r"[^\w .-]", "_", name)[:length]


def _among(metrics: dict[str, float], keys: Collection[str]) -> list[tuple[str, float]]:
    return [(key, value) for key, value in metrics.items() if key in keys]


def _varying(rows: Sequence[Run]) -> set[str]:
    """Beyond rounding. A metric that some rows lack varies too."""
    first = rows[0].metrics
    return {
        key
        for row in rows
        for key in row.metrics | first
        if not math.isclose(row.metrics.get(key, math.nan), first.get(key, math.nan))
    }


def _axis(row: Run) -> str:
    return next((key for key in AXES if key in row.params), AXES[0])


def _layer(row: Run) -> int:
    return int(layer) if (layer := row.params.get(_axis(row), "")).isdigit() else 0
