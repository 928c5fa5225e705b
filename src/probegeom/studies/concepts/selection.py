"""Which pairs and concepts a model's vocabulary can express, and why the others are left out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from probegeom.data.concepts.concept import Concept, Pair, spellings
from probegeom.errors import InputError
from probegeom.geometry.arrays import Integers

# Each concept's base and target ids, (n_pairs, 2).
TokenPairs = dict[str, Integers]
DROPPED_COLUMNS = ["concept", "line", "text", "reason"]


def select_pairs(
    concepts: Sequence[Concept], ids: Mapping[str, int], min_pairs: int
) -> tuple[TokenPairs, pd.DataFrame, pd.DataFrame]:
    """The concepts that are kept, a row for every concept, and a row for every dropped line."""
    described: list[dict[str, Any]] = []
    kept, dropped = {}, []
    for concept in concepts:
        name = concept.name
        usable, unusable = _tokenise(concept.pairs, ids)
        dropped += [(name, *line) for line in sorted([*concept.set_aside, *unusable])]
        if len(usable) < min_pairs:
            skipped = f"fewer than study.min_pairs={min_pairs} usable pairs"
        elif Counter(base for base, _ in usable) == Counter(target for _, target in usable):
            skipped = "its pairs cancel out"
        else:
            skipped, kept[name] = "", np.array(usable)
        described.append(
            {"concept": name, "provenance": concept.provenance}
            | {"n_listed": len(concept.pairs), "n_pairs": len(usable), "skipped": skipped}
        )
    if not kept:
        best = max(described, key=lambda row: row["n_pairs"])
        raise InputError(
            f"No concept is left. The best, '{best['concept']}', has {best['n_pairs']} of "
            f"{best['n_listed']} pairs that are distinct single tokens: {best['skipped']}. Use "
            "commoner words, or lower study.min_pairs."
        )
    return kept, pd.DataFrame(described), pd.DataFrame(dropped, columns=DROPPED_COLUMNS)


def without_tokens(pairs: Integers, tokens: Integers) -> Integers:
    """The pairs that hold none of `tokens`, so that a direction never sees what tests it."""
    return pairs[~np.isin(pairs, tokens).any(axis=1)]


def _tokenise(
    pairs: list[Pair], ids: Mapping[str, int]
) -> tuple[list[tuple[int, int]], list[tuple[int, str, str]]]:
    usable: dict[tuple[int, int], None] = {}
    unusable = []
    for pair in pairs:
        base, target = (
            next((ids[word] for word in spellings(cell) if word in ids), None)
            for cell in (pair.base, pair.target)
        )
        if base is None and target is None:
            reason = "neither word is a single token"
        elif base is None or target is None:
            reason = f"the {'base' if base is None else 'target'} is not a single token"
        elif base == target:
            reason = "both words are the same token"
        elif (base, target) in usable:
            reason = "repeats an earlier pair"
        else:
            usable[base, target] = None
            continue
        unusable.append((pair.line, f"{pair.base} → {pair.target}", reason))
    return list(usable), unusable
