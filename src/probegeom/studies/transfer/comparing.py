"""Scoring every probe on every target, beside each predictor of that score."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.covariance.estimators import Estimator, Scope, estimate_from_spectrum
from probegeom.geometry.covariance.factored import Covariance
from probegeom.geometry.covariance.nonlinear import NONLINEAR_MIN_DEGREES
from probegeom.geometry.covariance.sample import SampleSpectrum
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.scores import (
    accuracy,
    auroc,
    group_resampling_weights,
    linear_scores,
    percentile_interval,
    true_positive_rate,
    weighted_aurocs,
)
from probegeom.geometry.probes.similarity import contributions_to, cosines_to
from probegeom.geometry.probes.theory import closed_form_auroc, signal_to_noise
from probegeom.studies.transfer.protocol import Labels
from probegeom.studies.transfer.results import (
    SCORES,
    Anatomy,
    Comparison,
    SplitProbes,
    stack_field,
    stack_sources,
)
from probegeom.studies.transfer.settings import CovarianceSettings, Predictor

N_RANK_STEPS = 40


@dataclass(frozen=True)
class Target:
    """A domain whose arrays are fetched when needed, so that only one is in memory at a time."""

    labels: Labels
    activations: Callable[[int], Floats]
    spectrum: Callable[[int, int, Scope], SampleSpectrum]


def compare(
    targets: Mapping[str, Target],
    probes: Sequence[Sequence[SplitProbes]],
    layers: list[int],
    settings: CovarianceSettings,
    *,
    seed: int,
    given: Mapping[str, Sequence[Probe]] | None = None,
    progress: Callable[[], object] = lambda: None,
) -> Comparison:
    """`probes[domain][layer]` and `given[name][layer]` follow `targets` and `layers`."""
    weights, biases = stack_sources(probes, (given or {}).values())
    predictors = settings.predictors()
    shape = (*biases.shape, len(targets))
    values = np.full((len(predictors), *shape), np.nan)
    shrinkage, dimension = np.full((2, len(predictors), *shape[:2], len(targets)), np.nan)
    scored = np.empty((len(SCORES), *shape))
    for own, target in enumerate(targets.values()):
        positive = target.labels.positive
        resamplings = [
            group_resampling_weights(target.labels.groups[split.evaluation], seed)
            for split in target.labels.splits
        ]
        for at, layer in enumerate(layers):
            rows = target.activations(layer)
            for k, split in enumerate(target.labels.splits):
                scores = linear_scores(rows, weights[at, k], np.nan_to_num(biases[at, k]))
                scored[:, at, k, :, own] = np.transpose(
                    [
                        _evaluate(one[split.evaluation], positive[split.evaluation], resamplings[k])
                        for one in scores
                    ]
                )
                estimates = _estimates(target, rows, layer, k, predictors, settings)
                for p, predictor in enumerate(predictors):
                    cov = estimates.get(predictor)
                    values[p, at, k, :, own] = _predict(
                        predictor,
                        weights[at, k],
                        own,
                        cov,
                        scores[:, split.fit],
                        positive[split.fit],
                    )
                    if cov is not None:
                        shrinkage[p, at, k, own] = (
                            np.nan if cov.shrinkage is None else cov.shrinkage
                        )
                        dimension[p, at, k, own] = cov.participation_ratio
        progress()
    scored[SCORES.index("accuracy"), np.isnan(biases)] = np.nan  # No bias, so no threshold.
    return Comparison(
        domains=list(targets),
        given=list(given or {}),
        layers=layers,
        predictors=predictors,
        values=values,
        **dict(zip(SCORES, scored, strict=True)),
        shrinkage=shrinkage,
        effective_dimension=dimension,
        cv_auroc=stack_field(probes, "cv_auroc"),
        penalty=stack_field(probes, "penalty"),
    )


def dissect(targets: Iterable[Target], weights: Floats, layer: int) -> Anatomy:
    """Where the probes `weights` (source, feature) of the first split agree, at `layer`."""
    targets = list(targets)
    eigenvalues = [target.spectrum(layer, 0, "total").eigenvalues for target in targets]
    longest = max(1, *map(len, eigenvalues))
    ranks = np.unique(np.geomspace(1, longest, N_RANK_STEPS).round().astype(int))
    cumulative = np.full((len(weights), len(targets), len(ranks)), np.nan)
    for own, target in enumerate(targets):
        sample = target.spectrum(layer, 0, "total")
        if rank := len(sample.eigenvalues):
            basis = sample.directions(target.activations(layer)[target.labels.splits[0].fit])
            sums = contributions_to(weights, own, sample.eigenvalues, basis).cumsum(axis=1)
            cumulative[:, own] = sums[:, np.minimum(ranks, rank) - 1]
    spectra = np.array([np.pad(one, (0, longest - len(one))) for one in eigenvalues])
    return Anatomy(spectra, ranks, cumulative)


def _evaluate(scores: Floats, positive: Flags, resampling: Floats) -> list[float]:
    """The entries of SCORES."""
    return [
        auroc(scores, positive),
        *percentile_interval(weighted_aurocs(scores, positive, resampling)),
        true_positive_rate(scores, positive, false_positive_rate=0.01),
        accuracy(scores, positive),
    ]


def _estimates(
    target: Target,
    rows: Floats,
    layer: int,
    split: int,
    predictors: list[Predictor],
    settings: CovarianceSettings,
) -> dict[Predictor, Covariance]:
    """The covariance of each predictor that has one, and that these fit rows can give."""
    wanted: dict[Scope, dict[Predictor, Estimator]] = defaultdict(dict)
    for predictor in predictors:
        if predictor.scope != "none" and predictor.covariance != "none":
            wanted[predictor.scope][predictor] = predictor.covariance
    estimates = {}
    for scope, methods in wanted.items():
        sample = target.spectrum(layer, split, scope)
        directions = sample.directions(*target.labels.fit_rows(rows, split, scope))
        for predictor, method in methods.items():
            if method != "nonlinear" or sample.degrees >= NONLINEAR_MIN_DEGREES:
                estimates[predictor] = estimate_from_spectrum(
                    sample, directions, method, shrinkage=settings.shrinkage, rank=settings.rank
                )
    return estimates


def _predict(
    predictor: Predictor,
    weights: Floats,
    own: int,
    cov: Covariance | None,
    scores: Floats,
    positive: Flags,
) -> Floats:
    """Each source's value. `scores` and `positive` are of the target's fit rows only."""
    if predictor.predictor == "direct_auroc":
        return np.array([auroc(one, positive) for one in scores])
    if predictor.predictor == "cosine":
        return cosines_to(weights, own)
    if cov is None:
        return np.full(len(weights), np.nan)
    similarities = cosines_to(weights, own, cov)
    if predictor.predictor == "mahalanobis":
        return similarities
    separation = signal_to_noise(scores[own], positive)
    return closed_form_auroc(similarities, separation=separation, prior=float(positive.mean()))
