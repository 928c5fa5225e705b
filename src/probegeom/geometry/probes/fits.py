"""Linear probes. Whatever a fit standardises, its weights read raw activations.

scikit-learn is imported where it is used, since planning reads this module and must be quick.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.covariance.estimators import Estimator, estimate_covariance
from probegeom.geometry.probes.linear import Probe

Fit = Callable[[Floats, Flags], Probe]


def fit_logistic(rows: Floats, positive: Flags, *, C: float) -> Probe:
    """L2-penalised logistic regression on standardised features; `C` as in scikit-learn."""
    from sklearn.linear_model import LogisticRegression

    # The default solver stops far enough from the optimum to move the weights' direction.
    classifier = LogisticRegression(C=C, solver="newton-cg", tol=1e-7, max_iter=500)
    return _fit_standardised(classifier, rows, positive)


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
