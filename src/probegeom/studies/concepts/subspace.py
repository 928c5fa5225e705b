"""Do a concept's pairs point the same way?"""

import numpy as np
import pandas as pd

from probegeom.geometry.arrays import Floats, Integers
from probegeom.geometry.causal.inner_product import concept_direction, steering_vector
from probegeom.geometry.covariance.factored import Covariance
from probegeom.geometry.probes.scores import auroc
from probegeom.studies.concepts.selection import TokenPairs, without_tokens

N_RANDOM_PAIRS = 2000


def project_pairs(
    matrix: Floats, cov: Covariance, concepts: TokenPairs, rng: np.random.Generator
) -> pd.DataFrame:
    """Each whitened difference along the unit mean of the concept's other pairs, and those of
    random tokens along the unit mean of all its pairs."""
    base, target = rng.integers(len(matrix), size=(2, N_RANDOM_PAIRS))
    random = matrix[target].astype(np.float64) - matrix[base]
    tables = []
    for name, pairs in concepts.items():
        own = [_held_out_projection(matrix, cov, pairs, pair) for pair in pairs]
        null = random @ steering_vector(concept_direction(matrix, pairs), cov)
        tables.append(pd.DataFrame({"concept": name, "random": False, "projection": own}))
        tables.append(pd.DataFrame({"concept": name, "random": True, "projection": null}))
    return pd.concat(tables, ignore_index=True).dropna()


def subspace_aurocs(projections: pd.DataFrame) -> dict[str, float]:
    """For each concept, the chance that one of its pairs projects further than a random pair."""
    return {
        str(name): auroc(rows["projection"].to_numpy(), ~rows["random"].to_numpy())
        for name, rows in projections.groupby("concept")
    }


def _held_out_projection(matrix: Floats, cov: Covariance, pairs: Integers, pair: Integers) -> float:
    # A pair that shares a word with this one would agree with it for that reason alone.
    others = without_tokens(pairs, pair)
    if not len(others) or not (direction := concept_direction(matrix, others)).any():
        return np.nan
    return float(concept_direction(matrix, [pair]) @ steering_vector(direction, cov))
