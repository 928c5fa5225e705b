"""The sentences that head a transfer study, and the reasons not to believe its R²."""

import numpy as np
from scipy.special import ndtri, stdtrit

from probegeom.geometry.probes.scores import TAIL
from probegeom.pipeline.reporting.page import shown
from probegeom.probing.confounds import SURFACES, confounds
from probegeom.probing.predictors import COSINE, DIRECT_AUROC
from probegeom.probing.tables import transfer_by_target
from probegeom.studies.transfer.flaws import near_copy_warnings
from probegeom.studies.transfer.outcome import Outcome

NEAR_CHANCE = 0.05
# Under this ratio of variances, sampling noise is more than half of what there is to explain.
MIN_SPREAD_TO_NOISE = 2
SHUFFLED_LEVEL = 0.95


def finding(outcome: Outcome) -> str:
    leading, cosine = outcome.row(outcome.leading), outcome.row(COSINE)
    facts = outcome.point.facts
    where = (
        f"At layer {outcome.layer} of {'your activations' if facts.is_imported else facts.model}"
    )
    if not outcome.is_regressed:
        return f"{where}, {_aurocs_in_words(outcome)}."
    if np.isnan(leading["r2"]):
        undefined = "R² is undefined: the probes' similarity or their AUROC does not vary"
        return f"{where}, {undefined}. {_transfer_in_words(outcome)}"
    protocol = "in-sample (optimistic)" if outcome.in_sample else "held-out"
    transfer = f"{protocol} transfer between {len(outcome.comparison.domains)} domains"
    claim = f"explains {transfer} with R² = {leading['r2']:.2f}"
    if doubts(outcome):
        claim = f"says nothing reliable about {transfer}. Its R² is {leading['r2']:.2f}"
    yardstick = f"{shown(outcome.row(DIRECT_AUROC)['r2'], 2)} for measuring AUROC directly"
    if outcome.in_sample:
        shuffled = shown(float(outcome.controls.shuffled_r2.mean()), 2)
        yardstick = f"{shuffled} for the same protocol on shuffled labels{_proviso(outcome)}"
    errors = (
        f" On a family that the line has not seen, it errs by {leading['mae_held_out']:.3f} in "
        f"AUROC, and a constant by {leading['mae_constant']:.3f}."
    )
    if np.isnan(leading["mae_held_out"]):
        errors = " The families are too few to test the line on one that it has not seen."
    return (
        f"{where}, the Mahalanobis cosine of two probes {claim}, against "
        f"{shown(cosine['r2'], 2)} for the plain cosine and {yardstick}."
        f"{errors} {_transfer_in_words(outcome)}"
    )


def doubts(outcome: Outcome) -> list[str]:
    """Each is enough to make R² meaningless."""
    leading, found = outcome.row(outcome.leading), []
    if not outcome.is_regressed or np.isnan(leading["r2"]):
        return []
    if leading["slope"] < 0:
        found.append(
            "The slope is negative: more similar probes transfer worse here, which is the opposite "
            "of what the theory says."
        )
    if leading["mae_held_out"] >= leading["mae_constant"]:
        found.append("On a family that it has not seen, the line does no better than a constant.")
    spread, noise = _spread_and_noise(outcome)
    if spread < MIN_SPREAD_TO_NOISE * noise:
        found.append(
            f"The spread of AUROC across pairs is little more than sampling noise: a standard "
            f"deviation of {np.sqrt(spread):.3f}, where noise alone gives {np.sqrt(noise):.3f}. "
            "Add rows, or domains that differ more."
        )
    shuffled = outcome.controls.shuffled_r2
    # The one-sided prediction bound for a further shuffling.
    width = stdtrit(len(shuffled) - 1, SHUFFLED_LEVEL) * np.sqrt(1 + 1 / len(shuffled))
    if leading["r2"] <= (limit := shuffled.mean() + width * shuffled.std(ddof=1)):
        found.append(
            f"R² is no higher than shuffled labels give{_proviso(outcome)}: {shuffled.mean():.2f} "
            f"on average, and up to {min(limit, 1):.2f} by luck."
        )
    return found


def _proviso(outcome: Outcome) -> str:
    """The controls use one covariance, whichever leads."""
    is_same = (outcome.leading.covariance, outcome.leading.scope) == ("empirical", "total")
    return "" if is_same else " under the sample covariance"


def _spread_and_noise(outcome: Outcome) -> tuple[float, float]:
    """The variance of AUROC across pairs, and that of one pair's across samples of its rows."""
    comparison = outcome.comparison
    widths = (comparison.auroc_high - comparison.auroc_low)[comparison.headline]
    noise = np.square(widths[:, comparison.different] / (2 * ndtri(TAIL))).mean()
    return float(outcome.auroc[:, comparison.different].var(axis=1).mean()), float(noise)


def _transfer_in_words(outcome: Outcome) -> str:
    row, comparison = outcome.row(COSINE), outcome.comparison
    worst = comparison.domains[transfer_by_target(outcome.auroc, comparison.different).argmin()]
    chance = ", which is about chance" if abs(row["transfer_auroc"] - 0.5) < NEAR_CHANCE else ""
    return (
        f"Probes have a mean AUROC of {row['in_domain_auroc']:.2f} on their own domain and "
        f"{row['transfer_auroc']:.2f} on the others{chance}, with "
        f"{row['worst_transfer_auroc']:.2f} on the worst target ({worst})."
    )


def _aurocs_in_words(outcome: Outcome) -> str:
    names, aurocs = outcome.comparison.domains, outcome.auroc.mean(axis=0)
    protocol = "an in-sample (optimistic)" if outcome.in_sample else "a held-out"
    if len(names) == 1:
        return f"the probe of {names[0]} has {protocol} AUROC of {aurocs[0, 0]:.2f}"
    return (
        f"the probe of {names[0]} has {protocol} AUROC of {aurocs[0, 0]:.2f} on its own domain and "
        f"{aurocs[0, 1]:.2f} on {names[1]}. The probe of {names[1]} has {aurocs[1, 1]:.2f} on its "
        f"own and {aurocs[1, 0]:.2f} on {names[0]}"
    )


def leading_warnings(outcome: Outcome) -> list[str]:
    """Those that should change a decision, the gravest first."""
    if outcome.in_sample:
        first = [
            "These figures are in sample, and so optimistic: the target's probe, its covariance "
            "and the AUROC all use the same rows. Direct AUROC then equals the outcome, and its "
            "R² of 1 in summary.csv means nothing. Use protocol=held_out for figures to report."
        ]
    else:
        first = near_copy_warnings(outcome.flaws)
    controls = outcome.controls
    surfaces = controls.by_domain[-len(SURFACES) :].mean(axis=1).T
    by_name = dict(zip(outcome.comparison.domains, surfaces, strict=True))
    own = outcome.auroc.mean(axis=0).diagonal()
    return [*first, *confounds(by_name, own, controls.limits), *doubts(outcome)]
