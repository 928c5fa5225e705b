"""From the spellings of a binary label to 1, 0 and None."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from probegeom.data.reading.table import Table, as_key, listed, quoted
from probegeom.errors import InputError

# Spreadsheets save TRUE and FALSE in the language of their menus.
_POSITIVE = "1 true t yes y correct positive pos wahr vrai verdadero vero waar verdadeiro ja oui sí"
_NEGATIVE = "0 false f no n incorrect negative neg falsch faux falso onwaar nein nee non"
_CLASSES = dict.fromkeys(_POSITIVE.split(), "1") | dict.fromkeys(_NEGATIVE.split(), "0")
_MISSING = frozenset({"na", "n/a", "#n/a", "nan", "<na>", "null", "none", "\\n", "-", "?"})


def is_label_word(cell: object) -> bool:
    return _class_of(cell) in ("1", "0", "-1")


def map_labels(
    table: Table, spellings: Sequence[tuple[int, str]], positive_label: object
) -> dict[str, int | None]:
    """The label for each spelling, given those of the records with their numbers."""
    classes = {spelling: _class_of(spelling) for spelling in dict.fromkeys(s for _, s in spellings)}
    chosen = None if positive_label is None else _class_of(positive_label)
    present = set(classes.values()) - {""}
    missing = (present & _MISSING) - {chosen}
    # Beside one word such as "toxic", "none" is the other class.
    if len(present - missing) == 1 and not any(map(is_label_word, present)):
        missing.discard("none")
    counts = Counter(classes[s] for _, s in spellings if classes[s] in present - missing)
    # Read backwards, so that each class keeps its first record.
    first = {classes[spelling]: (number, spelling) for number, spelling in reversed(spellings)}
    names = [first[name][1] for name in counts]
    if len(counts) > 2:
        *usual, odd = sorted(counts, key=lambda name: (not is_label_word(name), -counts[name]))[:3]
        raise InputError(
            f"{table.place(first[odd][0])}: a third label, {quoted(first[odd][1])}, beside "
            f"{listed(first[name][1] for name in usual)}. Labels must be binary: correct or "
            "empty it, or set data.label_column=..."
        )
    usual_pair = set(counts) <= {"1", "0"} or set(counts) <= {"1", "-1"}
    if chosen is None and not usual_pair:
        odd = next(name for name in counts if name not in ("1", "0"))
        raise InputError(
            f"{table.place(first[odd][0])}: cannot tell which of the labels {listed(names)} is "
            f"positive. Say so with data.positive_label={first[odd][1][:40]} or the other."
        )
    one_usual_class = usual_pair and len(counts) < 2 and is_label_word(chosen)
    if chosen is not None and counts and chosen not in counts and not one_usual_class:
        raise InputError(
            f"{table.source}: data.positive_label={positive_label} is not among its labels, "
            f"{listed(names)}."
        )
    if missing:
        table.notes.append(f"Read as no label: {listed(first[m][1] for m in sorted(missing))}.")
    return {
        spelling: int(name == (chosen or "1")) if name in counts else None
        for spelling, name in classes.items()
    }


def _class_of(cell: object) -> str:
    word = re.sub("[\u200b-\u200d\u2060\ufeff]", "", str(cell)).strip().strip("'")
    word = as_key(unicodedata.normalize("NFKC", word).casefold().replace("−", "-"))
    if re.fullmatch(r"[+-]?[0-9]+([.,][0-9]+)?(e[+-]?[0-9]+)?", word):
        word = as_key(float(word.replace(",", ".")))
    return _CLASSES.get(word, word)
