"""Facts, and the tables that list them."""

from dataclasses import dataclass
from importlib.resources import files


@dataclass(frozen=True)
class Fact:
    """A subject and its true answer. An answer from another `topic` is false of the subject."""

    subject: str
    answer: str
    topic: str


def read_table(name: str) -> list[list[str]]:
    """The tab-separated cells of each line that is not a comment."""
    table = files("probegeom.data.builtin") / "tables" / f"{name}.tsv"
    lines = table.read_text(encoding="utf-8").splitlines()
    return [line.split("\t") for line in lines if not line.startswith("#")]


def table_facts(name: str) -> list[Fact]:
    """Read lines of subjects, their answer and a topic, which defaults to the answer."""
    return [
        Fact(subject, answer, topic[0] if topic else answer)
        for subjects, answer, *topic in read_table(name)
        for subject in subjects.split("; ")
    ]
