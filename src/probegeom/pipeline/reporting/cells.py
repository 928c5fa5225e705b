"""Tables for spreadsheets, which must not run users' text as a formula."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def append_csv(path: Path, table: pd.DataFrame) -> None:
    """With a header if the file is new, and floats to ten digits."""
    is_new = not path.exists()
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        if is_new:
            writer.writerow(map(inert, table.columns))
        writer.writerows(zip(*(_cells(column) for _, column in table.items()), strict=True))


def _cells(column: pd.Series) -> list[object]:
    """Most columns repeat a few values, and each is spelled once. A missing one has the code −1."""
    codes, distinct = pd.factorize(column.to_numpy())
    spell = "%.10g".__mod__ if column.dtype.kind == "f" else inert
    cells: list[object] = np.array([*map(spell, distinct.tolist()), ""], object)[codes].tolist()
    return cells
