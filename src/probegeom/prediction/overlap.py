"""The part of a new domain that a study's probes have not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probegeom.data.domain import Row
from probegeom.geometry.arrays import Integers
from probegeom.geometry.near_copies.positions import project
from probegeom.intake.training_groups import Grouping
from probegeom.notes import Note, warning
from probegeom.prediction.new_domain import MIN_ROWS, NewDomain
from probegeom.prediction.source import SourceStudy

# With a smaller share of fresh rows, probes that saw half of the study's groups leave more.
LEAST_FRESH = 0.25


@dataclass(frozen=True)
class Fresh:
    """`whole` is the new domain with its groups found, and `places` are its rows that the probes
    have not seen. With `is_halved`, those probes are the ones of the first split's training halves.
    `rows` stand for those of `whole`, as text or as activations."""

    whole: NewDomain
    rows: Sequence[Row]
    places: Integers
    is_halved: bool

    @cached_property
    def domain(self) -> NewDomain:
        return self.whole.among(self.places)

    @property
    def notes(self) -> list[Note]:
        """All that is to be said of the new rows."""
        n_rows = len(self.whole.labels)
        count, left_out = f"{n_rows - len(self.places):,} of the {n_rows:,} rows", []
        if self.is_halved:
            left_out.append(
                "Most rows are of groups that trained a probe. So the figures are of probes that "
                f"were trained on half of the study's groups, without the {count} that these saw."
            )
        elif len(self.places) < n_rows:
            left_out.append(
                f"{count} are of groups that trained a probe, and are left out of the figures."
            )
        return [*self.whole.notes, *map(warning, left_out), *self.whole.huge_row_notes()]


def find_fresh(study: SourceStudy, members: Sequence[int], new: NewDomain) -> Fresh:
    def seen_by(used: list[Integers]) -> Grouping:
        known = study.training_groups(dict(zip(members, used, strict=True)))
        points = project(new.activations, known.scales)
        return known.locate(new.rows, new.groups, new.fingerprints, points, search=new.search)

    domains = study.domains
    found = seen_by([np.arange(len(domains[member].rows)) for member in members])
    if is_halved := bool((~found.trained).sum() < max(LEAST_FRESH * len(new.labels), MIN_ROWS)):
        labels = (study.protocol.apply(domains[member].rows) for member in members)
        found = seen_by([np.flatnonzero(own.splits[0].fit) for own in labels])
    whole = replace(new, groups=found.domain.groups, notes=[*new.notes, *found.notes])
    labelled = zip(found.domain.rows, new.labels, strict=True)
    rows = [replace(row, label=None if np.isnan(one) else int(one)) for row, one in labelled]
    return Fresh(whole, rows, np.flatnonzero(~found.trained), is_halved)
