"""Gradient ascent of any figure of merit, within bounds and budgets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from ..records import Estimate, InputError
from ..systems.base import as_floats, whole_number
from .constraints import Space

__all__ = ["Optimum", "maximize"]

# The worst case is approached through soft minima of these relative widths.
_SOFTNESS = (3e-2, 3e-3, 3e-4)
_ROUNDING = 2e-6
_FRESH_KEYS = 16
_QUASI_NEWTON = optax.scale_by_lbfgs(memory_size=20)
_quasi_newton_start, _quasi_newton = jax.jit(_QUASI_NEWTON.init), jax.jit(_QUASI_NEWTON.update)


@dataclass(frozen=True)
class Optimum:
    """The result of `maximize`: a local maximum, if it `converged`.

    Attributes:
        parameters: laid out like the start.
        value: the objective there. For a random objective, its mean over fresh keys.
        converged: whether the gradient vanished, within the bounds and budgets; or for a random
            objective, whether the last quarter of the steps gained nothing that can be told.
        path: the parameters at the start and after each step.
        values: (steps + 1,), the objective along the path.
        evaluations: of the objective with its gradient.
    """

    parameters: PyTree
    value: Estimate
    converged: bool
    path: list[PyTree]
    values: np.ndarray
    evaluations: int


@eqx.filter_jit
def _value_and_gradient(
    objective: Callable, parameters: PyTree, extra: tuple, softness: Array | None
) -> tuple[tuple[Array, Array], PyTree]:
    def merit(parameters: PyTree) -> tuple[Array, Array]:
        values = jnp.ravel(jnp.asarray(objective(parameters, *extra)))
        if softness is None:
            return values.mean(), values.mean()
        return -softness * jax.nn.logsumexp(-values / softness), values.min()

    return eqx.filter_value_and_grad(merit, has_aux=True)(parameters)


def evaluate(objective: Callable, parameters: PyTree) -> float:
    """An objective's mean at float parameters, by the compilation that `maximize` made of it."""
    return float(
        _value_and_gradient(objective, jax.tree.map(as_floats, parameters), (), None)[0][1]
    )


class _Search:
    """The objective on a space's vectors, and the path taken."""

    def __init__(self, objective: Callable, space: Space, arguments: tuple) -> None:
        self.objective, self.space, self.arguments = objective, space, arguments
        self.softness: float | None = None
        self.path, self.values, self.evaluations = [], [], 0

    def at(self, vector: np.ndarray, *key: PRNGKeyArray) -> tuple[float, float, np.ndarray]:
        """What is climbed, the objective itself, and the slope."""
        self.evaluations += 1
        softness = None if self.softness is None else as_floats(self.softness)
        parameters, extra = self.space.parameters(vector), (*key, *self.arguments)
        values, gradient = _value_and_gradient(self.objective, parameters, extra, softness)
        return float(values[0]), float(values[1]), self.space.slope(gradient)

    def record(self, vector: np.ndarray, value: float) -> None:
        self.path.append(vector)
        self.values.append(value)

    def climb(self, steps: int, tolerance: float) -> bool:
        """Projected L-BFGS from the path's end. Returns whether it converged."""
        space, vector, state = self.space, self.path[-1], None
        height, _, slope = self.at(vector)
        size = abs(height) or 1.0
        while True:
            uphill = space.tangent(vector, slope) / size
            steepness = np.linalg.norm(uphill) * size / (abs(height) or size)
            if steepness < tolerance or len(self.path) > steps:
                return bool(steepness < tolerance)
            fresh = state is None
            state = _quasi_newton_start(as_floats(vector)) if fresh else state
            direction, state = _quasi_newton(as_floats(-uphill), state, as_floats(vector))
            direction = space.tangent(vector, -np.asarray(direction, float) * (abs(uphill) > 1e-9))
            if fresh:
                direction = 0.3 * uphill / abs(uphill).max()
            found = self._line_search(vector, height, slope, direction)
            if found is None and fresh:
                # No step gains more than rounding hides.
                return bool(steepness < 30 * tolerance)
            if found is None:
                state = None
                continue
            vector, (height, value, slope) = found
            self.record(vector, value)

    def _line_search(
        self, vector: np.ndarray, height: float, slope: np.ndarray, direction: np.ndarray
    ) -> tuple[np.ndarray, tuple[float, float, np.ndarray]] | None:
        if not slope @ direction > 0:
            return None
        length = min(1.0, 3 / abs(direction).max())
        for _ in range(12):
            trial = self.space.project(vector + length * direction)
            result, promised = self.at(trial), slope @ (trial - vector)
            gain, ahead = result[0] - height, result[2] @ (trial - vector)
            # Near the top the values are level to rounding, and only the slope shows progress.
            level = gain > -_ROUNDING * abs(height) and abs(ahead) < 0.9 * promised
            if np.isfinite(ahead) and (gain > 1e-4 * abs(promised) or level):
                return trial, result
            length *= 0.3
        return None

    def wander(self, key: PRNGKeyArray, steps: int, rule: optax.GradientTransformation) -> bool:
        """A stochastic ascent from the path's end. Returns whether it levelled off."""
        vector = self.path[-1]
        state, update = rule.init(as_floats(vector)), jax.jit(rule.update)
        for step in range(steps):
            _, value, slope = self.at(vector, jax.random.fold_in(key, step))
            _check_finite(value, slope, f"after {step} steps")
            change, state = update(as_floats(-slope), state, as_floats(vector))
            vector = self.space.project(vector + np.asarray(change, float))
            self.record(vector, value)
        quarter = steps // 4
        late, earlier = self.values[-quarter:], self.values[-2 * quarter : -quarter]
        return quarter > 1 and Estimate.from_samples(np.subtract(late, earlier)).low <= 0


def _check_finite(value: float, slope: np.ndarray, where: str) -> None:
    if not (np.isfinite(value) and np.isfinite(slope).all()):
        raise InputError(f"The objective or its gradient is not finite {where}. Check the bounds.")


def maximize(
    objective: Callable[..., Any],
    start: PyTree,
    *arguments: Any,
    lower: PyTree = None,
    upper: PyTree = None,
    budget: PyTree = None,
    over: Literal["mean", "worst"] = "mean",
    key: PRNGKeyArray | None = None,
    steps: int = 200,
    tolerance: float = 1e-4,
    rule: optax.GradientTransformation | None = None,
) -> Optimum:
    """Maximize `objective(parameters, *arguments)` over every number in the pytree `start`.

    Args:
        objective: a JAX function. It returns a scalar, or one value for each of several cases
            such as lesions, sites or body sizes. Its compilation is reused in later calls.
        lower, upper: bounds, laid out like `start`. One number may stand for a whole part, and a
            dict may leave out keys.
        budget: laid out likewise: the total to which an array's entries must add up.
        over: whether the cases' "mean" counts, or the "worst" of them.
        key: for a random objective, which is then `objective(parameters, key, *arguments)`.
        steps: the most steps. A random objective takes them all.
        tolerance: converged when a parameter's change by its own size would change the
            objective by this share, at the present slope.
        rule: an optax optimizer for a random objective, which sees each parameter in units of its
            own size; by default Adam with a decaying rate. Other objectives use L-BFGS.
    """
    if over not in ("mean", "worst"):
        raise InputError(f'over must be "mean" or "worst"; got {over!r}.')
    whole_number("steps", steps)
    space = Space(start, lower, upper, budget)
    search = _Search(objective, space, arguments)
    keys = [] if key is None else jax.random.split(key, _FRESH_KEYS + 2)
    search.softness = 1.0 if over == "worst" else None
    _, value, slope = search.at(space.start, *keys[:1])
    _check_finite(value, slope, "at the start")
    search.record(space.start, value)

    converged = False
    for softness in _SOFTNESS[: 3 if over == "worst" and key is None else 1]:
        if over == "worst":
            search.softness = softness * (abs(search.values[-1]) or 1.0)
        if key is None:
            converged = search.climb(steps, 30 * tolerance if over == "worst" else tolerance)
        else:
            rule = rule or optax.adam(optax.cosine_decay_schedule(0.05, steps))
            converged = search.wander(keys[1], steps, rule)
    final = Estimate.exact(search.values[-1], "the objective's own value")
    if key is not None:
        fresh = [search.at(search.path[-1], one)[1] for one in keys[2:]]
        final = Estimate.from_samples(fresh, "the objective on fresh keys")
    path = [space.parameters(vector) for vector in search.path]
    return Optimum(path[-1], final, converged, path, np.array(search.values), search.evaluations)
