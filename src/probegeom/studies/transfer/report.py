"""The transfer study's tables and probes, and how the points of a sweep compare."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from operator import gt
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from probegeom.pipeline.reporting.findings import Findings
from probegeom.pipeline.reporting.page import Report, as_lines, span
from probegeom.pipeline.reporting.verdict import Verdict
from probegeom.pipeline.store import Stored, slugify
from probegeom.probing.predictors import COSINE, DIRECT_AUROC
from probegeom.probing.tables import covariance_table, domain_table, pair_tables
from probegeom.stages.probe import TrainProbes, origin_columns
from probegeom.stages.probe_files import FURTHER_PROBES, PROBES_FILE, read_origin
from probegeom.studies.transfer.baselines import TRUST_MEASURES
from probegeom.studies.transfer.doubts import all_warnings, doubts_of_r2
from probegeom.studies.transfer.flaws import unfitted_notes
from probegeom.studies.transfer.grading import CHANCE, grade, judge
from probegeom.studies.transfer.headline import findings
from probegeom.studies.transfer.next_steps import advise
from probegeom.studies.transfer.outcome import Outcome
from probegeom.studies.transfer.plan import TransferPoint
from probegeom.studies.transfer.sections import describe_main_figure, describe_point, fit_row

ON_TOKENS = (
    "Each AUROC is that of the rows' best windows of tokens. Similarities compare the probes' "
    "weights, under the covariance of the rows' mean states."
)
HANDICAPS = (
    "that are in sample, and so optimistic,",
    "whose probes fail on their own domains",
    "with a single domain",
)


class TransferFindings(Findings[TransferPoint]):
    KEYS: ClassVar = ["predictor", "covariance", "scope", "layer"]
    FLAGS: ClassVar = ["headline"]
    COMPARED: ClassVar = {
        "transfer_auroc": "Mean AUROC on other domains",
        "worst_transfer_auroc": "On the worst target",
        "r2": "R²",
        "mae_held_out": "Held-out error",
    }
    TRACKED: ClassVar = ["transfer_auroc", "worst_transfer_auroc", "r2", "spearman"]
    TRACKED += ["mae_held_out", "in_domain_auroc"]
    BEST = ("transfer_auroc", "highest")
    CHANCE: ClassVar = dict.fromkeys(["transfer_auroc", "worst_transfer_auroc"], CHANCE)
    PAGE_ONLY: ClassVar = ["R², cosine", "R², direct", "Error of a guess"]
    SWEEP_NOTE = (
        "A point is one choice of settings, shown at its own best layer. Transfer is the mean "
        "AUROC of its probes on other domains, and orders the table. R² says how well the "
        "Mahalanobis cosine accounts for AUROC, beside the plain cosine and measuring AUROC "
        "directly. It can be higher where transfer is worse. Error is how far similarity misses "
        "the AUROC on an unseen domain, beside the error of always guessing the mean."
    )

    def __init__(self, point: TransferPoint) -> None:
        super().__init__(point)
        self.outcome = Outcome(point)
        self.standing = judge(self.outcome)
        self.summary = self.outcome.statistics
        self.probes = [one for one in point.results.values() if one.stage == TrainProbes.folder]

    def verdict(self) -> Verdict:
        outcome, standing = self.outcome, self.standing
        advice = advise(outcome, standing, self.address)
        warnings = all_warnings(outcome, standing)
        return Verdict(
            findings(outcome, standing), advice.text, advice.command, warnings, advice.alternative
        )

    def describe_briefly(self, report: Report) -> None:
        describe_main_figure(report, self.outcome)

    def notes(self) -> list[str]:
        on_tokens = [ON_TOKENS] if self.point.facts.reads_tokens else []
        return [*on_tokens, *unfitted_notes(self.outcome.flaws)]

    def describe(self, report: Report) -> None:
        describe_point(report, self.outcome, self.standing, self.address)

    def columns(self) -> dict[str, Any]:
        return origin_columns(self.point) | {"protocol": self.point.settings.protocol}

    def tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        outcome, comparison = self.outcome, self.outcome.comparison
        yield from (("pairs", pairs) for pairs in pair_tables(comparison))
        domains = domain_table(comparison)
        domains.loc[domains["headline"], "pooled_probe_auroc"] = outcome.pooled_auroc.ravel()
        for name, values in zip(TRUST_MEASURES, outcome.controls.by_domain, strict=True):
            domains.loc[domains["headline"], name] = values.ravel()
        domains.loc[domains["headline"], "near_copies"] = outcome.near_copies.ravel()
        yield "domains", domains
        yield "covariances", covariance_table(comparison)

    def files(self) -> Iterator[tuple[str, str, Path]]:
        for number, name in enumerate(self.outcome.comparison.domains):
            file_name = f"{number:03d}-{slugify(name)}.safetensors"
            yield "probes", file_name, self.probes[number].file(PROBES_FILE)
        yield FURTHER_PROBES, "000-all-domains.safetensors", self.outcome.pooled_file
        for number, name in enumerate(self.outcome.comparison.given, start=1):
            given = self.point.results[f"{name}/given"].file(PROBES_FILE)
            yield FURTHER_PROBES, f"{number:03d}-{slugify(name)}.safetensors", given

    def main_row(self) -> int:
        return self.outcome.comparison.headline * len(self.outcome.comparison.predictors)

    def printed(self) -> list[str]:
        outcome = self.outcome
        if not outcome.is_regressed or not self.standing.has_learnt:
            return []
        rows = [
            {"Predictor of AUROC": one.title} | fit_row(outcome.row(one))
            for one in outcome.contenders
        ]
        if pd.notna(error := outcome.row(outcome.leading)["mae_constant"]):
            guess = {"Predictor of AUROC": "Guessing the mean", "Held-out error": error}
            rows.append(dict.fromkeys(rows[0], "") | guess)
        return as_lines(rows)

    def overview(self) -> dict[str, Any]:
        outcome, row = self.outcome, self.outcome.row(self.outcome.leading)
        columns = {"Transfer": "transfer_auroc", "Worst target": "worst_transfer_auroc"}
        columns["Own domain"] = "in_domain_auroc"
        named = {"R²": outcome.leading, "R², cosine": COSINE, "R², direct": DIRECT_AUROC}
        fits = {
            title: outcome.row(one)["r2"] if one in outcome.contenders else ""
            for title, one in named.items()
        }
        fits |= {"Error": row["mae_held_out"], "Error of a guess": row["mae_constant"]}
        return (
            {"Layer": outcome.layer}
            | {title: "" if pd.isna(row[name]) else row[name] for title, name in columns.items()}
            | (fits if outcome.is_regressed else dict.fromkeys(fits, ""))
        )

    def series(self) -> pd.DataFrame:
        outcome = self.outcome
        return pd.DataFrame(
            {"series": one.entry.title} | outcome.row(one) for one in outcome.contenders
        )

    def merit(self) -> float:
        """A single domain has only its own AUROC."""
        return super().merit() if self.standing.transfer else float(self.standing.own.mean())

    @classmethod
    def ranked(cls, found: Sequence[Self]) -> list[Self]:
        return sorted(super().ranked(found), key=cls._tier)

    def _tier(self) -> tuple[bool, ...]:
        """Figures of different tiers do not compare. Noise, at 0.5, would beat reversed probes."""
        standing = self.standing
        return self.outcome.in_sample, not standing.has_learnt, standing.transfer is None

    def _handicap(self, best: Self) -> str:
        return next(compress(HANDICAPS, map(gt, self._tier(), best._tier())))

    @classmethod
    def sweep_verdict(cls, ranked: Sequence[Self]) -> Verdict:
        verdict, best = ranked[0].whole_verdict(), ranked[0]
        rivals = [one for one in ranked if one._tier() == best._tier()]
        means = pd.Series([one.merit() for one in rivals])
        result, *further = verdict.findings
        opening, across = [f"{cls.place_of_first(ranked)} {result}"], []
        every = f"all {len(rivals)}" if rivals == list(ranked) else "all comparable"
        if not best.standing.has_learnt and len(rivals) > 1:
            opening.insert(0, f"At {every} points, probes do no better than chance.")
        elif best.standing.transfer and len(rivals) > 1:
            spread = f"mean AUROC {span(means, 2)} on other domains"
            if round(means.max(), 2) < CHANCE:
                is_near = grade(means.mean(), 0) == "chance"
                claim = "are slightly below chance" if is_near else "transfer worse than chance"
                opening = [
                    f"{every.capitalize()} points {claim}: {spread}, where chance is 0.5.",
                    f"{cls.place_of_first(ranked)} The lines below describe it.",
                ]
            else:
                across.append(f"The points have {spread}.")
        across.append(cls.caveat_on_best(rivals))
        regressed = [one.outcome for one in rivals if one.outcome.is_regressed]
        r2s = pd.Series([one.row(one.leading)["r2"] for one in regressed]).dropna()
        if len(r2s) > 1:
            doubted = sum(bool(doubts_of_r2(one)) for one in regressed)
            doubt = f", and says nothing reliable at {doubted} of them" if doubted else ""
            across.append(f"Over {len(r2s)} points, R² is {span(r2s, 2)}{doubt}.")
        set_aside = Counter(one._handicap(best) for one in ranked if one not in rivals)
        across += [f"Points {why} come last ({count})." for why, count in set_aside.items()]
        closing = filter(None, [" ".join(filter(None, across))])
        return replace(verdict, findings=[*opening, *further, *closing])

    @classmethod
    def describe_all(cls, report: Report, found: Sequence[Self]) -> list[str]:
        for one in found:
            one.standing = judge(one.outcome, len(found))
        printed = super().describe_all(report, found)
        _describe_extraction(report, {stored for one in found for stored in one.probes})
        return printed


def _describe_extraction(report: Report, probes: set[Stored]) -> None:
    domains = defaultdict(set)
    for about in (read_origin(stored.file(PROBES_FILE)) for stored in probes):
        if "fallback" in about:  # Others were computed elsewhere.
            weights = f", from {about['quantisation']} weights," if "quantisation" in about else ""
            computed = f"{about['dtype']}{weights} on {about['device']}"
            domains[about["model"], computed, about["fallback"] or ""].add(about["domain"])
    if domains:
        report.heading("Extraction")
        report.table(
            {
                "Model": model,
                "Computed in": computed,
                "Layout": f"sorted batches, as {fallback}" if fallback else "prefix tree",
                "Domains": ", ".join(sorted(names)),
            }
            for (model, computed, fallback), names in sorted(domains.items())
        )
