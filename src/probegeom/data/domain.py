"""A domain: the labelled rows on which one probe is trained and others are scored."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One text. Rows that share a `group` never fall on different sides of a split."""

    text: str
    label: int
    group: str


@dataclass(frozen=True)
class Domain:
    """Twins, such as a set and its negation, share a `family` and their group keys."""

    name: str
    family: str
    rows: tuple[Row, ...]
    provenance: str
