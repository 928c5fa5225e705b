"""The transfer analysis on arrays, without files or a workflow."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import pandas as pd
from numpy.typing import ArrayLike

from probegeom.data.domain import Domain, Row, ungrouped_keys
from probegeom.data.groups import grouped
from probegeom.errors import InputError, naming_domain
from probegeom.geometry.arrays import (
    Flags,
    Floats,
    as_array,
    as_numbers,
    binary_labels,
    finite_array,
)
from probegeom.geometry.covariance.estimators import Estimator, Scope
from probegeom.geometry.covariance.sample import SampleSpectrum, decompose
from probegeom.geometry.probes.linear import Probe
from probegeom.hashing import row_digests
from probegeom.probing.comparison import Comparison, compare
from probegeom.probing.evaluation import Sources, Target, evaluate
from probegeom.probing.fitting import fit_ordinary, fit_splits
from probegeom.probing.protocol import Labels, Protocol
from probegeom.probing.settings import WEAK_AUROC, Analysis, ProbeChoice, ProtocolName
from probegeom.probing.tables import pair_tables, summarise

ProbeSpec = str | Mapping[str, Any]
ALL_ESTIMATORS = get_args(Estimator)


def fit_probe(
    X: ArrayLike,
    labels: ArrayLike,
    probe: ProbeSpec = "logistic",
    *,
    groups: ArrayLike | None = None,
) -> Probe:
    """Train a probe on `X` (n_rows, n_features). Its weights read raw activations.

    `probe` is a kind, or a kind with its settings: `{"kind": "logistic", "C": [0.1, 1]}`. A list of
    penalties is chosen from by cross-validation, which keeps `groups` and near-duplicates whole.
    Outliers and dead features are not fitted on.
    """
    rows = finite_array(X, "X", ndim=2)
    positive = binary_labels(labels, len(rows))
    settings = ProbeChoice.checked({"probe": _as_settings(probe)}).probe
    keys = _group_keys("X", groups, len(rows))
    if len(settings.candidates()) > 1:  # Only the choice of a penalty has to know of copies.
        domains = [_domain("X", {0: rows}, positive, keys)]
        keys = grouped(domains, True, lambda _: rows)[0].groups
    return fit_ordinary(rows, positive, as_numbers(keys), settings, seed=0)


def analyse_transfer(
    activations: Mapping[str, ArrayLike | Mapping[int, ArrayLike]],
    labels: Mapping[str, ArrayLike],
    *,
    groups: Mapping[str, ArrayLike] | None = None,
    families: Mapping[str, str] | None = None,
    probe: ProbeSpec = "logistic",
    covariance: Estimator | Sequence[Estimator] = ALL_ESTIMATORS,
    protocol: ProtocolName = "held_out",
    splits: int = 3,
    seed: int = 0,
    table: Literal["summary", "pairs"] = "summary",
    find_groups: bool = True,
) -> pd.DataFrame:
    """Probe every domain, and regress cross-domain AUROC on each predictor.

    Each mapping is by domain name. A domain's activations are an array (n_rows, n_features), which
    counts as layer 0, or a mapping from layers to arrays, as `extract` returns. Rows that share a
    key in `groups`, in any domain, stay on one side of a split, as do equal rows and, unless
    `find_groups` is false, near-duplicates. The result has the columns of a study's `summary.csv`,
    or of its `pairs.csv`, and its `attrs["joined"]` says by domain what was joined. With fewer than
    three domains there is no regression, and its statistics are NaN.
    """
    if table not in ("summary", "pairs"):
        raise InputError(f"table must be 'summary' or 'pairs', not {table!r}.")
    settings = Analysis.checked(
        {"probe": _as_settings(probe), "covariance": {"methods": covariance}}
        | {"protocol": protocol, "splits": splits, "seed": seed}
    )
    if not activations:
        raise InputError("activations holds no domain. Give one or more.")
    for argument, given in {"labels": labels, "groups": groups, "families": families}.items():
        if strays := set(given or ()) - set(activations):
            raise InputError(f"{argument} names '{min(strays)}', which has no activations.")
    arrays = {name: _by_layer(name, given) for name, given in activations.items()}
    if len({tuple((k, one[k].shape[1]) for k in one) for one in arrays.values()}) > 1:
        raise InputError("Every domain must have the same layers and number of features.")
    comparison, joined = compare_arrays(arrays, labels, groups or {}, settings, find_groups)
    for name, sentence in joined.items():
        logging.getLogger(__name__).warning("%s: %s", name, sentence)
    if table == "pairs":
        found = pd.concat(pair_tables(comparison), ignore_index=True)
    else:
        family_of = [(families or {}).get(name, name) for name in arrays]
        found = pd.DataFrame(summarise(comparison, family_of, weak_auroc=WEAK_AUROC, seed=seed))
    found.attrs["joined"] = joined
    return found


def compare_arrays(
    arrays: Mapping[str, dict[int, Floats]],
    labels: Mapping[str, ArrayLike],
    groups: Mapping[str, ArrayLike],
    settings: Analysis,
    find_groups: bool = True,
) -> tuple[Comparison, dict[str, str]]:
    """From each domain's arrays by layer. The sentences say by domain which rows were joined."""
    layers = list(next(iter(arrays.values())))
    splitting, domains = Protocol.of(settings.protocol, settings.splits, settings.seed), []
    for name, by_layer in arrays.items():
        with naming_domain(name):
            positive = binary_labels(labels.get(name, []), n_rows := len(by_layer[layers[0]]))
            keys = _group_keys(name, groups.get(name), n_rows)
        domains.append(_domain(name, by_layer, positive, keys))
    deepest = [own[layers[-1]] for own in arrays.values()]
    domains = grouped(domains, find_groups, deepest.__getitem__)
    targets, probes = {}, []
    for domain in domains:
        by_layer, own = arrays[domain.name], splitting.apply(domain.rows)
        splitting.check(domain.name, own)
        targets[domain.name] = _as_target(by_layer, own)
        probes.append([fit_splits(by_layer[k], own, settings.probe, splitting) for k in layers])
    sources = Sources.of(probes, {})
    evaluation = evaluate(targets, sources, layers, seed=settings.seed)
    (comparison,) = compare(targets.values(), sources, evaluation, [settings.covariance])
    return comparison, {domain.name: domain.grouping for domain in domains if domain.grouping}


def _as_target(by_layer: dict[int, Floats], labels: Labels) -> Target:
    ordinary = {layer: labels.without_huge(rows) for layer, rows in by_layer.items()}

    def spectrum(layer: int, split: int, scope: Scope) -> SampleSpectrum:
        return decompose(*ordinary[layer].fit_rows(by_layer[layer], split, scope))

    return Target(labels, by_layer.__getitem__, spectrum)


def _as_settings(probe: ProbeSpec) -> dict[str, Any]:
    return {"kind": probe} if isinstance(probe, str) else {"kind": "logistic", **probe}


def _by_layer(name: str, given: Any) -> dict[int, Floats]:
    layers = given if isinstance(given, Mapping) else {0: given}
    arrays = {int(k): finite_array(layers[k], f"'{name}'", ndim=2) for k in sorted(layers)}
    if len({len(array) for array in arrays.values()}) != 1:
        raise InputError(f"'{name}' needs one layer or more, all with the same number of rows.")
    return arrays


def _domain(name: str, arrays: dict[int, Floats], positive: Flags, keys: list[str]) -> Domain:
    rows = map(Row, row_digests(arrays.values()), map(int, positive), keys)
    return Domain(name, name, tuple(rows), "")


def _group_keys(name: str, groups: ArrayLike | None, n_rows: int) -> list[str]:
    if groups is None:
        return ungrouped_keys(name, n_rows)
    keys = as_array(groups)
    if keys.shape != (n_rows,):
        raise InputError(f"Expected {n_rows} groups, one a row, but got shape {keys.shape}.")
    return list(map(str, keys.tolist()))
