"""Scoring every probe on every target's test rows. No covariance plays a part."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.geometry.covariance.estimators import Scope
from probegeom.geometry.covariance.sample import SampleSpectrum
from probegeom.geometry.probes.linear import Probe, Probes
from probegeom.geometry.probes.scores import (
    accuracy,
    auroc,
    expanded_tail,
    group_resampling_blocks,
    independent_count,
    percentile_interval,
    weighted_aurocs,
)
from probegeom.geometry.probes.thresholds import conformal_threshold
from probegeom.geometry.probes.windows import States
from probegeom.probing.fitting import SplitProbes, chosen_by_split, headline_index, stack_field
from probegeom.probing.protocol import Labels, family_numbers

SCORES = ("auroc", "auroc_low", "auroc_high", "tpr_at_1pct_fpr", "accuracy")
THRESHOLD_RATES = ("fpr_source_threshold", "tpr_source_threshold")
SOURCE_FPR, LOW_FPR = 0.05, 0.01
# Each block of draws sorts every source's scores again, which with many rows would dominate.
LEAST_DRAWS = 32


@dataclass(frozen=True)
class Target:
    """A domain whose arrays are fetched when needed, so that only one is in memory at a time."""

    labels: Labels
    activations: Callable[[int], States]
    spectrum: Callable[[int, int, Scope], SampleSpectrum]


@dataclass(frozen=True)
class Sources:
    """The probes of the domains, and then those that were `given`, by layer, split and source."""

    given: list[str]
    probes: Probes
    cv_auroc: Floats
    penalty: Floats

    @classmethod
    def of(
        cls, probes: Sequence[Sequence[SplitProbes]], given: Mapping[str, Sequence[Probe]]
    ) -> "Sources":
        """From `probes[domain][layer]` and `given[name][layer]`, which serves in every split."""
        by_source = [Probes.stack([one.probes for one in layers]) for layers in probes]
        (_, n_splits), width = by_source[0].shape, by_source[0].width
        for layers in given.values():
            if any(probe.width != width for probe in layers):
                raise InputError(
                    f"A probe in study.probes lacks the activations' {width} features. "
                    "Use probes of the same model."
                )
            by_source.append(Probes.stack([Probes.stack(layers)] * n_splits, axis=1))
        trained = (stack_field(probes, name) for name in ("cv_auroc", "penalty"))
        return cls(list(given), Probes.stack(by_source, axis=2), *trained)


@dataclass(frozen=True)
class Evaluation:
    """Every source's probe on every target.

    The scores are indexed by layer, split, source and target, and `cv_auroc` and `penalty` by
    layer, split and domain. The sources are the domains, and then the `given` probes; `different`
    says whether each was trained elsewhere than on a target. THRESHOLD_RATES are those of a
    threshold that is set to SOURCE_FPR on the source's own domain.

    At the headline layer, a probe's scores on its own domain are those of the layer that the split
    chose by itself, so that the choice does not flatter them.
    """

    domains: list[str]
    given: list[str]
    layers: list[int]
    different: Flags
    auroc: Floats
    auroc_low: Floats
    auroc_high: Floats
    tpr_at_1pct_fpr: Floats
    accuracy: Floats
    fpr_source_threshold: Floats
    tpr_source_threshold: Floats
    cv_auroc: Floats
    penalty: Floats

    @property
    def sources(self) -> list[str]:
        return self.domains + self.given

    def source_families(self, named: Sequence[str]) -> Integers:
        """A given probe is of the family that trained it, if that is one, or else of its own."""
        numbers = family_numbers(named)
        trained = [set(numbers[~row]) for row in self.different[len(named) :]]
        own = [min(one) if len(one) == 1 else len(named) + i for i, one in enumerate(trained)]
        return np.array([*numbers, *own])

    @property
    def headline(self) -> int:
        return headline_index(self.cv_auroc)


def evaluate(
    targets: Mapping[str, Target],
    sources: Sources,
    layers: list[int],
    *,
    seed: int,
    trained_on: Mapping[str, Sequence[str]] | None = None,
    progress: Callable[[], object] = lambda: None,
) -> Evaluation:
    """`trained_on` names the domains that trained a given probe, where they are known."""
    shape = (*sources.probes.shape, len(targets))
    scored, rates = np.empty((len(SCORES), *shape)), np.empty((len(THRESHOLD_RATES), *shape))
    homes = [[name] for name in targets] + [(trained_on or {}).get(n, ()) for n in sources.given]
    thresholds = _source_thresholds(targets.values(), sources, layers)
    for own, target in enumerate(targets.values()):
        for at, layer in enumerate(layers):
            rows, labels = target.activations(layer), target.labels
            for k, split in enumerate(labels.splits):
                probes, held = sources.probes[at, k], split.evaluation
                scores, positive = probes.scores(rows)[:, held], labels.positive[held]
                scored[:, at, k, :, own] = _measure(scores, positive, labels.groups[held], seed)
                flagged = scores > thresholds[at, k, :, None]
                rates[:, at, k, :, own] = [flagged[:, one].mean(1) for one in (~positive, positive)]
        progress()
    scored[SCORES.index("accuracy"), sources.probes.lacks_bias] = np.nan
    rates[:, np.isnan(thresholds)] = np.nan
    headline, every = headline_index(sources.cv_auroc), np.arange(len(targets))
    for k, chosen in enumerate(chosen_by_split(sources.cv_auroc)):
        scored[:, headline, k, every, every] = scored[:, chosen, k, every, every]
    return Evaluation(
        domains=list(targets),
        given=sources.given,
        layers=layers,
        different=np.array([[name not in home for name in targets] for home in homes]),
        **dict(zip(SCORES, scored, strict=True)),
        **dict(zip(THRESHOLD_RATES, rates, strict=True)),
        cv_auroc=sources.cv_auroc,
        penalty=sources.penalty,
    )


def _source_thresholds(targets: Iterable[Target], sources: Sources, layers: list[int]) -> Floats:
    """By layer, split and source, from the negative rows of its domain's test half, which did
    not train it. A given probe may have seen them, and so has none."""
    thresholds = np.full(sources.probes.shape, np.nan)
    for own, target in enumerate(targets):
        for at, layer in enumerate(layers):
            rows = target.activations(layer)
            for k, split in enumerate(target.labels.splits):
                # Rounded otherwise than in `evaluate`, a threshold might flag the row that set it.
                scores = sources.probes[at, k].scores(rows)[own]
                controls = split.evaluation & ~target.labels.positive
                groups = target.labels.groups[controls]
                thresholds[at, k, own] = conformal_threshold(scores[controls], SOURCE_FPR, groups)
    return thresholds


def _measure(scores: Floats, positive: Flags, groups: Integers, seed: int) -> Floats:
    """The entries of SCORES, by source."""
    draws = [
        [weighted_aurocs(one, positive, weights) for one in scores]
        for weights in group_resampling_blocks(groups, seed, LEAST_DRAWS)
    ]
    tail = expanded_tail(independent_count(positive, groups))
    intervals = [percentile_interval(one, tail) for one in np.concatenate(draws, axis=1)]
    limits = np.array(
        [conformal_threshold(one[~positive], LOW_FPR, groups[~positive]) for one in scores]
    )
    recalls = np.mean(scores[:, positive] > limits[:, None], axis=1)
    return np.array(
        [
            auroc(scores, positive),
            *np.transpose(intervals),
            np.where(np.isnan(limits), np.nan, recalls),
            [accuracy(one, positive) for one in scores],
        ]
    )
