"""Training one domain's probes as the settings and the protocol say."""

from functools import partial
from typing import assert_never

import numpy as np

from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.probes.crossval import (
    best_fit,
    fold_average,
    grouped_folds,
    out_of_fold_scores,
)
from probegeom.geometry.probes.fits import (
    Fit,
    fit_lda,
    fit_logistic,
    fit_mean_difference,
    fit_ridge,
)
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.scores import auroc
from probegeom.geometry.probes.theory import signal_to_noise, within_class_shape
from probegeom.studies.transfer.protocol import Labels, Protocol
from probegeom.studies.transfer.results import SplitProbes
from probegeom.studies.transfer.settings import (
    Lda,
    Logistic,
    MeanDifference,
    ProbeSettings,
    Ridge,
)


def fit_splits(
    rows: Floats, labels: Labels, settings: ProbeSettings, protocol: Protocol
) -> SplitProbes:
    probes, penalties, diagnoses = [], [], []
    for split in labels.splits:
        seen, positive = rows[split.fit], labels.positive[split.fit]
        folds = grouped_folds(positive, labels.groups[split.fit], protocol.seed)
        penalty, fit = _choose(settings, seen, positive, folds)
        probes.append(_train(fit, seen, positive, protocol))
        penalties.append(penalty)
        scores = out_of_fold_scores(fit, seen, positive, folds)
        shape = within_class_shape(scores, positive)
        diagnoses.append([auroc(scores, positive), signal_to_noise(scores, positive), *shape])
    cv_auroc, separation, skew, kurtosis = np.transpose(diagnoses)
    return SplitProbes(
        weights=np.stack([probe.weights for probe in probes]),
        bias=np.array([probe.bias for probe in probes]),
        cv_auroc=cv_auroc,
        penalty=np.array(penalties),
        separation=separation,
        skew=skew,
        kurtosis=kurtosis,
    )


def fit_by_protocol(
    rows: Floats, positive: Flags, groups: Integers, settings: ProbeSettings, protocol: Protocol
) -> Probe:
    """The probe that `fit_splits` would train on these fit rows, without its diagnosis."""
    _, fit = _choose(settings, rows, positive, grouped_folds(positive, groups, protocol.seed))
    return _train(fit, rows, positive, protocol)


def fit_one(
    rows: Floats, positive: Flags, groups: Integers, settings: ProbeSettings, seed: int
) -> Probe:
    """A probe on all of `rows`."""
    _, fit = _choose(settings, rows, positive, grouped_folds(positive, groups, seed))
    return fit(rows, positive)


def _train(fit: Fit, rows: Floats, positive: Flags, protocol: Protocol) -> Probe:
    if protocol.name == "in_sample":
        return fold_average(fit, rows, positive, protocol.seed)
    return fit(rows, positive)


def _choose(
    settings: ProbeSettings, rows: Floats, positive: Flags, folds: Integers
) -> tuple[float, Fit]:
    candidates = _candidates(settings)
    return candidates[best_fit([fit for _, fit in candidates], rows, positive, folds)]


def _candidates(settings: ProbeSettings) -> list[tuple[float, Fit]]:
    match settings:
        case Logistic():
            fit = fit_logistic if settings.loss == "sum" else _fit_mean_loss
            return [(C, partial(fit, C=C)) for C in settings.C]
        case Ridge():
            return [(alpha, partial(fit_ridge, alpha=alpha)) for alpha in settings.alpha]
        case Lda():
            return [(np.nan, partial(fit_lda, estimator=settings.estimator))]
        case MeanDifference():
            return [(np.nan, fit_mean_difference)]
        case _:
            assert_never(settings)


def _fit_mean_loss(rows: Floats, positive: Flags, *, C: float) -> Probe:
    return fit_logistic(rows, positive, C=C / len(rows))
