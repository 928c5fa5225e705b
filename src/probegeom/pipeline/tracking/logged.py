"""Which of a study's points a store has already. Nothing here imports MLflow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from probegeom.hashing import digest
from probegeom.pipeline.manifest import Manifest

STUDY_TAG, POINT_TAG, CONTENT_TAG = "sweep_id", "probegeom.point", "probegeom.content"
# A run has this while some of its files are missing.
UPLOAD_TAG = "probegeom.failed_upload"
# Up to 0402b62, each row of a summary was a run, with this tag.
ROW_TAG = "probegeom.row"


@dataclass(frozen=True)
class Logged:
    """A run in a store, with MLflow's words for its state."""

    run_id: str
    status: str
    lifecycle_stage: str
    tags: Mapping[str, str]

    @property
    def is_deleted(self) -> bool:
        return self.lifecycle_stage != "active"

    def has_metrics(self, content: str) -> bool:
        return self.status == "FINISHED" and self.tags.get(CONTENT_TAG) == content

    def is_current(self, content: str) -> bool:
        """A run that the user deleted stays deleted; one that was cut short is completed."""
        return (self.has_metrics(content) and UPLOAD_TAG not in self.tags) or self.is_deleted


def content_digest(manifest: Manifest) -> str:
    return digest([row.metrics for row in manifest.runs])


def by_point(runs: Sequence[Logged]) -> dict[int, Logged]:
    return {int(one.tags[POINT_TAG]): one for one in runs if POINT_TAG in one.tags}


def due_points(manifest: Manifest, runs: Sequence[Logged]) -> set[int]:
    """Given the study's runs in one experiment. A study that is there row by row is not doubled."""
    content = content_digest(manifest)
    current = [one for one in runs if one.is_current(content)]
    if sum(ROW_TAG in one.tags for one in current) >= len(manifest.runs):
        return set()
    return set(range(len(manifest.points))) - set(by_point(current))
