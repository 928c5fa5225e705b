"""Cross-validation within the rows that a probe may see."""

from collections.abc import Sequence

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.probes.fits import Fit
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.scores import auroc

N_FOLDS = 5


def grouped_folds(positive: Flags, groups: Integers, seed: int) -> Integers:
    """A fold for each row. Groups stay whole, and each class is spread over the folds."""
    _, group_of_row = np.unique(groups, return_inverse=True)
    share_positive = np.bincount(group_of_row, positive) / np.bincount(group_of_row)
    # Dealing out groups in order of their class mix stratifies in one pass.
    order = np.lexsort([np.random.default_rng(seed).random(len(share_positive)), share_positive])
    fold_of_group = np.argsort(order) % N_FOLDS
    return fold_of_group[group_of_row]


def out_of_fold_scores(fit: Fit, rows: Floats, positive: Flags, folds: Integers) -> Floats:
    """Each row's score under a probe trained on the other folds."""
    scores = np.zeros(len(rows))
    for fold in np.unique(folds):
        held = folds == fold
        if len(np.unique(positive[~held])) == 2:
            scores[held] = fit(rows[~held], positive[~held]).score(rows[held])
    return scores


def best_fit(candidates: Sequence[Fit], rows: Floats, positive: Flags, folds: Integers) -> int:
    """The index of the candidate with the best out-of-fold AUROC; the first, on a tie."""
    if len(candidates) == 1:
        return 0
    scores = (out_of_fold_scores(fit, rows, positive, folds) for fit in candidates)
    return int(np.argmax([auroc(score, positive) for score in scores]))


def fold_average(fit: Fit, rows: Floats, positive: Flags, seed: int) -> Probe:
    """The probe of Ying et al. (arXiv 2602.20273): the mean over five shuffled folds' probes,
    each scaled to unit length in standardised space."""
    from sklearn.model_selection import StratifiedKFold

    weights, biases = [], []
    for kept, _ in StratifiedKFold(N_FOLDS, shuffle=True, random_state=seed).split(rows, positive):
        probe = fit(rows[kept], positive[kept])
        length = np.linalg.norm(probe.weights * rows[kept].std(axis=0, dtype=np.float64)) or 1.0
        weights.append(probe.weights / length)
        biases.append(probe.bias / length)
    return Probe(np.mean(weights, axis=0), float(np.mean(biases)))
