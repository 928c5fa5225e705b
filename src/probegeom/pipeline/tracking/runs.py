"""A finished study as MLflow's runs: one for each row of its summary and, in an experiment beside
theirs, one for each point. The files are the truth, so logging can always be repeated."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from probegeom.errors import InputError
from probegeom.hashing import digest
from probegeom.pipeline.locations import RESULTS
from probegeom.pipeline.manifest import Manifest, Run, read_manifest
from probegeom.pipeline.plan import flatten, spelled
from probegeom.pipeline.tracking.client import Artifacts, Entry, open_store
from probegeom.pipeline.tracking.views import HEADLINE, POINTS_SUFFIX, save_views

# The columns in which the rows of one curve differ.
ALONG_CURVE = ("layer", "headline")
# Left to itself, the UI gives some of a few runs one colour. These are Paul Tol's muted set.
COLOURS = [
    "#332288",
    "#88CCEE",
    "#44AA99",
    "#117733",
    "#999933",
    "#DDCC77",
    "#CC6677",
    "#882255",
    "#AA4499",
]


def track(
    folder: Path, root: Path = RESULTS, *, uri: str | None = None, experiment: str | None = None
) -> tuple[int, int]:
    """Log what the store lacks of the study, and count those runs: of rows, and of points.

    Without `uri` it goes to `mlflow.db` under `root`. The experiment defaults to the study's kind.
    """
    folder = folder.resolve()
    manifest = read_manifest(folder)
    name = experiment or manifest.kind
    content = digest([run.metrics for run in manifest.runs])
    with open_store(root, uri) as store:
        if not (for_rows := store.experiment(name)):
            raise InputError(
                f"The MLflow experiment '{name}' is deleted. Restore it, or name another."
            )
        rows = store.log(for_rows, manifest.key, content, _rows(folder, manifest))
        if not (for_points := store.experiment(name + POINTS_SUFFIX)):
            return rows, 0
        points = list(_points(manifest))[::-1]  # The UI lists the newest first.
        save_views(store, for_points, manifest, points)
        return rows, store.log(for_points, manifest.key, content, points)


def _rows(folder: Path, manifest: Manifest) -> list[Entry]:
    # The first point's main run goes last, and so heads the UI's table.
    order = sorted(enumerate(manifest.runs), key=lambda pair: (pair[1].main, -pair[0]))
    figures: Artifacts = [(folder / figure, "figures") for figure in manifest.figures]
    tables = [(path, None) for path in [folder / "report.html", *sorted(folder.glob("*.csv"))]]
    entries = []
    for row, run in order:
        tags = _tags(manifest, run) | {"main": spelled(run.main)}
        metrics = [(key, value, 0) for key, value in run.metrics.items()]
        artifacts = list(figures) if run.main else []
        entries.append(Entry(row, run.name, _params(manifest, run), tags, metrics, artifacts))
    entries[-1].artifacts.extend(tables)
    return entries


def _points(manifest: Manifest) -> Iterator[Entry]:
    """Each point's main row, with the layer as the step. MLflow's table shows a metric's last step,
    so the headline layer's values have names of their own."""
    curves: dict[tuple[int, str], list[Run]] = defaultdict(list)
    for run in manifest.runs:
        curves[_curve_of(run)].append(run)
    for main in (run for run in manifest.runs if run.main):
        metrics = [
            (key, run.metrics[key], int(run.params.get("layer", 0)))
            for run in curves[_curve_of(main)]
            for key in manifest.shown
            if key in run.metrics
        ]
        if layer := main.params.get("layer"):
            metrics += [(key + HEADLINE, x, at) for key, x, at in metrics if at == int(layer)]
        name = main.params["point"] if len(manifest.points) > 1 else manifest.command
        params, tags = _params(manifest, main), _tags(manifest, main)
        tags["mlflow.runColor"] = COLOURS[main.point % len(COLOURS)]
        yield Entry(main.point, name or manifest.name, params, tags, metrics)


def _curve_of(run: Run) -> tuple[int, str]:
    return run.point, repr([one for one in run.params.items() if one[0] not in ALONG_CURVE])


def _params(manifest: Manifest, run: Run) -> dict[str, str]:
    # The UI plots a param only if it reads as a number, so `probe.C=[0.1]` loses its brackets.
    return {
        key: spelled(value[0] if isinstance(value, list) and len(value) == 1 else value)
        for key, value in flatten(manifest.points[run.point].config).items()
    } | run.params


def _tags(manifest: Manifest, run: Run) -> dict[str, str]:
    own = manifest.points[run.point].tags
    return own | {"sweep": manifest.name, "code_version": manifest.code_version}
