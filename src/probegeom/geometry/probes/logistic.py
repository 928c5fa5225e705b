"""L2-penalised logistic regression, by conjugate gradients that Newton's Hessian preconditions.

It minimises C Σ log(1 + exp(−yᵢfᵢ)) + ½‖w‖² over the scores f = Zw + b. Factorising the Hessian is
the costly part, so one factor serves for as long as the steps that it gives converge quickly.
A factor only chooses directions, so it may be rough: the answer is judged in double precision.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, get_blas_funcs
from scipy.special import expit

from probegeom.errors import InputError
from probegeom.geometry.arrays import EPSILON, Flags, Floats
from probegeom.geometry.probes.design import Design
from probegeom.geometry.probes.linear import Probe

# Of the Newton decrement, as a share of the objective's own scale.
TOLERANCE = 1e-9
MAX_STEPS = 200
# The Hessian is factorised again once the rows' curvatures have moved by this multiple of their
# sum, or it has served this many steps.
MAX_DRIFT, MAX_REUSES = 2, 12
# Up to this condition number, the large products are in single precision.
MAX_SINGLE_CONDITION = 1e6
# A factor leaves out rows that add less than this to its trace, where the penalty adds 1 a feature.
NEGLIGIBLE_TRACE = 0.5
# A fit warns if the directions that it ignores could hold this share of the weights' length.
MAX_IGNORED = 1e-3

# A point holds a space's coefficients, and then the bias.
Solve = Callable[[Floats], Floats]


def fit_logistic(design: Design, positive: Flags, *, C: float) -> Probe:
    """On standardised features, with `C` as in scikit-learn. The bias is not penalised."""
    # No row's curvature is over C/4, so this bounds the Hessian's condition number.
    is_single = C / 4 * design.rows.size < MAX_SINGLE_CONDITION
    rows, mixes = design.standardised, None
    space: _InFeatures | _InRows
    if not design.is_wide:
        space = _InFeatures(rows, design.single if is_single else rows)
    elif is_single and design.rough_kernel is not None:
        space = _InRows(rows, design.rough_kernel, np.float32)
    elif design.kernel is not None:
        space = _InRows(rows, design.kernel, np.float64)
    else:  # Many mixes of these rows give the same weights, and rounding would choose among them.
        rows, mixes = design.in_span
        space = _InFeatures(rows, rows)
    try:
        point = _minimise(space, positive, C)
    except LinAlgError as error:
        raise InputError(f"Rounding swamps a logistic probe at C={C:g}. Lower C.") from error
    if mixes is None:
        return design.probe(point[:-1], point[-1])
    slopes, curvatures = _derivatives(space.scores(point), np.where(positive, 1.0, -1.0), C)
    allowed = MAX_IGNORED * np.linalg.norm(point[:-1]) + TOLERANCE * np.sqrt(curvatures.sum())
    if _ignored_length(design, slopes) > allowed:
        message = f"A logistic probe stopped short at C={C:g}, on rows that are nearly copies."
        warnings.warn(f"{message} Lower C.", stacklevel=1)
    return design.probe(mixes @ point[:-1], point[-1])


def _ignored_length(design: Design, slopes: Floats) -> float:
    """The gradient outside `design.in_span`, less its rounding. The penalty's curvature is 1, so
    the weights are at most that far from the optimum."""
    rows, mixes = design.in_span
    gradient = (slopes - rows @ (slopes @ mixes)) @ design.standardised
    rounding = len(rows) * EPSILON * np.linalg.norm(slopes) * np.sqrt(design.gram.trace())
    return float(np.linalg.norm(gradient) - rounding)


def _minimise(space: "_InFeatures | _InRows", positive: Flags, C: float) -> Floats:
    signs = np.where(positive, 1.0, -1.0)
    point: Floats = np.zeros(space.n_coefficients + 1)
    point[-1] = np.log(positive.sum() / (~positive).sum())
    scores = np.full(len(signs), point[-1])
    factorised: Floats = np.zeros(len(signs))
    reuses, step, last_gradient, last_decrement = MAX_REUSES, point, point, 0.0
    is_exact = False
    for _ in range(MAX_STEPS):
        slopes, curvatures = _derivatives(scores, signs, C)
        drift = np.abs(curvatures - factorised).sum() / curvatures.sum()
        if drift > MAX_DRIFT or reuses == MAX_REUSES:
            solve, factorised, reuses = space.hessian(curvatures), curvatures, 0
        gradient, newton = space.descent(point, slopes, solve)
        decrement = float(gradient @ newton)
        squared_norm = point[:-1] @ space.metric(point, scores)
        if decrement <= TOLERANCE**2 * (squared_norm + curvatures.sum()):
            if is_exact:
                break
            # Rounding has entered the scores, which are so far a sum of steps.
            scores, is_exact, reuses = space.exact_scores(point), True, 0
            continue
        # Polak and Ribière's share of the last step. A new factor starts afresh.
        share = float(newton @ (gradient - last_gradient)) / last_decrement if reuses else 0
        step = max(share, 0) * step - newton
        change = space.scores(step)
        penalty = np.array([point[:-1], step[:-1]]) @ space.metric(step, change)
        length = _step_length(scores, change, signs, C, *penalty)
        point, scores = point + length * step, scores + length * change
        reuses, last_gradient, last_decrement, is_exact = reuses + 1, gradient, decrement, False
    else:
        warnings.warn(f"A logistic probe did not converge at C={C:g}. Lower C.", stacklevel=1)
    return point


def _derivatives(scores: Floats, signs: Floats, C: float) -> tuple[Floats, Floats]:
    """The loss's first and second, by each row's score."""
    wrong = expit(-signs * scores)
    return -C * signs * wrong, C * np.maximum(wrong * (1 - wrong), 1e-20)


def _step_length(
    scores: Floats, change: Floats, signs: Floats, C: float, along: float, squared: float
) -> float:
    """The minimum on a line, where the penalty grows by `along`·t + `squared`·t²/2. Newton's
    iteration finds it, and bisection where that would leave the bracket."""
    low, high, length = 0.0, np.inf, 1.0
    for _ in range(50):
        slopes, curvatures = _derivatives(scores + length * change, signs, C)
        slope = slopes @ change + along + length * squared
        low, high = (length, high) if slope < 0 else (low, length)
        shift = float(slope / (curvatures @ change**2 + squared))
        if abs(shift) < 1e-3 * length:
            return length - shift
        length = length - shift if low < length - shift < high else (low + high) / 2
    return length


class _InFeatures:
    """The coefficients are the weights."""

    def __init__(self, rows: Floats, for_hessian: Floats) -> None:
        self._rows, self._for_hessian, self.n_coefficients = rows, for_hessian, rows.shape[1]

    def scores(self, point: Floats) -> Floats:
        return self._rows @ point[:-1] + float(point[-1])

    exact_scores = scores

    def metric(self, point: Floats, scores: Floats) -> Floats:
        """What coefficients are multiplied with to give their weights' product with the point's."""
        return point[:-1]

    def descent(self, point: Floats, slopes: Floats, solve: Solve) -> tuple[Floats, Floats]:
        """The gradient, and its product with the inverse Hessian."""
        gradient = np.append(point[:-1] + slopes @ self._rows, slopes.sum())
        return gradient, solve(gradient)

    def hessian(self, curvatures: Floats) -> Solve:
        traces = curvatures * self._rows.shape[1]
        kept = np.flatnonzero(traces >= NEGLIGIBLE_TRACE * min(traces.mean(), 1))
        roots = np.sqrt(curvatures[kept]).astype(self._for_hessian.dtype)
        rows = self._for_hessian[kept]
        rows *= roots[:, None]
        border, precision = (roots @ rows)[:, None], rows.dtype
        matrix = np.block([[rows.T @ rows, border], [border.T, roots @ roots]])
        # The penalty, and enough more to keep rounding from making the matrix indefinite.
        diagonal = np.append(np.ones(len(border)), 0)
        rounding = 100 * np.finfo(precision).eps * matrix.diagonal()
        return _solver(matrix, diagonal + rounding)


class _InRows:
    """The coefficients α mix the rows, and the scores are Kα + b for the Gram matrix K."""

    def __init__(self, rows: Floats, kernel: Floats, precision: type[np.floating[Any]]) -> None:
        self._rows, self._gram, self._precision = rows, kernel, precision
        self.n_coefficients = len(rows)

    def exact_scores(self, point: Floats) -> Floats:
        return self._rows @ (point[:-1] @ self._rows) + float(point[-1])

    def scores(self, point: Floats) -> Floats:
        return self._gram @ point[:-1] + float(point[-1])

    def metric(self, point: Floats, scores: Floats) -> Floats:
        return scores - float(point[-1])

    def descent(self, point: Floats, slopes: Floats, solve: Solve) -> tuple[Floats, Floats]:
        mix = point[:-1] + slopes  # The gradient by w is Zᵀ times this.
        gradient = np.append(self._gram @ mix, slopes.sum())
        return gradient, solve(np.append(mix, slopes.sum()))

    def hessian(self, curvatures: Floats) -> Solve:
        """With D for the curvatures, Newton's equations are (I + DK)Δα + D1Δb = g and
        1ᵀΔα = 1ᵀg − g_b. They are solved through I + D½KD½, whose eigenvalues are at least 1
        (Rasmussen and Williams, Gaussian Processes for Machine Learning, eq. 3.26)."""
        roots = np.sqrt(curvatures)
        matrix, scale = self._gram.astype(self._precision), roots.astype(self._precision)
        matrix *= scale
        matrix *= scale[:, None]
        solve = _solver(matrix, np.ones(len(matrix)))
        along_bias = roots * solve(roots)

        def newton(gradient: Floats) -> Floats:
            free = roots * solve(gradient[:-1] / roots)
            bias = (free.sum() - gradient[:-1].sum() + gradient[-1]) / along_bias.sum()
            return np.append(free - bias * along_bias, bias)

        return newton


def _solver(matrix: Floats, diagonal: Floats) -> Solve:
    """For the symmetric `matrix` + diag(`diagonal`), which it overwrites."""
    matrix[np.diag_indices_from(matrix)] += diagonal
    # The transpose has LAPACK's layout, and so is not copied.
    factor, _ = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    # For one vector, LAPACK's own solve takes several times as long.
    trsv: Any = get_blas_funcs("trsv", [factor])
    return lambda vector: trsv(factor, trsv(factor, vector, lower=1), lower=1, trans=1)
