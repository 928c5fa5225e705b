"""Reading users' concepts: one file a concept, one pair a line."""

import csv
import re
import unicodedata
from pathlib import Path

from probegeom.data.concepts.concept import ARROW, Concept, Pair, sides
from probegeom.data.decoding import read_text
from probegeom.errors import InputError

SUFFIXES = (".txt", ".tsv", ".csv")
DELIMITERS = "\t;,"
COLUMN_NAME = re.compile(
    r"((base|source|target|first|second|word|token|col|column)[ _]?(word|form|token|\d|a|b)?"
    r"|from|to|a|b|\d)"
)


def read_pair_files(location: str) -> tuple[list[Concept], list[str]]:
    """The concepts in a folder or a file, and the names of what else the folder holds."""
    path = Path(location).expanduser()
    if path.is_file():
        return [read_pair_file(path)], []
    if not path.is_dir():
        raise InputError(f"study.pairs={location} does not exist. Give a folder, or builtin.")
    entries = sorted(path.glob("[!.]*"))
    files = [one for one in entries if one.suffix.lower() in SUFFIXES and not one.is_dir()]
    if not files:
        raise InputError(
            f"{location} holds no {', '.join(SUFFIXES)} file. Add one for each concept, with two "
            "words a line."
        )
    return list(map(read_pair_file, files)), [one.name for one in entries if one not in files]


def read_pair_file(path: Path) -> Concept:
    """The file `male - female.txt`, with or without brackets, is the concept `male → female`."""
    name = unicodedata.normalize("NFC", path.stem).strip("[] ").replace(" - ", ARROW)
    lines = unicodedata.normalize("NFC", read_text(path)).split("\n")
    set_aside, content = [], {}
    for number, line in enumerate(lines, start=1):
        if line.lstrip().startswith("#") or re.fullmatch(r"sep=.?", line.strip()):
            set_aside.append((number, line.strip(), "comment"))
        elif line.strip(f'{DELIMITERS}" \xa0'):
            content[number] = line
    delimiter = max(
        DELIMITERS, key=lambda mark: sum(len(_cells(one, mark)) > 1 for one in content.values())
    )
    pairs, is_reversed = [], False
    for number, line in content.items():
        cells = _cells(line, delimiter)
        if len(cells) != 2:
            raise InputError(
                f"{path}, line {number}: expected two words and found {len(cells)} in "
                f"{line[:60]!r}. Separate them by a tab, comma or semicolon, the same throughout, "
                "or start the line with # to leave it out."
            )
        if number == next(iter(content)) and _is_header(cells, name):
            set_aside.append((number, line.strip(), "header"))
            is_reversed = _names_target_first(cells, name)
        else:
            pairs.append(Pair(number, *(cells[::-1] if is_reversed else cells)))
    if not pairs:
        raise InputError(f"{path} holds no pairs. Write two words a line, or remove the file.")
    return Concept(name, "the user's file", pairs, set_aside)


def _cells(line: str, delimiter: str) -> list[str]:
    """Without the empty cells that spreadsheets add."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells if cell.strip()]


def _is_header(cells: list[str], name: str) -> bool:
    words = [cell.casefold() for cell in cells]
    return all(map(COLUMN_NAME.fullmatch, words)) or bool(sides(name) & set(words))


def _names_target_first(header: list[str], name: str) -> bool:
    first, second = (cell.casefold() for cell in header)
    return first.startswith("target") or f"{second}{ARROW}{first}" == name.casefold()
