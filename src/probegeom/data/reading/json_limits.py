"""The limits on JSON, checked on its punctuation, since parsing takes 25 times the text's size."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from probegeom.data.reading import limits

_STRING_OR_COMMENT = r'"(?:[^"\\]++|\\.)*+"|(?://|#)[^\n]*+'
_PIECE = re.compile(rf'(?:{_STRING_OR_COMMENT}|[^"#/]{{1,20}}+){{1,20000}}+', re.DOTALL)
# Rows are the items of the outermost list, or of a list or a column within it.
_DEPTHS_OF_ROWS = (1, 2)


def check_json_size(source: str, text: str) -> None:
    if sum(map(text.count, ",[{")) <= limits.MAX_ROWS:
        return
    depth = n_values = n_keys = n_containers = n_items = 0
    open_commas = dict.fromkeys(_DEPTHS_OF_ROWS, 0)
    for marks in _outside_strings(text):
        opens, closes = (np.isin(marks, list(pair)) for pair in (b"[{", b"]}"))
        commas, depths = marks == ord(","), depth + np.cumsum(opens.astype(int) - closes)
        for level, earlier in open_commas.items():
            # Each container at this level gets a number, and 0 is one that an earlier piece opened.
            owners = np.cumsum(opens & (depths == level))
            counts = np.bincount(owners[commas & (depths == level)], minlength=owners[-1] + 1)
            counts[0] += earlier
            limits.check_row_count(source, counts.max() + 1)
            open_commas[level] = counts[-1]
        depth = depths[-1]
        n_values += int(np.sum(closes & (depths == 0)))
        n_keys += int(np.sum(marks == ord(":")))
        n_containers += int(np.sum(opens))
        n_items += int(np.sum(commas))
        limits.check_row_count(source, n_values)
        limits.check_cell_count(source, max(n_keys, n_containers, n_items // limits.ITEMS_PER_CELL))


def _outside_strings(text: str) -> Iterator[NDArray[np.uint8]]:
    """In pieces, up to any fault, which is the parser's to explain."""
    end = 0
    while piece := _PIECE.match(text, end):
        end = piece.end()
        bare = re.sub(_STRING_OR_COMMENT, " ", piece[0], flags=re.DOTALL)
        yield np.frombuffer(bare.encode(errors="replace"), np.uint8)
