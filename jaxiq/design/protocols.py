"""The least activity or scan time for a task, by Monte Carlo."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ..records import Estimate, InputError
from ..roc.snr import snr_from_auc
from ..studies.curves import Curve
from ..studies.detection_study import study
from ..studies.findings import Study
from ..studies.recipes import Recipe
from ..studies.task import Task
from .dose import Dose, check_margin, least_dose

_MOST_COUNTS = 1e10

Score = tuple[Curve, int]
"""An observer's curve, and the index of the iteration that counts."""


def observer_for(observer: str | None, options: dict[str, Any]) -> str:
    """The observer by whom a study with these options is judged."""
    offered = ["cho", "npw", "pw"] + ["cho-paper"] * bool(options.get("paper_protocol"))
    offered = offered if options.get("search") is None else ["search", *offered]
    if observer not in (None, *offered):
        raise InputError(f"With these options the observer is one of {offered}; got {observer!r}.")
    return observer or offered[0]


def target_merit(target_auc: float, observer: str) -> float:
    """An area as the merit that a study gives for this observer."""
    chance = 0 if observer == "search" else 0.5
    if not chance < target_auc < 1:
        raise InputError(f"The target AUC must be above {chance} and below 1; got {target_auc}.")
    return target_auc if observer in ("search", "cho-paper") else float(snr_from_auc(target_auc))


def score_of(result: Study, name: str, observer: str, iteration: int | None = None) -> Score:
    """A reconstruction's score at an iteration, by default its last."""
    return result.curves[name][observer], -1 if iteration is None else iteration - 1


def _merit(score: Score) -> Estimate:
    return score[0].merit[score[1]]


def _against(score: Score, reference: Score, share: float) -> Estimate:
    """The merit, with the error of its lead over `share` × a reference of the same realizations."""
    own, other, lead = _merit(score), _merit(reference), score[0].less(*reference)[score[1]]

    def combined(size: Callable[[Estimate], float]) -> float:
        # Var(a − c b) = c Var(a − b) + (1 − c)(Var a − c Var b)
        rest = (1 - share) * (size(own) ** 2 - share * size(other) ** 2)
        return math.sqrt(max(share * size(lead) ** 2 + rest, 0))

    half = combined(lambda one: (one.high - one.low) / 2)
    error = combined(lambda one: one.standard_error)
    return Estimate(own.value, error, own.value - half, own.value + half)


class Exposures:
    """A reconstruction's scores at multiples of the activity or time, each studied once."""

    def __init__(
        self,
        tasks: Sequence[Task],
        score: Callable[[Task], Score],
        vary: str = "time",
        dead_time_loss: float = 0.0,
    ) -> None:
        self.tasks, self.score, self.vary, self.loss = tasks, score, vary, dead_time_loss
        self.found: dict[float, list[Score]] = {}

    def at(self, ratio: float) -> list[Score]:
        """Each task's score."""
        if ratio not in self.found:
            change = {self.vary: ratio, "dead_time_loss": self.loss}
            self.found[ratio] = [self.score(task.scaled(**change)) for task in self.tasks]
        return self.found[ratio]

    def _worst(self, ratio: float) -> Score:
        return min(self.at(ratio), key=lambda score: _merit(score).value)

    def _most(self) -> float:
        """The greatest multiple worth trying, which a study can also take."""
        limits = [1e6]
        for task in self.tasks:
            total = np.asarray(task.means()[0]).sum(dtype=float)
            limits.append(_MOST_COUNTS / total)
            if self.vary == "activity" and (randoms := np.mean(task.acquisition.randoms)):
                bins = math.prod(task.acquisition.system.data_shape)
                limits.append(math.sqrt(_MOST_COUNTS / (randoms * bins)))
        if self.vary == "activity" and self.loss:
            # Past the peak of the true counts, more activity only adds randoms.
            limits.append(-1 / math.log1p(-self.loss))
        return max(1.0, min(limits))

    def least(self, target: float | Score, share: float = 1.0) -> Dose:
        """The least multiple at which every task reaches a merit, or a share of another score."""
        if not isinstance(target, tuple):
            return least_dose(lambda ratio: _merit(self._worst(ratio)), target, most=self._most())
        goal = _merit(target).map(lambda value: share * value)
        dose = least_dose(
            lambda ratio: _against(self._worst(ratio), target, share), goal.value, most=self._most()
        )
        ceiling = None if dose.ceiling_ratio is None else _merit(self._worst(dose.ceiling_ratio))
        return dataclasses.replace(dose, target=goal, ceiling=ceiling)


def least_exposure(
    tasks: Task | Sequence[Task],
    reconstruction: Recipe | Callable,
    *,
    vary: Literal["activity", "time"] = "activity",
    margin: float = 0.05,
    reference: Recipe | Callable | None = None,
    target_auc: float | None = None,
    dead_time_loss: float = 0.0,
    observer: str | None = None,
    **options: Any,
) -> Dose:
    """The least multiple of the tasks' activity or time that keeps the lesion as detectable.

    By default the target is relative to the reference protocol, because a model observer's own
    AUC is optimistic. Every dose has the same random numbers, and the interval is paired. The
    result's target and ceiling are SNRs, or areas for a search.

    Args:
        tasks: at the reference protocol. Of several, such as body sizes at equal activity and
            time, the worst must reach the target, which the first one sets.
        reconstruction: scored at its last iteration. A `Recipe` follows the dose; a function
            stays as it is, so it must not assume a level of randoms or scatter.
        vary: with less "activity", randoms and dead time fall too; with less "time" they do not.
        margin: the share of the reference's merit that may be lost. 5% of SNR is about 10% of
            the counts.
        reference: the reference protocol's reconstruction, if it is another one.
        target_auc: an absolute target, in place of the reference and the margin.
        dead_time_loss: the share of events lost at the reference activity.
        observer: by default "search" if there is a search, and else "cho".
        options: as for `study`.
    """
    cases = [tasks] if isinstance(tasks, Task) else list(tasks)
    if not cases:
        raise InputError("Give at least one task.")
    if vary not in ("activity", "time"):
        raise InputError(f'vary must be "activity" or "time"; got {vary!r}.')
    if target_auc is not None and reference is not None:
        raise InputError("Give a target AUC or a reference, not both.")
    check_margin(margin)
    cases[0].scaled(dead_time_loss=dead_time_loss)
    judge = observer_for(observer, options)

    def score(task: Task, function: Recipe | Callable = reconstruction) -> Score:
        return score_of(study(task, {"it": function}, **options), "it", judge)

    exposures = Exposures(cases, score, vary, dead_time_loss)
    if target_auc is not None:
        return exposures.least(target_merit(target_auc, judge))
    standard = exposures.at(1.0)[0] if reference is None else score(cases[0], reference)
    return exposures.least(standard, 1 - margin)
