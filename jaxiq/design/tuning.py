"""The reconstruction settings that show a lesion best, and the dose that they save."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array

from ..records import Estimate, Report
from ..studies.detection_study import study
from ..studies.findings import MARGIN, Setting, Study
from ..studies.recipes import Recipe
from ..studies.study_report import main_observer
from ..studies.task import Task
from ..systems.blur import FWHM_PER_SIGMA
from ..systems.pet import PET2D
from .dose import Dose
from .objectives import linearized_snr
from .optimizer import Optimum, evaluate, maximize
from .protocols import least_exposure, target_merit

__all__ = ["Tuning", "tune"]

_THINNEST_MM = 0.1
_PROFILE_POINTS = 13
# A setting is left as it was unless changing it gains this share of the SNR.
_WORTH = 0.003
# Each setting is searched on a scale on which the objective has a slope at the lower bound.
_SCALES = {
    "filter_fwhm_mm": (np.square, lambda x: x**0.5),
    "model_fwhm_mm": (np.square, lambda x: x**0.5),
    "penalty": (np.log, lambda x: math.e**x),
    "cutoff": (np.log, lambda x: math.e**x),
}


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`. Every merit in it is from realizations that took no part in the search.

    Attributes:
        start, best: the settings before and after. They are the same if no gain was confirmed.
        before, after: their SNRs, or LROC areas for a search.
        gain: after less before, on the same realizations.
        as_good: for each setting, the (least, most) that lose under 2% with the others at their
            best. For the iterations it is from Monte Carlo, and otherwise linearized.
        profiles: for each continuous setting, its values and the linearized SNR at them.
        equal_dose: the multiple of the counts at which `best` does as well as `start` did.
        for_target: the multiple at which it reaches `target_auc`, if one was given.
        confirmation: the study of "start" and "tuned" at every iteration.
        search: the gradient search's path, and whether it converged.
    """

    start: Recipe
    best: Recipe
    before: Estimate
    after: Estimate
    gain: Estimate
    as_good: Mapping[str, tuple[float, float]]
    profiles: Mapping[str, tuple[np.ndarray, np.ndarray]]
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


def _ranges(task: Task, recipe: Recipe) -> dict[str, tuple[float, float, float]]:
    """The least, the starting and the greatest value of each continuous setting."""
    if recipe.method.startswith("fbp"):
        return {"cutoff": (min(0.05, recipe.cutoff), recipe.cutoff, max(2.0, recipe.cutoff))}
    starts, system = {"filter_fwhm_mm": (recipe.filter_fwhm_mm, 25.0)}, task.acquisition.system
    if isinstance(system, PET2D) and system.blur is not None:
        own = FWHM_PER_SIGMA * float(sum(a * b for a, b in system.blur.gaussians())) ** 0.5
        width = (
            own * recipe.resolution_model if recipe.model_fwhm_mm is None else recipe.model_fwhm_mm
        )
        starts["model_fwhm_mm"] = width, 1.5 * own
    ranges = {
        name: (_THINNEST_MM, max(value, _THINNEST_MM), max(value, most, 1.0))
        for name, (value, most) in starts.items()
    }
    if recipe.method != "em":
        penalty = max(recipe.penalty, 1e-5)
        ranges["penalty"] = 1e-5, penalty, max(1.0, penalty)
    return ranges


def _with(recipe: Recipe, scaled: Mapping[str, Any]) -> Recipe:
    return dataclasses.replace(recipe, **{k: _SCALES[k][1](v) for k, v in scaled.items()})


def _rounded(name: str, value: float) -> float:
    if name.endswith("_mm"):
        return 0.0 if value < 5 * _THINNEST_MM else round(value, 1)
    return float(f"{value:.2g}")


def _climb(task: Task, recipe: Recipe, observer: str, options: Mapping[str, Any]) -> tuple:
    """The best continuous settings, the search, and the objective along each setting."""
    ranges = _ranges(task, recipe)
    lower, start, upper = (
        {name: float(_SCALES[name][0](ends[k])) for name, ends in ranges.items()} for k in range(3)
    )
    shared = {name: options[name] for name in ("channels", "internal_noise") if name in options}

    def objective(scaled: Mapping[str, Array]) -> Array:
        # A searching observer scans the matched filter, whose SNR stands in for its LROC area.
        linear = "npw" if observer == "search" else observer
        return linearized_snr(task, _with(recipe, scaled), linear, **shared)

    search = maximize(objective, start, lower=lower, upper=upper, steps=30, tolerance=1e-3)
    profiles, found, chosen = {}, {}, dict(search.parameters)
    for name in ranges:
        if evaluate(objective, chosen | {name: start[name]}) > (1 - _WORTH) * search.value.value:
            chosen[name] = start[name]
    for name, (least, _, most) in ranges.items():
        there, back = _SCALES[name]
        best = float(back(chosen[name]))
        spread = np.linspace if name.endswith("_mm") else np.geomspace
        grid = np.sort([*spread(least, most, _PROFILE_POINTS), best])
        points = (chosen | {name: there(value)} for value in grid)
        profiles[name] = grid, np.array([evaluate(objective, point) for point in points])
        if chosen[name] is not start[name]:
            found[name] = _rounded(name, best)
    return found, search, profiles


def _span(grid: np.ndarray, values: np.ndarray, name: str) -> tuple[float, float]:
    fine = np.linspace(0, len(grid) - 1, 20 * len(grid))
    points, heights = (np.interp(fine, np.arange(len(grid)), part) for part in (grid, values))
    kept = points[heights >= (1 - MARGIN) * values.max()]
    return _rounded(name, kept.min()), _rounded(name, kept.max())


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
    climb the gradient of the linearized SNR, and another run picks their iteration. The winner
    is then confirmed against the start on fresh realizations.

    Args:
        start: by default plain EM. Its iterations are the most that are tried.
        target_auc: also find the counts at which the best settings reach this area.
        observer: "cho" or "npw"; by default "search" if there is a search, and else "cho".
        seed, options: as for `study`.
    """
    start = start or Recipe()
    if target_auc is not None:
        target_merit(target_auc, observer or ("cho" if options.get("search") is None else "search"))
    run = functools.partial(study, task, **options)
    first = run({"start": start}, seed=seed)
    observer = observer or main_observer(first)
    plain = first.choose(observer)
    stopped = dataclasses.replace(start, iterations=plain.best.iteration)
    found, search, profiles = _climb(task, stopped, observer, options)
    tuned = dataclasses.replace(start, **found)
    if found.get("model_fwhm_mm") == 0:
        tuned = dataclasses.replace(tuned, model_fwhm_mm=None, resolution_model=False)
    choice = plain if tuned == start else run({"tuned": tuned}, seed=seed).choose(observer)
    if choice.merit.value <= plain.merit.value:
        tuned, choice = start, plain

    fresh = (seed + 1) % 2**31
    confirmation = run({"start": start, "tuned": tuned}, seed=fresh)
    old, new = Setting("start", None), Setting("tuned", choice.best.iteration)
    best = dataclasses.replace(tuned, iterations=new.iteration)
    if not confirmation.difference(new, old, observer).low > 0:
        new, best = old, start
    before, after = (confirmation.merit(setting, observer) for setting in (old, new))

    as_good = {name: _span(*profile, name) for name, profile in profiles.items() if best != start}
    if choice.best.iteration is not None:
        peers = confirmation.choose(observer, [new.reconstruction]).as_good
        as_good["iterations"] = peers[0].iteration, peers[-1].iteration  # pyright: ignore[reportArgumentType]
    exposure = functools.partial(
        least_exposure, task, best, vary="time", observer=observer, seed=fresh, **options
    )
    equal = Dose(Estimate.exact(1.0), before)
    return Tuning(
        start,
        best,
        before,
        after,
        confirmation.difference(new, old, observer),
        as_good,
        profiles,
        equal if best == start else exposure(reference=before, margin=0.0),
        target_auc,
        None if target_auc is None else exposure(target_auc=target_auc),
        dataclasses.replace(confirmation, settings={**confirmation.settings, "observer": observer}),
        search,
    )
