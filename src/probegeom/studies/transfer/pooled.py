"""The probe that is trained on all domains but the target."""

from collections.abc import Callable, Sequence

import numpy as np

from probegeom.geometry.arrays import Floats, Integers
from probegeom.geometry.probes.scores import auroc
from probegeom.probing.fitting import fit_one
from probegeom.probing.probe_kinds import ProbeSettings
from probegeom.probing.protocol import Labels


def pooled_aurocs(
    labels: Sequence[Labels],
    activations: Callable[[int], Floats],
    settings: ProbeSettings,
    *,
    max_rows: int,
    seed: int,
) -> Floats:
    """AUROC (split, target) of a probe on equal shares of the other domains' fit rows."""
    per_class = max(max_rows // (2 * (len(labels) - 1)), 1)
    aurocs = np.empty((len(labels[0].splits), len(labels)))
    for split in range(len(aurocs)):
        picks = [_sample(one, split, per_class, seed) for one in labels]
        rows = np.concatenate([activations(domain)[pick] for domain, pick in enumerate(picks)])
        positive = np.concatenate([one.positive[p] for one, p in zip(labels, picks, strict=True)])
        domains = np.repeat(np.arange(len(labels)), list(map(len, picks)))
        for target, own in enumerate(labels):
            other = domains != target
            # A penalty is chosen by holding out whole domains, which is how the probe is used.
            probe = fit_one(rows[other], positive[other], domains[other], settings, seed)
            held = own.splits[split].evaluation
            aurocs[split, target] = auroc(
                probe.score(activations(target)[held]), own.positive[held]
            )
    return aurocs


def _sample(labels: Labels, split: int, per_class: int, seed: int) -> Integers:
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(labels.splits[split].fit))
    positive = labels.positive[shuffled]
    return np.concatenate([shuffled[positive][:per_class], shuffled[~positive][:per_class]])
