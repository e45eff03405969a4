"""From a value and its variance to an interval and a test."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, stdtr, stdtrit

from ..records import Estimate, InputError

__all__ = ["Comparison"]

# A variance below this is rounding error: one swapped pair among a million cases gives 1e-23.
NO_VARIANCE = 1e-28


@dataclass(frozen=True)
class Comparison:
    """A new condition against a reference. All fields are scalars, in the figure of merit's units.

    Attributes:
        difference: new less reference.
        statistic: the difference over its standard error.
        degrees_of_freedom: of Student's t; infinite for the normal law.
        p: two-sided, against no difference.
        p_superior: one-sided; small if the new condition is better.
        margin: the largest loss that is acceptable, if one was given.
        p_noninferior: one-sided; small if the new condition loses less than the margin.
        superior: whether the interval lies above 0.
        noninferior: whether the interval lies above −margin. A 95% interval makes these two
            one-sided tests at 2.5%.
    """

    difference: Estimate
    statistic: float
    degrees_of_freedom: float
    p: float
    p_superior: float
    margin: float | None
    p_noninferior: float | None
    superior: bool
    noninferior: bool | None


def check_fraction(value: float, name: str, example: float) -> None:
    """Refuse a value that is not strictly between 0 and 1."""
    if not 0 < value < 1:
        raise InputError(f"The {name} must lie between 0 and 1, such as {example}; got {value}.")


def critical_value(level: float, freedom: float = np.inf) -> float:
    """Half the width of a two-sided interval, in standard errors."""
    check_fraction(level, "confidence level", 0.95)
    return float(stdtrit(freedom, 0.5 + level / 2))


def _model_variance(value: float, sizes: tuple[int, ...]) -> float:
    """A proportion's variance, or Newcombe's (2006) symmetric form of Hanley and McNeil's."""
    if len(sizes) == 1:
        return value * (1 - value) / sizes[0]
    shape = (1 - value) / (2 - value) + value / (1 + value)
    return value * (1 - value) * (1 + (sum(sizes) / 2 - 1) * shape) / (sizes[0] * sizes[1])


def _score_limit(value: float, bound: float, reach: float, sizes: tuple[int, ...]) -> float:
    """The farthest truth, towards `bound`, from which `value` is `reach` model deviations."""
    near, far = value, bound
    for _ in range(50):
        middle = (near + far) / 2
        inside = (middle - value) ** 2 <= reach**2 * _model_variance(middle, sizes)
        near, far = (middle, far) if inside else (near, middle)
    return far


def bounded_estimate(
    value: float,
    variance: float,
    sizes: tuple[int, ...],
    method: str,
    *,
    freedom: float = np.inf,
    level: float = 0.95,
    averaged: bool = False,
) -> Estimate:
    """The estimate of an area or a proportion, with an interval inside [0, 1] that has a width.

    The symmetric interval is the one that other programs give, and is used while a proportion
    with this variance would rest on 10 failures and 10 successes, from 30 cases a class (on 7,
    for a value `averaged` over readers). Otherwise it covers too seldom, and the logit's is used.
    Data with no variance get a score interval from a model of it, and no data get a limit nearer
    to a bound than perfect data would.

    `sizes` are the independent units in the two classes of an area, or in a proportion.
    """
    reach, error = critical_value(level, freedom), np.sqrt(variance)
    room, normal = min(value, 1 - value), critical_value(level)
    if variance <= NO_VARIANCE or room <= 0:
        low, high = (_score_limit(value, bound, normal, sizes) for bound in (0.0, 1.0))
        return Estimate(value, error, low, high, f"{method}, score interval", level)
    events = room * value * (1 - value) / variance
    if reach * error < room and (events >= 7 if averaged else events >= 10 and min(sizes) >= 30):
        return Estimate(value, error, value - reach * error, value + reach * error, method, level)
    low, high = expit(logit(value) + np.array([-reach, reach]) * error / (value * (1 - value)))
    nearest = _score_limit(0.0, 1.0, normal, sizes)
    low, high = min(low, 1 - nearest), max(high, nearest)
    return Estimate(value, error, low, high, f"{method}, logit interval", level)


def compare(
    new: Estimate,
    reference: Estimate,
    variance: float,
    method: str,
    *,
    freedom: float = np.inf,
    margin: float | None = None,
) -> Comparison:
    """Test `new` less `reference`, given the variance of that difference.

    Data that show no variance, as when both are perfect, do not prove that there is none: the
    error then comes from the two intervals, taken as independent.
    """
    if margin is not None:
        check_fraction(margin, "non-inferiority margin", 0.05)
    value, error, level = new.value - reference.value, float(np.sqrt(variance)), new.level
    if variance <= NO_VARIANCE:
        arms = [max(each.value - each.low, each.high - each.value) for each in (new, reference)]
        freedom, error = np.inf, float(np.hypot(*arms)) / critical_value(level)
        method = f"{method}; no variance seen, so the error is from the two intervals"
    half = critical_value(level, freedom) * error
    low, high = max(value - half, -1.0), min(value + half, 1.0)
    return Comparison(
        difference=Estimate(value, error, low, high, method, level),
        statistic=value / error,
        degrees_of_freedom=freedom,
        p=float(2 * stdtr(freedom, -abs(value) / error)),
        p_superior=float(stdtr(freedom, -value / error)),
        margin=margin,
        p_noninferior=None if margin is None else float(stdtr(freedom, -(value + margin) / error)),
        superior=bool(low > 0),
        noninferior=None if margin is None else bool(low > -margin),
    )
