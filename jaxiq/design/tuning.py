"""The reconstruction settings that show a lesion best, and the dose that they save."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..records import Estimate, InputError, Report
from ..studies.detection_study import study
from ..studies.findings import MARGIN, Study
from ..studies.recipes import Recipe
from ..studies.task import Task
from ..systems.spect import SPECT
from .dose import Dose
from .optimizer import Optimum
from .protocols import Exposures, Score, observer_for, score_of, target_merit
from .settings import WORTH, Climb, rounded

_MOST_ROUNDS, _IDLE_ITERATIONS = 3, 8


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`. Every merit in it is from realizations that took no part in the search.

    Attributes:
        start, best: the settings before and after. They are the same if no gain was confirmed.
        observer: by whom they were judged.
        before, after: their SNRs, or LROC areas for a search.
        gain: that of the search's winner over the start, on the same realizations. The winner
            is `best` only if this whole interval is above 0.
        as_good: for each setting, the (least, most) that lose under 2% with the others at their
            best. For the iterations it is from Monte Carlo, and otherwise from the `profiles`.
        profiles: for each continuous setting, its values and the linearized SNR at them.
        profile_iteration: the iteration at which those were found.
        equal_dose: the multiple of the counts at which `best` does as well as `start` did.
        target_auc: as given.
        for_target: the multiple at which `best` reaches it.
        confirmation: the study of "start", and of the winner as "tuned" if its continuous
            settings differ, at every iteration.
        search: the last gradient search's path, and whether it converged.
    """

    start: Recipe
    best: Recipe
    observer: str
    before: Estimate
    after: Estimate
    gain: Estimate
    as_good: Mapping[str, tuple[float, float]]
    profiles: Mapping[str, tuple[np.ndarray, np.ndarray]]
    profile_iteration: int | None
    equal_dose: Dose
    target_auc: float | None
    for_target: Dose | None
    confirmation: Study
    search: Optimum

    def report(self) -> Report:
        """The table, conclusion, record and figure that `jaxiq tune` gives."""
        from .tuning_report import tuning_report

        return tuning_report(self)

    def __str__(self) -> str:
        return self.report().conclusion


def _run_about(good: np.ndarray, index: int) -> tuple[int, int]:
    """The first and last index of the unbroken run of good values about one index."""
    bad, index = np.flatnonzero(~good), index % len(good)
    return max(bad[bad < index], default=-1) + 1, min(bad[bad > index], default=len(good)) - 1


def _search(
    task: Task, start: Recipe, merits: Callable[[Recipe], np.ndarray], linear: Mapping[str, Any]
) -> tuple[Recipe, int | None, Climb]:
    """The winning recipe, its best iteration, and the last climb.

    `merits(recipe)` scores each iteration. The iteration and the other settings take turns.
    """
    iterative, rivals = not start.method.startswith("fbp"), [start]
    if iterative and isinstance(task.acquisition.system, SPECT):
        rivals.append(dataclasses.replace(start, resolution_model=not start.resolution_model))

    def best_iteration(recipe: Recipe) -> int | None:
        return int(merits(recipe).argmax()) + 1 if iterative else None

    recipe, rounds = max(rivals, key=lambda one: merits(one).max()), 0
    while True:
        climb, rounds = Climb(task, recipe, best_iteration(recipe), **linear), rounds + 1
        recipe = max(recipe, climb.best(), key=lambda one: merits(one).max())
        settled = merits(recipe)[(climb.iteration or 1) - 1] >= (1 - WORTH) * merits(recipe).max()
        if settled or rounds == _MOST_ROUNDS:
            return recipe, best_iteration(recipe), climb


def _as_good(climb: Climb, best: Recipe, score: Score) -> tuple[dict, dict]:
    """The range of each setting that loses less than the margin, and the profiles."""
    spans, profiles, (curve, index) = {}, {}, score
    if climb.iteration is not None:
        good = curve.less(curve, index).low >= -MARGIN * curve.merit.value[index]
        spans["iterations"] = tuple(int(end) + 1 for end in _run_about(good, index))
    for name in climb.ranges:
        grid, snr, own = climb.profile(best, name)
        profiles[name] = grid, snr
        ends = _run_about(snr >= (1 - MARGIN) * snr[own], own)
        spans[name] = tuple(rounded(name, grid[end]) for end in ends)
    return spans, profiles


def tune(
    task: Task,
    start: Recipe | None = None,
    *,
    target_auc: float | None = None,
    observer: str | None = None,
    seed: int = 0,
    **options: Any,
) -> Tuning:
    """Tune a reconstruction's filter, resolution model, penalty or cutoff, and its iterations.

    One run scores every iteration of the start. At the best of them the continuous settings
    climb the gradient of the linearized SNR, and another run picks their iteration; if that
    moves, they climb again. The winner is then confirmed against the start on fresh realizations.

    Args:
        start: by default plain EM. Its iterations are the most that are tried.
        target_auc: also find the counts at which the best settings reach this area.
        observer: "cho" or "npw"; by default "search" if there is a search, and else "cho".
        seed, options: as for `study`.
    """
    start = Recipe() if start is None else start
    if not isinstance(start, Recipe):
        raise InputError("`tune` starts from a Recipe. For a function of your own use `maximize`.")
    judge = observer_for(observer, options)
    if judge not in ("cho", "npw", "search"):
        raise InputError(f'Settings are tuned for "cho", "npw" or "search"; got {judge!r}.')
    target = None if target_auc is None else target_merit(target_auc, judge)
    # A searching observer scans the matched filter, whose SNR stands in for its LROC area.
    linear = {name: options[name] for name in ("channels", "internal_noise") if name in options}
    linear["observer"] = "npw" if judge == "search" else judge

    @functools.cache
    def merits(recipe: Recipe) -> np.ndarray:
        return study(task, {"it": recipe}, seed=seed, **options).curves["it"][judge].merit.value

    tuned, iteration, climb = _search(task, start, merits, linear)

    fresh = functools.partial(study, seed=(seed + 1) % 2**31, **options)
    winner = "start" if tuned == start else "tuned"
    confirmation = fresh(task, {"start": start, winner: tuned})
    gain = confirmation.difference((winner, iteration), ("start", None), judge)
    old = new = score_of(confirmation, "start", judge)
    best = start
    if gain.low > 0:
        best = dataclasses.replace(tuned, iterations=iteration)
        new = score_of(confirmation, winner, judge, iteration)
    before, after = (curve.merit[index] for curve, index in (old, new))

    # A few idle iterations cost less than compiling a shorter loop.
    few = best != start and (tuned.passes(task)[0] - (iteration or 1)) <= _IDLE_ITERATIONS
    named = {"it": tuned if few else best}
    exposures = Exposures([task], lambda one: (score_of(fresh(one, named), "it", judge)[0], new[1]))
    exposures.found[1.0] = [new]
    return Tuning(
        start,
        best,
        judge,
        before,
        after,
        gain,
        *_as_good(climb, best, new),
        climb.iteration,
        Dose(Estimate.exact(1.0), before) if best == start else exposures.least(old),
        target_auc,
        None if target is None else exposures.least(target),
        confirmation,
        climb.optimum,
    )
