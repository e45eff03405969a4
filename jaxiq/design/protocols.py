"""The least activity or scan time for a task, by Monte Carlo."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from ..records import Estimate, InputError
from ..roc.snr import snr_from_auc
from ..studies.detection_study import study
from ..studies.recipes import Recipe
from ..studies.task import Task
from .dose import Dose, least_dose

__all__ = ["least_exposure"]


def target_merit(target_auc: float, observer: str) -> float:
    """An area as the merit that a study gives for this observer."""
    rated = observer in ("search", "cho-paper")
    if not (0 if observer == "search" else 0.5) < target_auc < 1:
        raise InputError(f"The target AUC must be above 0.5 and below 1; got {target_auc}.")
    return target_auc if rated else float(snr_from_auc(target_auc))


def least_exposure(
    tasks: Task | Sequence[Task],
    reconstruction: Recipe | Callable,
    *,
    vary: Literal["activity", "time"] = "activity",
    margin: float = 0.05,
    reference: Estimate | None = None,
    target_auc: float | None = None,
    dead_time_loss: float = 0.0,
    observer: str = "cho",
    **options: Any,
) -> Dose:
    """The least multiple of the tasks' activity or time that keeps the lesion as detectable.

    By default the target is relative to the reference protocol, because a model observer's own
    AUC is optimistic. The result's target and ceiling are SNRs, or areas for a search.

    Args:
        tasks: at the reference protocol. Of several, such as body sizes at equal activity and
            time, the worst must reach the target, which the first one sets.
        reconstruction: scored at its last iteration. A `Recipe` follows the dose; a function
            stays as it is, so it must not assume a level of randoms or scatter.
        vary: with less "activity", randoms and dead time fall too; with less "time" they do not.
        margin: the share of the reference's merit that may be lost. 5% of SNR is about 10% of
            the counts.
        reference: another protocol's merit, from `Study.merit`, in place of the first task's.
        target_auc: an absolute target instead.
        dead_time_loss: the share of events lost at the reference activity.
        observer, options: as for `study`.
    """
    cases = [tasks] if isinstance(tasks, Task) else list(tasks)
    if vary not in ("activity", "time"):
        raise InputError(f'vary must be "activity" or "time"; got {vary!r}.')
    if not 0 <= margin < 1:
        raise InputError(f"The margin must be at least 0 and below 1; got {margin}.")

    @functools.cache
    def merits(ratio: float) -> list[Estimate]:
        scaled = [task.scaled(**{vary: ratio}, dead_time_loss=dead_time_loss) for task in cases]
        results = (study(task, {"it": reconstruction}, **options) for task in scaled)
        return [result.merit(("it", None), observer) for result in results]

    if target_auc is None:
        target = (reference or merits(1.0)[0]).map(lambda value: (1 - margin) * value)
    else:
        target = target_merit(target_auc, observer)
    return least_dose(lambda ratio: min(merits(ratio), key=lambda one: one.value), target)
