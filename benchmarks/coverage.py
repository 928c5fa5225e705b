"""How often `predict`'s 90% intervals hold, and how wide they are, where the data is unkind.

    python benchmarks/coverage.py [STUDY_DIR ...]

It prints a table for simulated activations, and one for each finished transfer study. Every domain
plays the new one, with its family left out of the calibration. It fails if a case covers under 85%.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

from probegeom.geometry.arrays import as_numbers
from probegeom.geometry.few_labels.calibration import Predicted, measure
from probegeom.geometry.probes.design import Design
from probegeom.geometry.probes.fits import fit_ridge
from probegeom.geometry.probes.linear import Probes
from probegeom.intake.fingerprints import fingerprint_arrays
from probegeom.prediction.opening import open_study
from probegeom.probing.labelling import Labelling, first_labels
from probegeom.probing.protocol import Labels, Split
from probegeom.probing.rehearsal import TESTING, ProbedLayer, Rehearsal, generator, rehearsals
from probegeom.studies.budget.few_labels import (
    DIRECT,
    SHIPPED,
    STATED,
    Trial,
    measured_directly,
    score_trial,
    trials,
)

MIN_COVERAGE = 0.85
UNRELATED, COPIED = "Labels unrelated to the rows", "40 rows ten times, as an array"
AS_MEASURED = "as_measured"
CASES = {
    "Even classes": (Labelling(), [0, 16, 64]),
    "20% positive": (Labelling(positive_share=0.2), [16]),
    "5% positive": (Labelling(positive_share=0.05), [16, 64]),
    "5% positive, half of the labels from each class": (
        Labelling(positive_share=0.05, by_class=True),
        [16],
    ),
    "1% positive": (Labelling(positive_share=0.01), [64]),
    "10% of labels wrong": (Labelling(wrong_labels=0.1), [16, 64]),
    UNRELATED: (Labelling(), [0, 16]),
}


@dataclass(frozen=True)
class Suite:
    at: ProbedLayer
    families: np.ndarray

    @classmethod
    def from_study(cls, folder: str) -> "Suite":
        study = open_study(Path(folder))
        return cls(study.at_headline, study.families)

    @classmethod
    def simulated(cls, seed: int, n_domains: int = 10, n_rows: int = 800) -> "Suite":
        """Gaussian classes, 2.5 to 4.5 deviations apart, in 64 features with a power-law spectrum.
        Each domain's direction lies at a random angle, of up to 120°, to a shared one."""
        rng, width = np.random.default_rng(seed), 64
        mixing = np.linalg.qr(rng.normal(size=(width, width)))[0]
        mixing /= np.sqrt(np.arange(1, width + 1))[:, None]
        shared, *private = np.linalg.qr(rng.normal(size=(16, n_domains + 1)))[0].T
        positive, fit = np.arange(n_rows) % 2 == 0, np.arange(n_rows) < n_rows // 2
        arrays = []
        for own, angle in zip(private, rng.uniform(0, 2 * np.pi / 3, n_domains), strict=True):
            rows = rng.normal(size=(n_rows, width))
            direction = np.cos(angle) * shared + np.sin(angle) * own
            rows[positive, :16] += rng.uniform(2.5, 4.5) * direction
            arrays.append(rows @ mixing)
        probes = Probes.stack([fit_ridge(Design(x[fit]), positive[fit], alpha=100) for x in arrays])
        labels = [Labels(positive, np.arange(n_rows), [Split(fit, ~fit)])] * n_domains
        return cls(
            ProbedLayer(0, labels, arrays.__getitem__, probes[None], seed=0), np.arange(n_domains)
        )

    def rehearse(self, labelling: Labelling) -> list[Rehearsal]:
        unlabelled = [None, *set(self.families)]
        return rehearsals(self.at, self.families, labelling=labelling, unlabelled=unlabelled)

    def with_shuffled_labels(self) -> "Suite":
        rng = np.random.default_rng(0)
        shuffled = [replace(one, positive=rng.permutation(one.positive)) for one in self.at.labels]
        return replace(self, at=replace(self.at, labels=shuffled))


def case_trials(suite: Suite, n_draws: int) -> Iterator[tuple[str, Trial]]:
    domains, families = suite.rehearse(Labelling()), suite.families
    for case, (labelling, budgets) in CASES.items():
        targets = (suite.with_shuffled_labels() if case == UNRELATED else suite).rehearse(labelling)
        compared = {DIRECT: measured_directly}, budgets, labelling
        for trial in trials(domains, targets, families, *compared, n_draws=n_draws, seed=0):
            yield case, trial
            target, budget, method, _ = trial
            if method == DIRECT:
                drawn = labelling.draw(target.positive, n_draws, generator(target, 0, TESTING))
                values = measured_directly(target, *first_labels(*drawn, budget))
                yield case, (target, budget, AS_MEASURED, Predicted.around(values))
    for target in (one.without(families) for one in domains):
        for rows in Labelling().draw(target.positive, 4, generator(target, 0, TESTING))[0]:
            copies = np.repeat(rows[:40], 10)
            scores, positive = target.pool.scores[:, copies], target.positive[copies]
            found = measure(scores, positive, as_numbers(fingerprint_arrays(scores.T).tolist()))
            yield (
                COPIED,
                (target, 400, SHIPPED, Predicted(*np.array([*vars(found).values()])[:, None])),
            )


def coverage_table(suites: Sequence[Suite], n_draws: int = 16) -> pd.DataFrame:
    """By case and number of labels. NaN stands for an interval that is withheld."""
    scored = pd.DataFrame(
        {"case": case} | score_trial(trial)
        for suite in suites
        for case, trial in case_trials(suite, n_draws)
    )
    means = scored.groupby(["method", "case", "labels"], sort=False).mean()
    ours, errors = means.loc[SHIPPED], means["mae_held_out"]
    return ours[["coverage", "top_coverage", "width"]].assign(
        error=errors[SHIPPED],
        measured=errors[AS_MEASURED],
        calibrated=errors[DIRECT],
        stated_error=errors[STATED],
        stated_coverage=means["coverage"][STATED],
    )


def main() -> None:
    groups = {"Simulated": [Suite.simulated(seed) for seed in range(6)]}
    groups |= {folder: [Suite.from_study(folder)] for folder in sys.argv[1:]}
    lowest = 1.0
    for title, suites in groups.items():
        table = coverage_table(suites)
        lowest = min(lowest, table.filter(like="coverage").min(axis=None))
        cells = table.reset_index().replace(np.nan, None)
        formats = ["", "", ".0%", ".0%", ".2f", *[".3f"] * 4, ".0%"]
        printed = tabulate(cells, "keys", "github", formats, missingval="-", showindex=False)
        print(f"{title}\n\n{printed}\n", flush=True)
    if lowest < MIN_COVERAGE:
        raise SystemExit(f"A case covers only {lowest:.0%}.")


if __name__ == "__main__":
    main()
