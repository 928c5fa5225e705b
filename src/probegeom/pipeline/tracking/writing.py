"""Writing the runs that an experiment lacks of a study, with their artifacts."""

import time
from pathlib import Path

from mlflow.entities import Experiment

from probegeom.errors import InputError
from probegeom.pipeline.manifest import REPORT, Manifest
from probegeom.pipeline.progress import progress_bar
from probegeom.pipeline.tracking.client import Store
from probegeom.pipeline.tracking.entries import ranked_entries
from probegeom.pipeline.tracking.logged import by_point, due_points
from probegeom.pipeline.tracking.views import artifact_page, save_views

# Of a report's copies together, where runs cannot share one file.
MAX_COPIED_BYTES = 32 * 2**20


def log_study(store: Store, experiment: Experiment, folder: Path, manifest: Manifest) -> int:
    """Count the runs that were written. The best point's also holds what belongs to all."""
    found = store.runs(experiment, manifest.key)
    if not (due := due_points(manifest, found)):
        return 0
    logged, entries = by_point(found), ranked_entries(folder, manifest)
    save_views(store, experiment, manifest, entries)
    report, names = folder / REPORT, list(folder.glob("figures/key.csv"))
    may_copy = len(entries) * report.stat().st_size <= MAX_COPIED_BYTES
    kept = [one for one in entries if not (one.point in logged and logged[one.point].is_deleted)]
    best, now = "", int(time.time() * 1000)
    with progress_bar("Logging to MLflow", len(due), "run") as progress:
        for place, entry in enumerate(kept):
            # Without a view, the UI lists the latest start first.
            own = logged.get(entry.point) or store.create(experiment, entry, now - place)
            holder = run = own.run_id
            if not best:
                best = run
                store.attach(run, [report, *sorted(folder.glob("*.csv"))])
                store.attach(run, [folder / one for one in manifest.figures_of(None)], "sweep")
            if entry.point not in due:
                continue
            if run != best and not store.link(run, best, REPORT):
                if may_copy:
                    store.attach(run, [report])
                else:
                    holder = best
            store.attach(run, [*entry.figures, *names], "figures")
            places = [("Its figures", run, f"figures/{one.name}") for one in entry.figures[:1]]
            places += [("The report", holder, REPORT), ("The tables", best, "summary.csv")]
            links = [f"[{text}]({artifact_page(experiment, *at)})" for text, *at in places]
            store.finish(own, entry, f"{' · '.join(links)}\n\n{entry.description}".strip())
            progress.update()
    if failures := store.failures:
        raise InputError(
            f"MLflow has every run's metrics, but lacks {len(failures)} of their files "
            f"({failures[0][1]}). Check its store of artifacts."
        )
    return len(due)
