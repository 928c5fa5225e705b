"""The AUROC of the probe that a few labels buy, by adapting, by picking and by training afresh."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Integers
from probegeom.geometry.few_labels.adaptation import Adaptation, SourceDomains, Sources
from probegeom.geometry.few_labels.pool import Pool
from probegeom.geometry.few_labels.posterior import estimate_aurocs, estimate_without_labels
from probegeom.geometry.probes.linear import Probes
from probegeom.geometry.probes.scores import standardised
from probegeom.probing.fitting import fit_one
from probegeom.probing.labelling import Labelling, first_labels
from probegeom.probing.rehearsal import TESTING, Target, generator
from probegeom.probing.settings import ProbeSettings
from probegeom.studies.budget.few_labels import chosen_rows

METHODS = {
    "adapted": "Adapted",
    "picked": "Picked",
    "scratch": "From scratch",
    "own": "Own probe (all labels)",
}


def adaptation_trials(
    target: Target,
    domains: SourceDomains,
    others: Flags,
    budgets: Sequence[int],
    probe: ProbeSettings,
    labelling: Labelling,
    *,
    n_draws: int,
    seed: int,
) -> Iterator[dict[str, Any]]:
    """Means over draws, which all methods share: `auroc` with the labels as drawn, and
    `auroc_chosen` with the rows of `predict --next`. `others` marks the domains to learn from."""
    rng = generator(target, seed, TESTING)
    measured, pool = target.aurocs(domains.probes), Pool.of(target.rows, domains.probes[others])
    sources = domains.among(others)
    adaptation = Adaptation.of(target.rows, sources)
    order, given = labelling.draw(target.positive, n_draws, rng)
    # An order by class would tell the chooser where the rare rows are.
    blind = rng.permuted(order, axis=1) if labelling.by_class else order
    chosen = chosen_rows(pool, blind, max(budgets))
    methods: dict[str, Callable[[Integers, Flags], Any]] = {
        "adapted": lambda *labels: target.aurocs(adaptation.probes(*labels)),
        "picked": lambda *labels: measured[others][_top_ranked(target, sources, pool, *labels)],
        "scratch": lambda *labels: [*map(partial(_from_scratch, target, probe, seed), *labels)],
        "own": lambda *_: measured[target.domain],
    }
    for budget, (name, method) in product(budgets, methods.items()):
        drawn, listed = (
            float(np.mean(method(*first_labels(rows, given, budget)))) for rows in (order, chosen)
        )
        place = {"split": target.split, "target": target.domain}
        yield {"labels": budget, "method": name, **place, "auroc": drawn, "auroc_chosen": listed}


def _top_ranked(
    target: Target, sources: Sources, pool: Pool, picked: Integers, positive: Flags
) -> Integers:
    """The source that `predict` would put first, in each draw."""
    if picked.size:
        return np.asarray(estimate_aurocs(pool, picked, positive).value.argmax(axis=1))
    general = sources.general @ standardised(target.rows.T)
    return np.asarray(estimate_without_labels(pool, general).argmax(axis=1))


def _from_scratch(
    target: Target, probe: ProbeSettings, seed: int, picked: Integers, positive: Flags
) -> float:
    """Chance, where the labels are too few for this kind of probe or all of one class."""
    if len(set(positive)) < 2:
        return 0.5
    try:
        fitted = fit_one(target.rows[picked], positive, picked, probe, seed)
    except InputError:
        return 0.5
    return float(target.aurocs(Probes.stack([fitted]))[0])
