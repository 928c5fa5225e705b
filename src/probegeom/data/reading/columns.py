"""Which column holds the text, the label and the rest."""

from probegeom.data.reading.labels import is_label_word
from probegeom.data.reading.options import PAIRS, TIERS, ReadOptions, simplified
from probegeom.data.reading.table import Table, is_blank, listed, quoted
from probegeom.errors import InputError

_ROLES = ("text", "label", "true", "false", "group", "domain", "span")


def choose_columns(table: Table, options: ReadOptions, *, need_labels: bool) -> dict[str, int]:
    """The index of each role's column. There is either `text`, or `true` and `false`."""
    given: dict[str, str | None] = {role: getattr(options, f"{role}_column") for role in _ROLES}
    roles = {role: _named(table, role, name) for role, name in given.items() if name}
    if len(set(roles.values())) < len(roles):
        raise InputError(f"{table.source}: two data.*_column settings name the same column.")
    if ("true" in roles) != ("false" in roles):
        raise InputError("Set both data.true_column and data.false_column, or neither.")
    if "true" in roles and roles.keys() & {"text", "label"}:
        raise InputError(
            "data.true_column and data.false_column replace data.text_column and "
            "data.label_column. Set one kind only."
        )
    if not roles.keys() & {"text", "label", "true"} and given["true"] is None:
        roles |= _pair(table)
    for role in TIERS:
        paired = "true" in roles and role in ("text", "label")
        if given[role] is None and not paired:
            roles |= _recognised(table, role, roles)
    if "true" not in roles:
        if "text" not in roles:
            roles["text"] = _only_text(table, roles)
        if need_labels and "label" not in roles:
            raise InputError(
                f"{table.source}: no label column among {listed(table.columns)}. Set "
                "data.label_column=..., or data.true_column=... and data.false_column=..."
            )
    if ignored := [name or f"column {i + 1}" for i, name in _unused(table, roles)]:
        table.notes.append(f"Columns ignored: {listed(ignored)}.")
    return roles


def _named(table: Table, role: str, name: str) -> int:
    found = [i for i, column in enumerate(table.columns) if column == name] or [
        i for i, column in enumerate(table.columns) if simplified(column) == simplified(name)
    ]
    if not found:
        raise InputError(
            f"{table.source}: data.{role}_column={name} is not among its columns, "
            f"{listed(table.columns)}."
        )
    return _single(table, role, found)


def _single(table: Table, role: str, found: list[int]) -> int:
    if any(cells[i] != cells[found[0]] for i in found[1:] for _, cells in table.records):
        names = [table.columns[i] for i in found]
        fix = f"Choose with data.{role}_column=..." if len(set(names)) > 1 else "Rename one."
        raise InputError(f"{table.source}: {listed(names)} could each be the {role} column. {fix}")
    return found[0]


def _recognised(table: Table, role: str, taken: dict[str, int]) -> dict[str, int]:
    free = {i: simplified(name) for i, name in enumerate(table.columns) if i not in taken.values()}
    for tier in TIERS[role]:
        found = [i for i, name in free.items() if name in tier]
        if filled := [i for i in found if _has_values(table, i)]:
            return {role: _single(table, role, filled)}
        if found and role in ("text", "label"):
            return {role: found[0]}
    return {}


def _pair(table: Table) -> dict[str, int]:
    names = [simplified(name) for name in table.columns]
    pairs = [pair for pair in PAIRS if set(pair) <= set(names)]
    # Beside a label or another text, such columns are more likely votes or notes.
    others = set(names).difference(*pairs)
    if not pairs or others.intersection(TIERS["label"][0] + TIERS["text"][0]):
        return {}
    return {
        role: _single(table, role, [i for i, name in enumerate(names) if name in wanted])
        for role, wanted in zip(("true", "false"), zip(*pairs, strict=True), strict=True)
    }


def _only_text(table: Table, roles: dict[str, int]) -> int:
    """Beside a label column, the only other column with words in it is the text."""
    worded = [
        i
        for i, name in _unused(table, roles)
        if name and any(isinstance(c[i], str) and " " in str(c[i]) for _, c in table.records)
    ]
    if "label" in roles and len(worded) == 1:
        table.notes.append(
            f"The text was taken from {quoted(table.columns[worded[0]])}, the only column of "
            "phrases. data.text_column chooses another."
        )
        return worded[0]
    if any(map(is_label_word, table.columns)):
        raise InputError(
            f"{table.source}: the first row, {listed(table.columns)}, is data. "
            "Add a header above it that names the columns 'text' and 'label'."
        )
    raise InputError(
        f"{table.source}: no text column among {listed(table.columns)}. Set data.text_column=..."
    )


def _unused(table: Table, roles: dict[str, int]) -> list[tuple[int, str]]:
    return [
        (i, name)
        for i, name in enumerate(table.columns)
        if i not in roles.values() and _has_values(table, i)
    ]


def _has_values(table: Table, index: int) -> bool:
    return not all(is_blank(cells[index]) for _, cells in table.records)
