"""Which prompts test which domain's directions."""

from collections.abc import Sequence
from dataclasses import dataclass

from probegeom.data.domain import Domain
from probegeom.data.reading.table import listed
from probegeom.data.steering.prompts import Contrast, Prompts, whole_text
from probegeom.errors import InputError


@dataclass(frozen=True)
class Matched:
    """`homes` names the set of each domain that has its own. The others are tried on all."""

    sets: dict[str, list[Contrast]]
    homes: dict[str, str]
    warnings: list[str]

    @property
    def n_characters(self) -> int:
        sides = (side for own in self.sets.values() for one in own for side in one.sides)
        return sum(len(whole_text(side)) for side in sides)


def match_prompts(prompts: Prompts, domains: Sequence[Domain], is_builtin: bool) -> Matched:
    """A set is a domain's own if it has that domain's name, or its family's. A prompt that makes
    one of the domains' rows is left out, since the directions were found on those."""
    rows = {_wording(whole_text(row)) for domain in domains for row in domain.rows}
    sets, seen = {}, []
    for name, own in prompts.sets.items():
        copies = {one for one in own if rows & {_wording(whole_text(side)) for side in one.sides}}
        seen += [one.prompt for one in own if one in copies]
        if fresh := [one for one in own if one not in copies]:
            sets[name] = fresh
    if not sets:
        raise InputError(
            "Every prompt, with one of its continuations, is a row of the data, so the directions "
            "have seen them all. Give study.prompts that trained nothing."
        )
    found = {one.name: prompts.set_of(one.name, one.family) for one in domains}
    homes = {domain: name for domain, name in found.items() if name in sets and name}
    homeless, warnings = [name for name in found if name not in homes], []
    if is_builtin and not homeless:
        sets = {name: sets[name] for name in homes.values()}
    if homeless and len(sets) > 1 and not is_builtin:
        warnings.append(
            f"No prompts are named after {listed(homeless)}, so these domains are tried on all "
            f"prompts. The sets of prompts are {listed(sets)}."
        )
    if seen:
        warnings.append(f"Prompts that are also rows of the data were left out: {listed(seen)}.")
    return Matched(sets, homes, warnings)


def _wording(text: str) -> str:
    return " ".join(text.casefold().rstrip(" .!?\n").split())
