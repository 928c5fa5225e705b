"""The vectors that steer "king", and the side effects of δ, Σ⁻¹δ and Cδ at an equal effect."""

import numpy as np
import pandas as pd

from probegeom.data.concepts.concept import are_related
from probegeom.geometry.arrays import Floats
from probegeom.geometry.causal.inner_product import concept_direction, steering_vector
from probegeom.geometry.covariance.factored import Covariance
from probegeom.studies.concepts.selection import TokenPairs, without_tokens
from probegeom.studies.concepts.stored import OutputSpace

# The intervention's word, and its counterparts in gender and in case.
TESTED_WORDS = ("king", "queen", "King")
# The last should move neither gender nor case.
STEERED = GENDER, CASE, _ = ("male → female", "lower → upper", "English → French")
TARGET_LOG_ODDS = 2.0
# Each context costs a softmax over the vocabulary for every concept and vector.
MAX_CONTEXTS = 48


def steering_vectors(
    space: OutputSpace, cov: Covariance, concepts: TokenPairs
) -> tuple[dict[str, Floats], dict[str, str]]:
    """For the concepts of `STEERED`, and the reason for each that has none."""
    if split := [word for word in TESTED_WORDS if word not in space.ids]:
        return {}, dict.fromkeys(STEERED, f"'{split[0]}' is not a single token")
    stems = {word.casefold() for word in TESTED_WORDS}
    tested = [row for word, row in space.ids.items() if word.casefold().removesuffix("s") in stems]
    vectors, reasons = {}, {}
    for name in STEERED:
        if name not in concepts:
            reasons[name] = "no concept of this name was kept"
        elif len(pairs := without_tokens(concepts[name], np.array(tested))):
            vectors[name] = steering_vector(concept_direction(space.layer.matrix, pairs), cov)
        else:
            reasons[name] = "all its pairs hold a tested word"
    return vectors, reasons


def compare_steering(
    space: OutputSpace, cov: Covariance, concepts: TokenPairs, rng: np.random.Generator
) -> pd.DataFrame:
    """A row for each concept and metric. δ comes from half of the pairs, and each vector is scaled
    to raise the other half's mean log-odds by `TARGET_LOG_ODDS`; NaN where it lowers them."""
    layer = space.layer
    states = rng.permutation(np.stack(list(space.states.values())))[:MAX_CONTEXTS]
    unsteered = layer.products(states)
    before = layer.log_probabilities(unsteered)
    chances = np.exp(before)
    directions = {name: concept_direction(layer.matrix, pairs) for name, pairs in concepts.items()}
    rows = []
    for name, pairs in concepts.items():
        held_out, rest = np.array_split(rng.permutation(pairs), 2)
        fit = without_tokens(rest, held_out)
        direction = concept_direction(layer.matrix, fit) if len(fit) else 0 * directions[name]
        target = concept_direction(layer.matrix, held_out)
        separable = [one for other, one in directions.items() if not are_related(name, other)]
        vectors = {
            "euclidean": direction,
            "causal": cov.solve(direction),
            "input": space.statistics.covariance @ direction,
        }
        pushes = layer.products(np.stack(list(vectors.values())))
        for (metric, vector), push in zip(vectors.items(), pushes, strict=True):
            off_target = divergence = np.nan
            if (effect := target @ vector) > 0:
                amount = TARGET_LOG_ODDS / effect
                after = layer.log_probabilities(unsteered + amount / layer.scale * push)
                divergence = np.einsum("ij,ij->i", chances, before - after).mean()
                if separable:
                    off_target = np.abs(np.stack(separable) @ vector).mean() * amount
            rows.append(
                {"concept": name, "metric": metric, "off_target": off_target, "kl": divergence}
            )
    return pd.DataFrame(rows)


def comparable(steering: pd.DataFrame) -> pd.DataFrame:
    """The rows of the concepts that every vector could steer."""
    return steering[~steering["concept"].isin(steering["concept"][steering["kl"].isna()])]
