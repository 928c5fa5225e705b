"""Steering "king" along a concept, with the tested words left out of its direction."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probegeom.geometry.causal.inner_product import concept_direction, steering_vector
from probegeom.geometry.covariance.factored import Covariance
from probegeom.studies.concepts.selection import TokenPairs, without_tokens
from probegeom.studies.concepts.settings import TESTED_WORDS
from probegeom.studies.concepts.stored import OutputSpace

# The last should move neither gender nor case.
STEERED = GENDER, CASE, CONTROL = ("male → female", "lower → upper", "English → French")
ALPHAS = [step / 10 for step in range(9)]
N_TOP_TOKENS = 5


def steerable(space: OutputSpace, concepts: TokenPairs) -> tuple[TokenPairs, dict[str, str]]:
    """The pairs to steer with, and the reason for each concept of `STEERED` that has none."""
    if split := [word for word in TESTED_WORDS if word not in space.ids]:
        return {}, dict.fromkeys(STEERED, f"'{split[0]}' is not a single token")
    stems = {word.casefold() for word in TESTED_WORDS}
    tested = [row for word, row in space.ids.items() if word.casefold().removesuffix("s") in stems]
    usable, reasons = {}, {}
    for name in STEERED:
        if name not in concepts:
            reasons[name] = "no concept of this name was kept"
        elif len(pairs := without_tokens(concepts[name], np.array(tested))):
            usable[name] = pairs
        else:
            reasons[name] = "all its pairs hold a tested word"
    return usable, reasons


def intervene(
    space: OutputSpace, cov: Covariance, concepts: TokenPairs, prompts: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each prompt's path in log-odds against "king", and the first prompt's likeliest tokens."""
    layer = space.layer
    unsteered = layer.products(np.stack([space.states[prompt] for prompt in prompts]))
    paths, tops = [], []
    for name, pairs in concepts.items():
        king, queen, capitalised = (space.ids[word] for word in TESTED_WORDS)
        push = layer.products(steering_vector(concept_direction(layer.matrix, pairs), cov)[None])
        for alpha in ALPHAS:
            logits = layer.logits(unsteered + alpha * push)
            paths += [
                {"concept": name, "alpha": alpha, "prompt": prompt}
                | {"queen_log_odds": row[queen] - row[king]}
                | {"upper_log_odds": row[capitalised] - row[king]}
                | {"top_token": space.tokens[row.argmax()].strip()}
                for prompt, row in zip(prompts, logits, strict=True)
            ]
            best = [space.tokens[row] for row in np.argsort(-logits[0])[:N_TOP_TOKENS]]
            shown = " · ".join(token.strip() or repr(token) for token in best)
            tops.append({"concept": name, "alpha": alpha, "prompt": prompts[0], "tokens": shown})
    return pd.DataFrame(paths), pd.DataFrame(tops)
