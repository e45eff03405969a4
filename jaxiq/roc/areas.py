"""Empirical ROC and LROC curves, their areas, and the difference between two areas.

A higher score always means "signal present": the direction never comes from the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..records import Estimate, InputError
from .inference import Comparison, bounded_estimate, compare
from .influence import (
    Groups,
    Influence,
    area_influence,
    checked_flags,
    checked_scores,
    deviations,
    group_codes,
)

Codes = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class ROCCurve:
    """The corners of an empirical curve, from (0, 0). All fields are (points,).

    Attributes:
        false_positive: the fraction of absent cases that score at least the threshold.
        true_positive: the same of present cases; for LROC, of those also localized.
        thresholds: in the scores' units, falling from infinity. None for a mean over readers.
    """

    false_positive: np.ndarray
    true_positive: np.ndarray
    thresholds: np.ndarray | None


def checked_classes(
    absent: ArrayLike, present: ArrayLike, localized: ArrayLike | None = None, least: int = 2
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Both classes' scores, and the localization flags if there are any."""
    x, y = checked_scores(absent, "absent", least), checked_scores(present, "present", least)
    return x, y, None if localized is None else checked_flags(localized, len(y), "localized")


def checked_groups(groups: Groups | None, influence: Influence) -> Codes | None:
    """The two classes' group labels as integers from 0."""
    if groups is None:
        return None
    absent, present = group_codes(*_labelled(groups, influence))
    return absent, present


def _labelled(groups: Groups, influence: Influence) -> list[tuple[ArrayLike, int]]:
    if len(groups) != 2:
        raise InputError(
            f"`groups` must be a pair, (absent labels, present labels); got {len(groups)} items."
        )
    return [(groups[0], len(influence.absent)), (groups[1], len(influence.present))]


def unit_counts(influence: Influence, codes: Codes | None) -> tuple[int, int, float]:
    """The independent units in each class, and the degrees of freedom that groups leave."""
    if codes is None:
        return len(influence.absent), len(influence.present), np.inf
    absent, present = (len(np.unique(each)) for each in codes)
    return absent, present, len(np.union1d(*codes)) - 1.0


def _area(influence: Influence, codes: Codes | None, level: float, lroc: bool) -> Estimate:
    terms = deviations(influence, codes)
    m, n, freedom = unit_counts(influence, codes)
    method = "DeLong" if codes is None else "DeLong, clustered"
    sizes = (n,) if lroc else (m, n)
    return bounded_estimate(
        influence.value, float(terms @ terms), sizes, method, freedom=freedom, level=level
    )


def roc_curve(
    absent: ArrayLike, present: ArrayLike, localized: ArrayLike | None = None
) -> ROCCurve:
    """The empirical curve of scores (m,) and (n,); with `localized` (n,) flags, the LROC curve."""
    x, y, found = checked_classes(absent, present, localized, least=1)
    hits = np.sort(y if found is None else y[found])
    thresholds = np.unique(np.concatenate([x, hits]))[::-1]
    false = (len(x) - np.sort(x).searchsorted(thresholds)) / len(x)
    true = (len(hits) - hits.searchsorted(thresholds)) / len(y)
    return ROCCurve(np.append(0.0, false), np.append(0.0, true), np.append(np.inf, thresholds))


def mean_curve(curves: Sequence[ROCCurve]) -> ROCCurve:
    """The mean true-positive fraction at each false-positive one, whose area is the mean area."""
    if len(curves) == 1:
        return curves[0]
    x = np.unique(np.concatenate([curve.false_positive for curve in curves]))
    x = x if len(x) <= 2001 else np.linspace(0, 1, 2001)
    # Where a curve is upright, interpolation gives its top; backwards, its foot.
    top = [np.interp(x, each.false_positive, each.true_positive) for each in curves]
    foot = [np.interp(-x, -each.false_positive[::-1], each.true_positive[::-1]) for each in curves]
    return ROCCurve(x.repeat(2), np.stack([np.mean(foot, 0), np.mean(top, 0)], 1).ravel(), None)


def auc(
    absent: ArrayLike,
    present: ArrayLike,
    *,
    groups: Groups | None = None,
    error: Literal["delong", "hanley-mcneil"] = "delong",
    level: float = 0.95,
) -> Estimate:
    """The area under the empirical ROC curve, from 0 to 1, with ties counting a half.

    The interval is symmetric where that is accurate. With few cases or an area near 0 or 1 it
    is a score interval, which is never [1, 1]; `method` says which.

    Args:
        absent: (m,) scores of the cases without a signal.
        present: (n,) scores of the cases with one.
        groups: labels (m,) and (n,) of the patient or background behind each case, where cases
            share one. The error then counts groups, not cases.
        error: DeLong's, or Hanley and McNeil's, which assumes exponential scores.
        level: the interval's confidence.
    """
    influence = area_influence(*checked_classes(absent, present))
    if error == "delong":
        return _area(influence, checked_groups(groups, influence), level, lroc=False)
    if error != "hanley-mcneil" or groups is not None:
        raise InputError(
            f"`error` must be 'delong' or, without groups, 'hanley-mcneil'; got {error!r}."
        )
    area, m, n = influence.value, len(influence.absent), len(influence.present)
    spread = 1 + (n - 1) * (1 - area) / (2 - area) + (m - 1) * area / (1 + area)
    variance = area * (1 - area) * spread / (m * n)
    return bounded_estimate(area, variance, (m, n), "Hanley-McNeil", level=level)


def lroc_auc(
    absent: ArrayLike,
    present: ArrayLike,
    localized: ArrayLike,
    *,
    groups: Groups | None = None,
    level: float = 0.95,
) -> Estimate:
    """The area under the empirical LROC curve, from 0 to 1 (Wunderlich and Noo 2012).

    `localized` is (n,): whether the signal was found in the right place in each present case.
    The other arguments are those of `auc`.
    """
    influence = area_influence(*checked_classes(absent, present, localized))
    return _area(influence, checked_groups(groups, influence), level, lroc=True)


def auc_difference(
    new: Sequence[ArrayLike],
    reference: Sequence[ArrayLike],
    *,
    paired: bool,
    groups: Groups | None = None,
    reference_groups: Groups | None = None,
    margin: float | None = None,
    level: float = 0.95,
) -> Comparison:
    """The area of `new` less that of `reference`, with DeLong's tests.

    Args:
        new: `(absent, present)` scores, or `(absent, present, localized)` for LROC areas.
        reference: the same for the condition to compare with.
        paired: whether the two scored the same cases, in the same order.
        groups: as for `auc`, of the cases of `new`; of both, if paired.
        reference_groups: those of `reference`, if not paired. A label may occur in both.
        margin: the largest acceptable loss of area, for the test of non-inferiority.
        level: the interval's confidence.
    """
    if {len(new), len(reference)} not in ({2}, {3}):
        raise InputError(
            "Give both conditions as (absent, present), or both as (absent, present, localized); "
            f"got {len(new)} and {len(reference)} items."
        )
    first, second = (area_influence(*checked_classes(*each)) for each in (new, reference))  # pyright: ignore[reportArgumentType]
    sizes = [(len(each.absent), len(each.present)) for each in (first, second)]
    if paired and (sizes[0] != sizes[1] or reference_groups is not None):
        raise InputError(
            f"Paired conditions share their cases and `groups`; got {sizes[0]} and {sizes[1]} "
            "(absent, present) scores. For different cases, pass paired=False."
        )
    if not paired and (groups is None) != (reference_groups is None):
        raise InputError("Unpaired conditions need both `groups` and `reference_groups`, or none.")
    codes, freedom, count = [None, None], np.inf, 0
    if groups is not None:
        others = groups if reference_groups is None else reference_groups
        labels = group_codes(*_labelled(groups, first), *_labelled(others, second))
        codes = [(labels[0], labels[1]), (labels[2], labels[3])]
        count = max(int(each.max()) for each in labels) + 1
        freedom = count - (1.0 if paired else 2.0)
    a, b = deviations(first, codes[0], count=count), deviations(second, codes[1], count=count)
    variance = (a - b) @ (a - b) if paired or groups is not None else a @ a + b @ b
    areas = [
        _area(*pair, level, lroc=len(new) == 3) for pair in zip((first, second), codes, strict=True)
    ]
    method = f"DeLong, {'paired' if paired else 'unpaired'}{', clustered' if count else ''}"
    return compare(
        areas[0], areas[1], float(variance), method, freedom=max(freedom, 1), margin=margin
    )
