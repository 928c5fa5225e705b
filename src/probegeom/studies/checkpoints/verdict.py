"""Whether the probes hold on the last checkpoint, and what to do if not."""

import shlex
from collections.abc import Iterator
from typing import Any

import pandas as pd

from probegeom.geometry.probes.carrying import MIN_CORRELATION, MIN_ROWS
from probegeom.geometry.probes.thresholds import controls_needed
from probegeom.pipeline.reporting.page import interval_in_words
from probegeom.pipeline.reporting.verdict import Verdict
from probegeom.probing.confounds import briefly
from probegeom.studies.checkpoints.outcome import Outcome

CHANCE = 0.5
# A smaller difference in AUROC is not worth labelling for.
SMALL = 0.02
# A threshold fails where it gives this many times the false positives that it was set for.
FAILING = 3


def judge(outcome: Outcome) -> Verdict:
    last, place = outcome.means.iloc[-1], len(outcome.checkpoints) - 1
    name, own = last["checkpoint"], outcome.by_domain.loc[[place]]
    carried = (
        f"Carried there without labels they have {last['carried_auroc']:.2f}, and trained again "
        f"with labels {last['retrained_auroc']:.2f}."
    )
    if pd.isna(last["frozen_auroc"]):
        result = (
            f"The probes have a mean AUROC of {last['original_auroc']:.2f}, and do not fit {name} "
            f"as they are, since it has another size. {carried}"
        )
    else:
        result = (
            f"Left frozen, the probes go from a mean AUROC of {last['original_auroc']:.2f} to "
            f"{last['frozen_auroc']:.2f} on {name}. {carried}"
        )
    findings = [
        result,
        "AUROC is how often a row of label 1 outscores one of label 0, and 0.5 is chance. Carried "
        f"minus retrained is {_estimate(last, 'carried_lead')}.",
        *_of_frozen(outcome, own, place),
    ]
    warnings = list(_doubts(outcome, own))
    if not last["original_auroc_low"] > CHANCE:
        findings.insert(0, "The probes are not clearly better than chance on their own model.")
        advice = "find probes that work first. Try more rows, other layers or another model."
        return Verdict(findings, advice, warnings=warnings)
    fitting = "run the command again without study=checkpoints and its keys"
    if last["carried_lead"] < -SMALL and last["carried_lead_high"] < 0:
        advice = (
            f"if you have the labels, {fitting} but with {name} as the model, and then probegeom "
            "fit; its activations are stored already. Otherwise, carry the detector that you have:"
        )
    else:
        advice = f"{fitting}, and then probegeom fit. Carry that detector, with a new threshold:"
    model = shlex.quote(outcome.checkpoints[-1].location)
    command = f"probegeom carry DETECTOR ROWS --model {model} --controls HARMLESS --out NEW"
    return Verdict(findings, advice, command, warnings)


def _estimate(row: Any, name: str) -> str:
    return interval_in_words(row[name], row[f"{name}_low"], row[f"{name}_high"], 3)


def _of_frozen(outcome: Outcome, own: pd.DataFrame, place: int) -> Iterator[str]:
    if own["fpr"].notna().any():
        recalls = outcome.means["recall"]
        low, high = (f"{x:.0%}" for x in (own["fpr"].min(), own["fpr"].max()))
        by_domain = f", from {low} to {high} by domain" if low != high else ""
        yield (
            f"Thresholds that were set for {100 * outcome.point.settings.study.fpr:g}% false "
            f"positives give {own['fpr'].mean():.0%} there{by_domain}. Their recall goes from "
            f"{recalls[0]:.0%} to {recalls[place]:.0%}."
        )
    if not (errors := outcome.errors.dropna()).empty:
        over = "domains" if len(errors) == 1 else "domains and checkpoints"
        predicted, unchanged = errors.mean()
        yield (
            f"Without labels, a frozen probe's AUROC is predicted to within {predicted:.3f}, on "
            f"average over the {over}. Assuming that it stays the same errs by {unchanged:.3f}."
        )


def _failed_thresholds(own: pd.DataFrame, fpr: float) -> Iterator[str]:
    if (failed := own[own["fpr"] > FAILING * fpr]).size:
        yield (
            f"The old threshold fails on {own['checkpoint'].iloc[0]}, with up to "
            f"{failed['fpr'].max():.0%} false positives in {briefly(failed['domain'])}. Set a new "
            "one, even where AUROC holds."
        )


def _doubts(outcome: Outcome, own: pd.DataFrame) -> Iterator[str]:
    yield from _failed_thresholds(own, outcome.point.settings.study.fpr)
    original = outcome.checkpoints[0].name
    for difference, names in outcome.text_differences().items():
        yield difference.in_words(
            original, names[0] if len(names) == 1 else f"each of {briefly(names)}"
        )
    is_refused = (own["carried_correlation"] < MIN_CORRELATION) | (own["carrying_rows"] < MIN_ROWS)
    if is_refused.any():
        yield (
            f"On {own['checkpoint'].iloc[0]}, probegeom carry would refuse the probes of "
            f"{briefly(own.loc[is_refused, 'domain'])}. It needs {MIN_ROWS} rows, and a "
            f"correlation of {MIN_CORRELATION:g} with the old scores. They count in the means all "
            "the same."
        )
    first = outcome.by_domain.loc[[0]]
    if (lacking := first.loc[first["fpr"].isna(), "domain"]).size:
        yield (
            f"No threshold could be set for {briefly(lacking)}. That takes "
            f"{controls_needed(outcome.point.settings.study.fpr)} unrelated held-out rows of "
            "label 0, beside those that it is tried on. Give more rows, or raise study.fpr."
        )
