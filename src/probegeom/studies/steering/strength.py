"""The length at which a direction costs a given KL divergence."""

import math
from collections.abc import Callable, Sequence

from probegeom.geometry.arrays import Floats

# On the ratio of the divergence to its target. The search stops at the first, and fails if it
# cannot reach the second, as where rounding or a final norm limits what a vector can do.
CLOSE, ACCEPTED = 1.05, 1.15
MAX_STEPS = 12
MAX_GROWTH = 10


def lengths_at(
    divergence: Callable[[Floats], float], unit: Floats, targets: Sequence[float], guess: float
) -> list[tuple[float, float]]:
    """For each target, a length and the divergence that was measured there; NaN if none is near.

    Short vectors have KL ≈ ½ vᵀFv for the Fisher information F, so the curve is nearly a line on
    logarithmic axes. The secant method follows it, and each target starts from the others' points.
    """
    seen: dict[float, float] = {}
    found = {0.0: (0.0, 0.0)}
    for target in sorted(set(targets) - {0}):
        for _ in range(MAX_STEPS):
            length = _next_length(seen, target) if seen else guess
            measured = divergence(length * unit)
            # Rounding can leave a divergence of zero, and overflow one of NaN.
            seen[length] = math.inf if math.isnan(measured) else max(measured, 1e-12)
            if _ratio(seen[length], target) <= CLOSE:
                break
        best = min(seen.items(), key=lambda point: _ratio(point[1], target))
        found[target] = best if _ratio(best[1], target) <= ACCEPTED else (math.nan, math.nan)
    return [found[target] for target in targets]


def _next_length(seen: dict[float, float], target: float) -> float:
    points = sorted(seen.items())
    n_under = next((i for i, (_, kl) in enumerate(points) if kl > target), len(points))
    # The two points around the first crossing, or else the two nearest to where it must be.
    first = max(min(n_under - 1, len(points) - 2), 0)
    (short, low), (long, high) = points[first], points[min(first + 1, len(points) - 1)]
    slope = math.log(high / low) / math.log(long / short) if low < high < math.inf else 2
    length, kl = points[max(n_under - 1, 0)]
    step = (target / kl) ** (1 / max(slope, 0.2))
    proposed: float = length * min(max(step, 1 / MAX_GROWTH), MAX_GROWTH)
    is_outside = 0 < n_under < len(points) and not short < proposed < long
    return math.sqrt(short * long) if is_outside else proposed


def _ratio(first: float, second: float) -> float:
    return max(first / second, second / first)
