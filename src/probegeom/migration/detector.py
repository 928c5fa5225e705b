"""Detectors of format 1."""

from dataclasses import replace

from probegeom.files import Arrays
from probegeom.intake.training_groups import TrainingGroups


def upgrade_arrays(arrays: Arrays) -> Arrays:
    """Such a detector knows the rows that trained it, and no more of their groups."""
    unknown = TrainingGroups.empty(len(arrays["weights"]))
    return replace(unknown, digests=arrays["labelled_rows"]).as_arrays() | arrays
