"""The least activity or time at which a figure of merit reaches a target. NumPy only."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..records import Estimate, InputError

__all__ = ["Dose", "least_dose"]

_WIDEST = np.log(1e6)
_LONGEST_STEP = np.log(30)
_MOST_TRIALS = 30
# The merit has levelled off when it grows by less than this power of the dose.
_LEVEL = 0.002


@dataclass(frozen=True)
class Dose:
    """The least dose that reaches a target, as a multiple of the reference.

    Attributes:
        ratio: None if no dose reaches the target.
        target: the merit that was to be reached.
        ceiling: if it is out of reach, the most merit that any dose gave.
        ceiling_ratio: the dose that gave it. Where the merit only levels off, this is arbitrary.
    """

    ratio: Estimate | None
    target: Estimate
    ceiling: Estimate | None = None
    ceiling_ratio: float | None = None

    def __str__(self) -> str:
        if self.ratio is None:
            return f"No dose reaches {self.target:.3f}: the ceiling is {self.ceiling:.3f}."
        return f"{self.ratio:.3g} times the reference dose reaches {self.target:.3f}."


def _as_estimate(value: Any) -> Estimate:
    return value if isinstance(value, Estimate) else Estimate.exact(float(value))


def least_dose(
    merit: Callable[[float], Estimate | float],
    target: Estimate | float | None = None,
    *,
    margin: float = 0.05,
) -> Dose:
    """Solve `merit(ratio) = target` for the least ratio, from 1e-6 to 1e6.

    The interval follows from the errors of the merit and of the target. They are taken to be
    independent, which widens it if both come from the same realizations.

    Args:
        merit: a positive figure such as an SNR, at a multiple of the reference dose. It may
            level off, or pass one peak. If it is sampled, use the same seed at every dose.
        target: by default the merit at the reference dose, less the margin.
        margin: the share of the reference's merit that may be lost.
    """
    at = functools.cache(lambda log_ratio: _as_estimate(merit(float(np.exp(log_ratio)))))
    if target is None:
        if not 0 <= margin < 1:
            raise InputError(f"The margin must be at least 0 and below 1; got {margin}.")
        target = at(0.0).map(lambda value: (1 - margin) * value)
    goal = _as_estimate(target)
    if not 0 < goal.value < np.inf:
        raise InputError(f"The target must be finite and above 0; got {goal.value:g}.")
    gaps: dict[float, float] = {}

    def gap(x: float) -> float:
        if not np.isfinite(at(x).value):
            raise InputError(f"The merit is not finite at {np.exp(x):.3g} times the dose.")
        gaps[x] = float(np.log(max(at(x).value, 1e-3 * goal.value) / goal.value))
        return gaps[x]

    def chord(first: float, second: float) -> float:
        return (gap(first) - gap(second)) / (first - second)

    # An SNR of known background grows as the root of the dose, which gives the first slope.
    x, slope = 0.0, 0.5
    for _ in range(_MOST_TRIALS):
        close = abs(gap(x)) < max(1e-3, 0.3 * at(x).standard_error / goal.value)
        enough = min((point for point in gaps if gaps[point] >= 0), default=np.inf)
        short = max(
            (point for point in gaps if gaps[point] < 0 and point < enough), default=-np.inf
        )
        others = [point for point in gaps if abs(point - x) > 0.05]
        if others:
            slope = chord(x, min(others, key=lambda point: abs(point - x)))
        elif close:
            slope = chord(x, x - 0.3)
        if (close and slope > _LEVEL) or enough - short < 1e-3:
            break
        if np.isinf(enough) and (slope < _LEVEL or x >= _WIDEST):
            peak = _peak(gap, gaps)
            if gaps[peak] < 0:
                return Dose(None, goal, at(peak), float(np.exp(peak)))
            x = peak
            continue
        if enough <= -_WIDEST:
            raise InputError("A millionth of the dose still reaches the target.")
        step = -gaps[x] / slope if slope > _LEVEL else -_LONGEST_STEP
        x = float(np.clip(x + np.clip(step, -_LONGEST_STEP, _LONGEST_STEP), -_WIDEST, _WIDEST))
        if not short < x < enough:
            x = min(short + 1, (short + enough) / 2) if np.isfinite(short) else enough - 1
    else:
        raise InputError("The merit is too uneven in the dose to solve for. Use more realizations.")
    slope = max(slope, _LEVEL)
    error = np.hypot(at(x).standard_error, goal.standard_error) / goal.value / slope
    root = x - np.clip(gaps[x] / slope, -0.05, 0.05)
    return Dose(Estimate.from_error(root, error, "root of the merit").map(np.exp), goal)


def _peak(gap: Callable[[float], float], gaps: dict[float, float]) -> float:
    """The best of the doses tried, refined if the merit falls again beyond it."""
    from scipy.optimize import minimize_scalar

    best = max(gaps, key=gaps.__getitem__)
    if best < max(gaps) and gaps[best] - gaps[max(gaps)] > 1e-3:
        below = max((x for x in gaps if x < best), default=best - 2 * _LONGEST_STEP)
        ends = below, min(x for x in gaps if x > best)
        minimize_scalar(lambda x: -gap(float(x)), bounds=ends, options={"xatol": 0.03})
    return max(gaps, key=gaps.__getitem__)
