"""The conditions under which AUROC stops being a line in the Mahalanobis cosine."""

from dataclasses import dataclass

# Ying, Hase and Kriegeskorte (arXiv 2606.19603) see the line fail from this separation down.
# The other limits are our own rules of thumb.
WEAK_SEPARATION = 2.0
MIN_CLASS_SHARE = 0.2
MAX_SKEW = 1.0
MAX_KURTOSIS = 3.0


@dataclass(frozen=True)
class Condition:
    cause: str
    effect: str


WEAK = Condition(
    f"Weak separation (z of {WEAK_SEPARATION:g} or less)",
    "Even a probe that matches the target's own falls short of the line.",
)
IMBALANCED = Condition(
    f"Strong imbalance (a class under {MIN_CLASS_SHARE:.0%} of the rows)",
    "AUROC then bends away from the line.",
)
NOT_GAUSSIAN = Condition(
    f"Scores far from Gaussian (skew beyond ±{MAX_SKEW:g}, or excess kurtosis over "
    f"{MAX_KURTOSIS:g})",
    "The closed form does not apply, though a fitted line may still hold.",
)


def failed_conditions(
    *, separation: float, positive_share: float, skew: float, kurtosis: float
) -> list[Condition]:
    """A measure that is NaN fails nothing."""
    failed = {
        WEAK: separation <= WEAK_SEPARATION,
        IMBALANCED: min(positive_share, 1 - positive_share) < MIN_CLASS_SHARE,
        NOT_GAUSSIAN: abs(skew) > MAX_SKEW or kurtosis > MAX_KURTOSIS,
    }
    return [condition for condition, fails in failed.items() if fails]
