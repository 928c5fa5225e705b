"""The transfer study's tables and probes, and how the points of a sweep compare."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from probegeom.pipeline.plan import Point
from probegeom.pipeline.reporting.findings import Findings
from probegeom.pipeline.reporting.page import Report, as_lines, shown
from probegeom.pipeline.store import Stored, slugify
from probegeom.probing.predictors import COSINE, DIRECT_AUROC
from probegeom.probing.tables import covariance_table, domain_table, pair_tables
from probegeom.stages.probe import TrainProbes
from probegeom.stages.probe_files import FURTHER_PROBES, PROBES_FILE, read_origin
from probegeom.studies.transfer.baselines import TRUST_MEASURES
from probegeom.studies.transfer.flaws import left_out
from probegeom.studies.transfer.headline import doubts, finding, leading_warnings
from probegeom.studies.transfer.next_steps import next_command
from probegeom.studies.transfer.sections import describe_point, statistics_row
from probegeom.studies.transfer.stages import Outcome, PooledProbe


class TransferFindings(Findings):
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
    SWEEP_NOTE = (
        "Each point is shown at its own headline layer, and the one whose probes transfer best "
        "comes first. R² says how well similarity explains transfer, and can be higher where "
        "transfer is worse. The best of many points is flattered by having been picked; confirm it "
        "with another seed."
    )

    def __init__(self, point: Point) -> None:
        super().__init__(point)
        self.outcome = Outcome.read(point)
        self.summary = self.outcome.statistics
        self.probes = [one for one in point.results.values() if one.stage == TrainProbes.folder]

    def finding(self) -> str:
        return finding(self.outcome)

    def warnings(self) -> list[str]:
        return leading_warnings(self.outcome)

    def notes(self) -> list[str]:
        return [*super().notes(), *left_out(self.outcome.flaws)]

    def describe(self, report: Report) -> None:
        describe_point(report, self.outcome, self.address)

    def columns(self) -> dict[str, Any]:
        facts, config = self.point.facts, self.point.config
        origin = {"model": facts["model"], "pooling": facts["pooling"]}
        return origin | {"probe": config["probe"]["kind"], "protocol": config["protocol"]}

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
        pooled = self.point.output_of(PooledProbe).file(PROBES_FILE)
        yield FURTHER_PROBES, "000-all-domains.safetensors", pooled
        for number, name in enumerate(self.outcome.comparison.given, start=1):
            given = self.point.results[f"{name}/given"].file(PROBES_FILE)
            yield FURTHER_PROBES, f"{number:03d}-{slugify(name)}.safetensors", given

    def main_row(self) -> int:
        return self.outcome.comparison.headline * len(self.outcome.comparison.predictors)

    def printed(self) -> list[str]:
        outcome = self.outcome
        table = as_lines(
            {"Predictor": one.title} | dict(list(statistics_row(outcome.row(one)).items())[:4])
            for one in outcome.contenders
        )
        command = ["", f"Next:    {next_command(outcome, self.address)}"]
        return table * outcome.is_regressed + command * (not outcome.in_sample)

    def overview(self) -> dict[str, Any]:
        outcome = self.outcome
        named = {"MCS": outcome.leading, "cosine": COSINE, "direct": DIRECT_AUROC}
        shown_r2 = outcome.contenders * outcome.is_regressed
        r2 = {
            f"R², {name}": outcome.row(one)["r2"] if one in shown_r2 else ""
            for name, one in named.items()
        }
        row = outcome.row(outcome.leading)
        columns = {"Transfer": "transfer_auroc", "Worst target": "worst_transfer_auroc"}
        columns["In-domain AUROC"] = "in_domain_auroc"
        errors = {"Error": "mae_held_out", "Constant's": "mae_constant"}
        return (
            {"Layer": outcome.layer}
            | {title: row[name] for title, name in columns.items()}
            | r2
            | {title: row[name] if outcome.is_regressed else "" for title, name in errors.items()}
        )

    def series(self) -> pd.DataFrame:
        outcome = self.outcome
        return pd.DataFrame(
            {"series": one.entry.title} | outcome.row(one) for one in outcome.contenders
        )

    @classmethod
    def sweep_finding(cls, found: Sequence[Self]) -> str:
        if not any(one.outcome.is_regressed for one in found):
            return super().sweep_finding(found) + cls._best_in_words(found)
        r2 = pd.concat([one.series() for one in found]).groupby("predictor")["r2"]
        spans = {
            name: f"{shown(float(one.min()), 2)} to {shown(float(one.max()), 2)}"
            for name, one in r2
        }
        in_sample = any(one.outcome.in_sample for one in found)
        doubted = sum(bool(doubts(one.outcome)) for one in found)
        return (
            f"Across {len(found)} points, the Mahalanobis cosine of two probes "
            f"{'has' if doubted else 'explains transfer with'} R² from {spans['mahalanobis']}, "
            f"against {spans['cosine']} for the plain "
            f"cosine{' (in-sample points are optimistic)' * in_sample}."
            + f" At {doubted} of them it says nothing reliable about transfer." * bool(doubted)
            + cls._best_in_words(found)
        )

    @classmethod
    def _best_in_words(cls, found: Sequence[Self]) -> str:
        held_out = [one for one in found if not one.outcome.in_sample]
        ranked = cls.ranked(held_out or found)
        first, *others = (one.outcome.row(COSINE) for one in ranked)
        if not others or pd.isna(mean := first["transfer_auroc"]):
            return ""
        n_tied = sum(row["transfer_auroc"] == mean for row in others)
        where = f"best at {ranked[0].point.label}" + f" and {n_tied} more" * bool(n_tied)
        return (
            f" {'Held out, probes' if 0 < len(held_out) < len(found) else 'Probes'} transfer "
            f"{'equally at every point' if n_tied == len(others) else where}, with a mean AUROC of "
            f"{mean:.2f}, and {first['worst_transfer_auroc']:.2f} on the worst target."
        )

    @classmethod
    def describe_all(cls, report: Report, found: Sequence[Self]) -> list[str]:
        unseen = _unseen_text(found)
        for warning in unseen:
            report.warning(warning)
        printed = [*super().describe_all(report, found), *(f"warning: {one}" for one in unseen)]
        _describe_extraction(report, {stored for one in found for stored in one.probes})
        return printed


def _unseen_text(found: Sequence[TransferFindings]) -> list[str]:
    domains: dict[str, dict[str, None]] = defaultdict(dict)
    for facts in (facts for one in found for facts in one.point.facts["domains"]):
        for note in facts["warnings"]:
            domains[note][facts["domain"]] = None
    return [f"In {', '.join(names)}: {note}" for note, names in domains.items()]


def _describe_extraction(report: Report, probes: set[Stored]) -> None:
    origins = (read_origin(stored.file(PROBES_FILE)) for stored in probes)
    extractions = {
        (
            about["model"],
            _precision(about),
            about["device"],
            about["fallback"] or "",
            about["domain"],
        )
        for about in origins
        if "device" in about
    }
    if not extractions:
        return
    report.heading("Extraction")
    report.table(
        {
            "Model": model,
            "Computed in": f"{dtype} on {device}",
            "Layout": f"sorted batches, as {fallback}" if fallback else "prefix tree",
            "Domains": ", ".join(domain for *_, domain in alike),
        }
        for (model, dtype, device, fallback), alike in groupby(sorted(extractions), lambda x: x[:4])
    )


def _precision(about: dict[str, Any]) -> str:
    weights = f", from {about['quantisation']} weights," if "quantisation" in about else ""
    return f"{about['dtype']}{weights}"
