"""What AUROC to expect of a detector. It is never measured on rows that fitted the probe."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from probegeom.data.domain import Row
from probegeom.detection.detector_file import Expectation
from probegeom.errors import InputError
from probegeom.files import Arrays
from probegeom.geometry.arrays import Flags, Floats
from probegeom.geometry.few_labels.adaptation import Adaptation, Sources, out_of_fold_adapted
from probegeom.geometry.few_labels.calibration import LEVEL, measure
from probegeom.geometry.probes.regression import MIN_FAMILIES_FOR_INTERVAL
from probegeom.prediction.new_domain import MIN_ROWS, NewDomain
from probegeom.prediction.source import SourceStudy
from probegeom.probing.confounds import chance_limit, confounds, surface_aurocs
from probegeom.probing.labelling import draw_rows
from probegeom.probing.pooled import PooledDomains
from probegeom.probing.protocol import Labels
from probegeom.probing.rehearsal import MAX_DRAWS
from probegeom.stages.probe_files import HELD_OUT_AUROC, NEW_FAMILY_AUROC

MIN_GROUPS_PER_CLASS = 3
ELSEWHERE, HERE = "a new domain", "further rows like the new ones"


def expect_pooled(
    study: SourceStudy, pooled: PooledDomains, elsewhere: Floats
) -> list[Expectation]:
    """`elsewhere` are the AUROCs (split, domain) of such probes on families that they lacked."""
    names, members, layers = list(study.probes), pooled.members, study.layers_by_split()
    at = {k: pooled if k == study.layer else study.pooled(members, k) for k in set(layers)}
    by_split = [at[layer].on_own_domains(split) for split, layer in enumerate(layers)]
    aurocs, lows, highs = np.mean(by_split, axis=0)
    texts = {names[k]: (study.rows[k], pooled.labels[k]) for k in members if study.has_text}
    ends = "is a" if len(aurocs) == 1 else "spans each domain's"
    own = Expectation(
        on=f"new rows of the same {'domain' if len(aurocs) == 1 else 'domains'}",
        auroc=aurocs.mean(),
        low=lows.min(),
        high=highs.max(),
        basis="Such a probe was trained on half of the rows and scored on the other half. The "
        f"range {ends} {LEVEL:.0%} interval.{_confounds(texts, aurocs)}",
    )
    method = "Such a probe was scored on each of the study's domains, without that one's family."
    if len(pooled.members) < len(names):
        method += " If the domains were picked for their scores in this study, that flatters it."
    return [own, _record(study, ELSEWHERE, elsewhere.mean(axis=0), method)]


def expect_direction(study: SourceStudy, saved: Arrays) -> list[Expectation]:
    """From the AUROCs (split, domain) in the file of a direction."""
    names, aurocs = list(study.probes), saved[HELD_OUT_AUROC].mean(axis=0)
    found = aurocs[scored := ~np.isnan(aurocs)]
    own = Expectation(on="new rows", basis="Not every half of the rows gave such a direction.")
    if len(found):
        is_one = len(found) == 1
        basis = "Such a direction was found on half of the rows, and scored on the other half."
        if not is_one:
            basis += " The range is from the worst domain to the best."
        own = Expectation(
            on=f"new rows of {names[scored.argmax()] if is_one else 'the same domains'}",
            auroc=found.mean(),
            low=None if is_one else found.min(),
            high=None if is_one else found.max(),
            basis=basis,
        )
    if NEW_FAMILY_AUROC not in saved:
        return [own, Expectation(on=ELSEWHERE, basis="A specific direction is not meant for one.")]
    method = "Such a direction was scored on each domain, without that one's family."
    return [own, _record(study, ELSEWHERE, saved[NEW_FAMILY_AUROC].mean(axis=0), method)]


def expect_adapted(
    study: SourceStudy, members: Flags, new: NewDomain, sources: Sources
) -> Expectation:
    """`new` has no row that trained the `sources`."""
    if len(new.labels) < MIN_ROWS:
        return Expectation(on=HERE, basis="Nearly all of them trained the study's probes.")
    pooled, seed = new.pooled_rows(keep_rare=True), study.settings.seed
    labels, groups = new.labels[pooled], new.group_numbers[pooled]
    known = ~np.isnan(labels)
    if min(len(set(groups[labels == one])) for one in (0, 1)) < MIN_GROUPS_PER_CLASS:
        return _rehearsed(study, members, labels)
    scores = out_of_fold_adapted(new.activations[pooled], labels, groups, sources, seed)
    found = measure(scores[None], labels[known] == 1, groups[known])
    texts, protocol = {}, study.protocol
    if new.rows:
        cells = zip(pooled[known], labels[known], groups[known], strict=True)
        rows = [replace(new.rows[i], label=int(label), group=str(key)) for i, label, key in cells]
        with suppress(InputError):  # Too few labels say nothing of the wording.
            protocol.check("", halves := protocol.apply(rows))
            texts["the new rows"] = rows, halves
    return Expectation(
        on=HERE,
        auroc=found.auroc[0],
        low=found.low[0],
        high=found.high[0],
        basis=f"It is cross-validated on {known.sum():,} labelled rows, so no row is scored by a "
        f"probe that saw it or its group. The range is a {LEVEL:.0%} interval, which more labels "
        f"would narrow.{_confounds(texts, found.auroc)}",
    )


def _confounds(texts: Mapping[str, tuple[Sequence[Row], Labels]], aurocs: Floats) -> str:
    """As part of an expectation, they stay with the detector."""
    surfaces = {name: surface_aurocs(*one).mean(axis=1) for name, one in texts.items()}
    limits = [chance_limit(labels) for _, labels in texts.values()]
    return "".join(f" Warning: {one}" for one in confounds(surfaces, aurocs[: len(texts)], limits))


def _rehearsed(study: SourceStudy, members: Flags, labels: Floats) -> Expectation:
    """With as many rows, and as many labels of each class."""
    at, families, seed = study.at_headline, study.families, study.settings.seed
    counts = {side: int((labels == side).sum()) for side in (False, True)}
    aurocs, rng = np.full(len(families), np.nan), np.random.default_rng(seed)
    sources = at.sources(0, at.probes[0])
    for target in at.targets(0, max_rows=len(labels)):
        if not (others := members & (families != families[target.domain])).any():
            continue
        picked = np.hstack(
            [draw_rows(target.positive, n, MAX_DRAWS, rng, side) for side, n in counts.items()]
        )
        adaptation = Adaptation.of(target.rows, sources.among(others))
        adapted = adaptation.probes(picked, target.positive[picked])
        aurocs[target.domain] = target.aurocs(adapted).mean()
    amount = "as many" if any(counts.values()) else "no"
    method = (
        f"Measuring it here takes {MIN_GROUPS_PER_CLASS} labels of each class. So each of the "
        f"study's domains played the new one, with {amount} labels and without "
        "its family."
    )
    return _record(study, HERE, aurocs, method)


def _record(study: SourceStudy, on: str, aurocs: Floats, method: str) -> Expectation:
    """`aurocs` are by domain, and NaN where no other family could train a probe."""
    names = study.facts.names
    if not (scored := ~np.isnan(aurocs)).any():
        basis = "The study has no unrelated domain to try it on. Label some rows there."
        return Expectation(on=on, basis=basis)
    if scored.sum() == 1:
        basis = (
            f"{method} Only {names[scored.argmax()]} could be tried, so another may differ widely."
        )
        return Expectation(on=on, auroc=aurocs[scored][0], basis=basis)
    basis = f"{method} The range is from the worst, {names[np.nanargmin(aurocs)]}, to the best."
    if (count := len(set(study.families[scored]))) < MIN_FAMILIES_FOR_INTERVAL:
        basis += f" With only {count} to try it on, another family may well lie outside."
    found = aurocs[scored]
    return Expectation(on=on, auroc=found.mean(), low=found.min(), high=found.max(), basis=basis)
