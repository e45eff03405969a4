"""A recipe's continuous settings: their ranges, and their climb up the linearized SNR."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from ..studies.recipes import Recipe
from ..studies.task import Task
from ..systems.blur import FWHM_PER_SIGMA
from ..systems.pet import PET2D
from .objectives import linearized_snr
from .optimizer import maximize

_THINNEST_MM, _WIDEST_FILTER_MM = 0.1, 25.0
_PROFILE_POINTS = 7
# A setting is left as it was unless changing it gains this share of the SNR.
WORTH = 0.003


class _Scale(NamedTuple):
    """The scale on which a setting is searched, where the SNR has a slope at the lower bound."""

    there: Callable
    back: Callable
    spread: Callable


_WIDTH = _Scale(np.square, lambda x: x**0.5, np.linspace)
_RATIO = _Scale(np.log, lambda x: math.e**x, np.geomspace)
_SCALES = {"filter_fwhm_mm": _WIDTH, "model_fwhm_mm": _WIDTH, "penalty": _RATIO, "cutoff": _RATIO}


def _ranges(task: Task, recipe: Recipe) -> dict[str, tuple[float, float, float]]:
    """The least, the present and the greatest value of each continuous setting."""
    system = task.acquisition.system
    if recipe.method.startswith("fbp"):
        ranges = {"cutoff": (0.05, recipe.cutoff, 1.0 if recipe.method == "fbp-ramp" else 2.0)}
    else:
        ranges = {"filter_fwhm_mm": (_THINNEST_MM, recipe.filter_fwhm_mm, _WIDEST_FILTER_MM)}
        if isinstance(system, PET2D) and system.blur is not None:
            own = FWHM_PER_SIGMA * sum(a * float(b) for a, b in system.blur.gaussians()) ** 0.5
            width = recipe.model_fwhm_mm
            width = own * recipe.resolution_model if width is None else width
            ranges["model_fwhm_mm"] = _THINNEST_MM, width, max(1.5 * own, 1.0)
        if recipe.method != "em":
            ranges["penalty"] = 1e-5, recipe.penalty, 1.0
    return {k: (low, max(float(x), low), max(float(x), top)) for k, (low, x, top) in ranges.items()}


def rounded(name: str, value: float) -> float:
    """A setting as one would type it."""
    if name.endswith("_mm"):
        return 0.0 if value < 5 * _THINNEST_MM else round(float(value), 1)
    return float(f"{value:.2g}")


class Climb:
    """The best continuous settings of a recipe at one iteration, by the linearized SNR."""

    def __init__(
        self, task: Task, recipe: Recipe, iteration: int | None, **observer_options: Any
    ) -> None:
        self.task, self.recipe, self.iteration = task, recipe, iteration
        self.ranges = _ranges(task, recipe)
        lower, self.start, upper = (self._scaled(self.ranges, k) for k in range(3))

        def objective(scaled: Mapping[str, Array]) -> Array:
            settings = {name: _SCALES[name].back(value) for name, value in scaled.items()}
            built = dataclasses.replace(recipe, iterations=iteration, **settings)
            return linearized_snr(task, built, **observer_options)

        self.optimum = maximize(
            objective, self.start, lower=lower, upper=upper, steps=30, tolerance=1e-3
        )

    @staticmethod
    def _scaled(ranges: Mapping[str, tuple], index: int) -> dict[str, float]:
        return {name: float(_SCALES[name].there(ends[index])) for name, ends in ranges.items()}

    def best(self) -> Recipe:
        """The recipe with those settings changed that are worth changing."""
        chosen, found = dict(self.optimum.parameters), {}
        for name, value in self.optimum.parameters.items():
            undone = chosen | {name: self.start[name]}
            if self.optimum.at(undone).value > (1 - WORTH) * self.optimum.value.value:
                chosen = undone
            else:
                found[name] = rounded(name, _SCALES[name].back(float(value)))
        if found.get("model_fwhm_mm") == 0:
            found |= {"model_fwhm_mm": None, "resolution_model": False}
        return dataclasses.replace(self.recipe, **found)

    def profile(self, recipe: Recipe, name: str) -> tuple[np.ndarray, np.ndarray, int]:
        """A setting's values, the SNR at them, and the index of this recipe's own value."""
        from scipy.interpolate import PchipInterpolator

        ranges, scale = _ranges(self.task, recipe), _SCALES[name]
        least, own, most = ranges[name]
        centre, unit = self._scaled(ranges, 1), np.log if scale is _RATIO else np.asarray
        knots = scale.spread(least, most, _PROFILE_POINTS)
        apart = abs(unit(knots) - unit(own)) > 0.02 * np.ptp(unit(knots))
        knots = np.sort([*knots[apart], own])
        snr = np.array([self.optimum.at(centre | {name: scale.there(x)}).value for x in knots])
        # An extreme setting may empty a channel, and leave no observer.
        knots, snr = knots[np.isfinite(snr)], snr[np.isfinite(snr)]
        grid = np.unique([*scale.spread(knots[0], knots[-1], 200), own])
        values = PchipInterpolator(unit(knots), snr)(unit(grid))
        return grid, values, int(np.searchsorted(grid, own))
