"""The length at which a direction costs a given KL divergence."""

import math
from collections.abc import Callable, Sequence

from probegeom.geometry.arrays import Floats

# The search ends with a measured divergence within the first ratio of its target, and a last step
# within the second. Rounding, or a final norm that limits what a vector can do, may prevent that.
NEAR_TARGET, LAST_STEP = 1.3, 1.15
MAX_STEPS = 12
MAX_GROWTH = 10


def lengths_at(
    divergence: Callable[[Floats], float], unit: Floats, targets: Sequence[float], guess: float
) -> list[float]:
    """For each target, the length of `unit` that has this divergence; NaN if none is found.

    Short vectors have KL ≈ ½ vᵀFv for the Fisher information F, so the curve is nearly a line on
    logarithmic axes. The secant method follows it, and all targets share the measured points.
    """
    seen: dict[float, float] = {}
    reached = []
    for target in sorted(set(targets) - {0}):
        for _ in range(MAX_STEPS):
            length = _next_length(seen, target) if seen else guess
            measured = divergence(length * unit)
            # Rounding can leave a divergence of zero, and overflow one of NaN.
            seen[length] = math.inf if math.isnan(measured) else max(measured, 1e-12)
            step = _ratio(_next_length(seen, target), length)
            if _ratio(seen[length], target) <= NEAR_TARGET and step <= LAST_STEP:
                reached.append(target)
                break
    found = {0.0: 0.0} | {target: _next_length(seen, target) for target in reached}
    return [found.get(target, math.nan) for target in targets]


def _next_length(seen: dict[float, float], target: float) -> float:
    points = sorted(seen.items())
    n_under = next((i for i, (_, kl) in enumerate(points) if kl > target), len(points))
    # The two points around the first crossing, or else the two nearest to where it must be.
    first = max(min(n_under - 1, len(points) - 2), 0)
    (short, low), (long, high) = points[first], points[min(first + 1, len(points) - 1)]
    has_secant = short < long and max(low, high) < math.inf
    slope = math.log(high / low) / math.log(long / short) if has_secant else 2
    length, kl = points[max(n_under - 1, 0)]
    step = (target / kl) ** (1 / max(slope, 0.2))
    proposed: float = length * min(max(step, 1 / MAX_GROWTH), MAX_GROWTH)
    is_outside = 0 < n_under < len(points) and not short <= proposed <= long
    return math.sqrt(short * long) if is_outside else proposed


def _ratio(first: float, second: float) -> float:
    return max(first / second, second / first)
