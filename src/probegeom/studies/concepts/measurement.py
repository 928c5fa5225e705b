"""Does a concept's direction read that concept from a context's final state?"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from probegeom.data.concepts.concept import are_related
from probegeom.geometry.causal.inner_product import causal_inner_product, concept_direction
from probegeom.geometry.covariance.factored import Covariance
from probegeom.geometry.probes.scores import (
    auroc,
    group_resampling_weights,
    percentile_interval,
    weighted_aurocs,
)
from probegeom.studies.concepts.selection import TokenPairs
from probegeom.studies.concepts.stored import OutputSpace


def measure(
    space: OutputSpace,
    cov: Covariance,
    concepts: TokenPairs,
    contexts: Mapping[str, Sequence[Sequence[str]]],
    seed: int,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every concept's AUROC on each set of twin contexts, and the scores l·ĝ of the set's own."""
    units = {}
    for name, pairs in concepts.items():
        direction = concept_direction(space.layer.matrix, pairs)
        units[name] = direction / np.sqrt(causal_inner_product(direction, direction, cov))
    rows, scored = [], []
    for own, twins in contexts.items():
        texts = [text for twin in twins for text in twin]
        states = np.stack([space.states[text] for text in texts])
        positive = np.tile([False, True], len(twins))
        weights = group_resampling_weights(np.arange(len(texts)) // 2, seed)
        for name, unit in units.items():
            scores = states @ unit
            low, high = percentile_interval(weighted_aurocs(scores, positive, weights))
            role = "own" if name == own else "related" if are_related(name, own) else "separable"
            rows.append(
                {"contexts": own, "concept": name, "role": role, "n_contexts": len(texts)}
                | {"auroc": auroc(scores, positive), "auroc_low": low, "auroc_high": high}
            )
        scored += [
            {"contexts": own, "text": text, "is_target": is_target, "score": score}
            for text, is_target, score in zip(texts, positive, states @ units[own], strict=True)
        ]
    return pd.DataFrame(rows), pd.DataFrame(scored)
