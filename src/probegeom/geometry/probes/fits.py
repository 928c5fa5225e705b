"""Fitting and cross-validating probes. Whatever a fit standardises, its weights read raw rows.

scikit-learn is imported where it is used, since planning reads this module and must be quick.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.covariance.estimators import Estimator, estimate_covariance
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.scores import auroc

Fit = Callable[[Floats, Flags], Probe]
N_FOLDS = 5


def fit_logistic(rows: Floats, positive: Flags, *, C: float) -> Probe:
    """L2-penalised logistic regression on standardised features; `C` as in scikit-learn."""
    # The default solver stops far enough from the optimum to move the weights' direction.
    classifier = logistic_classifier(C, solver="newton-cg", tol=1e-7, max_iter=500)
    return _fit_standardised(classifier, rows, positive)


def logistic_classifier(C: float, **options: Any) -> Any:
    """From version 1.10, scikit-learn takes the penalty as alpha = 1/C."""
    from sklearn.linear_model import LogisticRegression

    penalty = {"alpha": 1 / C} if "alpha" in LogisticRegression().get_params() else {"C": C}
    return LogisticRegression(**penalty, **options)


def fit_ridge(rows: Floats, positive: Flags, *, alpha: float) -> Probe:
    """Ridge regression of labels ±1 on standardised features."""
    from sklearn.linear_model import RidgeClassifier

    return _fit_standardised(RidgeClassifier(alpha=alpha), rows, positive)


def fit_mean_difference(rows: Floats, positive: Flags) -> Probe:
    """The difference of the class means, with the threshold midway between them."""
    difference, midpoint = _class_means(rows, positive)
    return Probe(difference, float(-difference @ midpoint))


def fit_lda(rows: Floats, positive: Flags, *, estimator: Estimator) -> Probe:
    """Fisher's direction Σw⁻¹δ, with the threshold that the class prior implies."""
    difference, midpoint = _class_means(rows, positive)
    log_odds = float(np.log(positive.sum() / (~positive).sum()))
    if not difference.any():
        return Probe(difference, log_odds)
    weights = estimate_covariance(rows, estimator, labels=positive).solve(difference)
    return Probe(weights, log_odds - float(weights @ midpoint))


def _class_means(rows: Floats, positive: Flags) -> tuple[Floats, Floats]:
    high = rows[positive].mean(axis=0, dtype=np.float64)
    low = rows[~positive].mean(axis=0, dtype=np.float64)
    return high - low, (high + low) / 2


def _fit_standardised(classifier: Any, rows: Floats, positive: Flags) -> Probe:
    from sklearn.preprocessing import StandardScaler

    if not np.ptp(rows, axis=0).any():
        return Probe(np.zeros(rows.shape[1]), 0.0)
    scaler = StandardScaler(copy=False)
    classifier.fit(scaler.fit_transform(rows.astype(np.float64)), positive)
    weights = np.ravel(classifier.coef_) / scaler.scale_
    return Probe(weights, float(np.ravel(classifier.intercept_)[0] - weights @ scaler.mean_))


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
