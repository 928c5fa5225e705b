"""From the spellings of a binary label to 1, 0 and None."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from probegeom.data.reading.cells import CellError, as_key, unpacked
from probegeom.data.reading.options import ReadOptions
from probegeom.data.reading.table import Table, listed, quoted
from probegeom.errors import InputError

# Spreadsheets save TRUE and FALSE in the language of their menus.
POSITIVE = "1 true t yes y correct positive pos wahr vrai verdadero vero waar verdadeiro ja oui sí"
NEGATIVE = "0 false f no n incorrect negative neg falsch faux falso onwaar nein nee non"
_CLASSES = dict.fromkeys(POSITIVE.split(), "1") | dict.fromkeys(NEGATIVE.split(), "0")
MISSING = frozenset({"na", "n/a", "#n/a", "nan", "<na>", "null", "none", "\\n", "-", "?"})
# Inspect's: correct, incorrect, no answer and partial.
_GRADES = frozenset("CINP")
_KEYS = {1: "positive_label", 0: "negative_label"}
_NUMBER = r"-?(?:[0-9]*\.)?[0-9]+(?:e[+-]?[0-9]+)?"
_RANGE = re.compile(rf"(?=.*[0-9])({_NUMBER})?\.\.({_NUMBER})?")


def is_label_word(cell: object) -> bool:
    return _class_of(cell) in ("1", "0", "-1")


def label_as_in(spelling: str, known: Iterable[tuple[str, int]]) -> int | None:
    """One label, by the `known` spellings of other files. The usual words, such as 1 and no, count
    too, unless those files gave them other meanings. Nothing is guessed."""
    meanings = _meanings(known)
    usual = {"1": {1}, "0": {0}, "-1": {0}}
    if all(usual.get(name) == own for name, own in meanings.items() if re.fullmatch(_NUMBER, name)):
        meanings = usual | meanings
    name = _class_of(spelling)
    if len(meanings.get(name, ())) == 1:
        return min(meanings[name])
    if not name or name in MISSING:
        return None
    allowed = (listed(k for k, own in meanings.items() if own == {label}) for label in (1, 0))
    raise CellError(
        f"{quoted(spelling)} is no label of the study. Write one of {next(allowed)} for label 1 or "
        f"one of {next(allowed)} for label 0, or leave the cell empty."
    )


def _meanings(spellings: Iterable[tuple[str, int]]) -> dict[str, set[int]]:
    meanings: dict[str, set[int]] = {}
    for word, label in spellings:
        meanings.setdefault(_class_of(word), set()).add(label)
    return meanings


class _Choice:
    """The labels that `data.positive_label` or `data.negative_label` names."""

    def __init__(self, key: str, value: object, class_names: Sequence[str]) -> None:
        self.setting = f"data.{key}={value}"
        by_number = {str(number): name for number, name in enumerate(class_names)}
        words = [str(one) for one in (value if isinstance(value, list) else [value])]
        ranges = [_RANGE.fullmatch(word) for word in words]
        self.ranges = [(float(one[1] or "-inf"), float(one[2] or "inf")) for one in ranges if one]
        self.classes = {
            _class_of(word if word in class_names else by_number.get(word, word)) for word in words
        }
        self.is_single = not isinstance(value, list) and not self.ranges
        if not all(re.fullmatch(_NUMBER, name) for name in class_names):
            # A range then counts classes, as a number does.
            self.classes |= {_class_of(by_number[n]) for n in by_number if self._spans(n)}
            self.ranges = []
        self.is_among_names = not self.classes.isdisjoint(map(_class_of, class_names))

    def __contains__(self, name: str) -> bool:
        return name in self.classes or (bool(re.fullmatch(_NUMBER, name)) and self._spans(name))

    def implies_other(self, name: str) -> bool:
        """Whether a class that it does not take is plainly the other one."""
        if self.ranges and re.fullmatch(_NUMBER, name):
            return True
        are_usual = all(map(is_label_word, [name, *self.classes]))
        return are_usual or self.is_among_names or name == "none"

    def _spans(self, number: str) -> bool:
        return any(low <= float(number) <= high for low, high in self.ranges)


def map_labels(
    table: Table,
    spellings: Iterable[tuple[int, str]],
    options: ReadOptions,
    class_names: Sequence[str] = (),
) -> dict[str, int | None]:
    """The label for each spelling, given those of the records with their numbers. The spellings
    of rows to leave out are absent. `class_names` are those of a Hugging Face `ClassLabel`."""
    uses: Counter[str] = Counter()
    first_records: dict[str, int] = {}
    for number, spelling in spellings:
        uses[spelling] += 1
        first_records.setdefault(spelling, number)
    given = {1: options.positive_label, 0: options.negative_label}
    grades, is_scored = uses.keys() - {""}, any(name.startswith("score") for name in table.columns)
    if (
        given == {1: None, 0: None}
        and grades <= _GRADES
        and ("I" in grades or grades == {"C"} or (grades and is_scored))
    ):
        given = {1: "C", 0: ["I", "N"]}
        table.add_note(
            "The grade C, for correct, is label 1, and I and N are 0. See data.positive_label."
        )
    if given == {1: None, 0: None} and len(class_names) == 2 and not _is_usual(class_names):
        given[1] = class_names[1]
        table.add_note(f"Class 1, {quoted(given[1])}, is positive. See data.positive_label.")
    chosen = {
        label: _Choice(_KEYS[label], value, class_names)
        for label, value in given.items()
        if value is not None
    }
    classes = {spelling: _class_of(spelling) for spelling in uses}
    present = set(classes.values()) - {""}
    missing = {one for one in present & MISSING if not any(one in c for c in chosen.values())}
    known = _known_labels(table, chosen)
    if _is_none_a_class(present - missing, chosen, known):
        missing.discard("none")
    counts: Counter[str] = Counter()
    for spelling in (one for one in uses if classes[one] and classes[one] not in missing):
        counts[classes[spelling]] += uses[spelling]
    # Read backwards, so that each class keeps its first record.
    first = {classes[one]: (first_records[one], one) for one in reversed(first_records)}
    spelled = {name: first[name][1] for name in counts}
    # Usual words speak for themselves, unless a setting says otherwise.
    is_as_in_study = spelled.keys() <= known.keys() and (chosen or not _is_usual(spelled))
    if not is_as_in_study and len(chosen) < 2 and all(one.is_single for one in chosen.values()):
        _check_binary(table, counts, first, is_chosen=bool(chosen))
    if missing:
        table.add_note(f"Read as no label: {listed(first[m][1] for m in sorted(missing))}.")
    if is_as_in_study:
        by_class = {name: known[name] for name in spelled}
    else:
        by_class = _labels_of_classes(table, spelled, chosen, known)
    if chosen and len(spelled) == 1:
        table.add_note(f"{listed(spelled.values())}, the only label, is {max(by_class.values())}.")
    return {
        spelling: by_class.get(name)
        for spelling, name in classes.items()
        if name in by_class or name not in counts
    }


def _known_labels(table: Table, chosen: dict[int, _Choice]) -> dict[str, int]:
    """What each class was in the study, unless the settings have other words or meanings."""
    known = {name: min(own) for name, own in _meanings(table.spellings).items() if len(own) == 1}
    for label, choice in chosen.items():
        taken = {name for name in known if name in choice}
        if not taken or taken != {name for name in known if known[name] == label}:
            return {}
    return known


def _is_none_a_class(words: set[str], chosen: dict[int, _Choice], known: dict[str, int]) -> bool:
    """Beside "toxic" it is the other class. Beside two known classes, it is Python's gap."""
    if "none" in known:
        return True
    if not chosen:  # A setting is then asked for.
        return len(words) == 1 and not _is_usual(words) and not words <= known.keys()
    if len(chosen) == 2:
        return False
    (choice,) = chosen.values()
    others = {name for name in words if name not in choice}
    in_study = {name for name in known if name not in choice}
    if any(re.fullmatch(_NUMBER, name) for name in others | in_study):
        return False
    # Beside a second word that the study did not see, it is refused as a third label.
    if others and others <= in_study and choice.is_single:
        return False
    return bool(words or not in_study)


def _is_usual(names: Iterable[str]) -> bool:
    classes = set(map(_class_of, names))
    return classes <= {"1", "0"} or classes <= {"1", "-1"}


def _check_binary(
    table: Table, counts: Counter[str], first: dict[str, tuple[int, str]], *, is_chosen: bool
) -> None:
    for number, spelling in (
        first[name] for name in counts if isinstance(unpacked(first[name][1]), list | dict)
    ):
        raise InputError(
            f"{table.place(number)}: the label {quoted(spelling)} holds several values. Name one "
            "by a dotted path, as in data.label_column=COLUMN.FIELD or COLUMN.0."
        )
    if len(counts) > 2:
        *usual, odd = sorted(counts, key=lambda name: (not is_label_word(name), -counts[name]))[:3]
        raise InputError(
            f"{table.place(first[odd][0])}: a third label, {quoted(first[odd][1])}, beside "
            f"{listed(first[name][1] for name in usual)}. Correct or empty it, or choose two "
            "classes with data.positive_label=... and data.negative_label=... If that column "
            "holds no labels, set data.label_column to another, or to ''."
        )
    if not is_chosen and not _is_usual(counts):
        number, odd = first[next(name for name in counts if name not in ("1", "0"))]
        raise InputError(
            f"{table.place(number)}: cannot tell which of the labels "
            f"{listed(first[name][1] for name in counts)} is positive. Set data.positive_label="
            f"{odd[:40]} if it is that one, and data.negative_label={odd[:40]} if it is not."
        )


def _labels_of_classes(
    table: Table, spelled: dict[str, str], chosen: dict[int, _Choice], known: dict[str, int]
) -> dict[str, int]:
    if not chosen:
        return {name: int(name == "1") for name in spelled}
    found = {name: [label for label in chosen if name in chosen[label]] for name in spelled}
    settings = " and ".join(one.setting for one in chosen.values())
    if both := [spelled[name] for name in spelled if len(found[name]) > 1]:
        raise InputError(f"{table.source}: {settings} both take {listed(both)}. Part them.")
    labels = {name: found[name][0] for name in spelled if found[name]}
    unmatched = [one for label, one in chosen.items() if label not in labels.values()]
    if len(chosen) == 1:
        ((label, choice),) = chosen.items()
        others = [name for name in spelled if name not in labels]
        is_alone = len(others) == len(spelled) == 1
        # A word could mean anything if it stands alone, or if the study had another for that class.
        if is_alone or (choice.is_single and 1 - label in known.values() and labels):
            for name in others:
                if not choice.implies_other(name) and name not in known:
                    raise _unknown_label(table, spelled[name], label, choice)
            unmatched = []
        labels = dict.fromkeys(spelled, 1 - label) | labels
    elif labels.keys() == spelled.keys() and not (len(spelled) == 2 and _is_usual(spelled)):
        unmatched = []  # One class alone, unless 0 and 1 were both taken for low ratings.
    if spelled and unmatched:
        raise InputError(
            f"{table.source}: {unmatched[0].setting} is not among its labels, "
            f"{listed(spelled.values())}. Set data.positive_label to the one that means positive."
        )
    return labels


def _unknown_label(table: Table, word: str, label: int, choice: _Choice) -> InputError:
    return InputError(
        f"{table.source}: nothing says which class {quoted(word)} is, beside {choice.setting}. If "
        f"it is the other class, set both that and data.{_KEYS[1 - label]}={word[:40]}. If not, "
        "correct or empty those cells."
    )


def _class_of(cell: object) -> str:
    word = re.sub("[\u200b-\u200d\u2060\ufeff]", "", str(cell)).strip().strip("'")
    word = as_key(unicodedata.normalize("NFKC", word).casefold().replace("−", "-"))
    if re.fullmatch(r"[+-]?[0-9]+([.,][0-9]+)?(e[+-]?[0-9]+)?", word):
        word = as_key(float(word.replace(",", ".")))
    return _CLASSES.get(word, word)
