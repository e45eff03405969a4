"""Gradient ascent of any figure of merit, within bounds and budgets."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from ..arrays import as_floats
from ..checks import whole_number
from ..records import Estimate, InputError
from .constraints import Space

# The worst case is approached through soft minima of these relative widths.
_SOFTNESS = (3e-2, 3e-3, 3e-4)
_ROUNDING = 2e-6
# Where rounding or noise hides the last gains, a slope of this many tolerances counts as level.
_LENIENCE = 30
_FRESH_KEYS = 16
_QUASI_NEWTON = optax.scale_by_lbfgs(memory_size=20)
_quasi_newton_start, _quasi_newton = jax.jit(_QUASI_NEWTON.init), jax.jit(_QUASI_NEWTON.update)


@dataclass(frozen=True)
class Optimum:
    """The result of `maximize`: a local maximum, if it `converged`.

    Attributes:
        parameters: laid out like the start.
        value: the objective there, as the cases' mean or worst. For a random objective it is the
            mean over fresh keys.
        cases: (cases,), each case's value there.
        converged: whether the gradient vanished, within the bounds and budgets; or for a random
            objective, whether its mean over the fresh keys cannot be told from 0.
        path: the parameters at the start and after each step.
        values: (steps + 1,), the objective along the path.
        evaluations: of the objective with its gradient.
        at: `at(parameters)` is the `value` that other parameters have, with no new compilation.
    """

    parameters: PyTree
    value: Estimate
    cases: Estimate
    converged: bool
    path: list[PyTree] = field(repr=False)
    values: np.ndarray = field(repr=False)
    evaluations: int
    at: Callable[[PyTree], Estimate] = field(repr=False)


class _Point(NamedTuple):
    """A vector, what is climbed there and its slope, and each case's value."""

    vector: np.ndarray
    height: float
    slope: np.ndarray
    cases: np.ndarray

    @property
    def reach(self) -> np.ndarray:
        """Each entry's own size, which is at least that of the start."""
        return np.maximum(abs(self.vector), 1)


def _value_and_gradient(
    objective: Callable, arguments: tuple, parameters: PyTree, key: tuple, softness: Array | None
) -> tuple[tuple[Array, Array], PyTree]:
    def merit(parameters: PyTree) -> tuple[Array, Array]:
        result = objective(parameters, *key, *arguments)
        try:
            cases = jnp.ravel(jnp.asarray(result, float))
        except (TypeError, ValueError):
            raise InputError(
                "The objective must return a number, or one for each case; got a "
                f"{type(result).__name__}. Return its `snr`, say."
            ) from None
        if softness is None:
            return cases.mean(), cases
        return -softness * jax.nn.logsumexp(-cases / softness), cases

    return eqx.filter_value_and_grad(merit, has_aux=True)(parameters)


_remembered = eqx.filter_jit(_value_and_gradient)


class _Search:
    """The objective on a space's vectors, and the path taken."""

    def __init__(self, objective: Callable, arguments: tuple, space: Space, worst: bool) -> None:
        self.objective, self.arguments, self.space = objective, arguments, space
        self.softness, self.overall = (1.0, np.min) if worst else (None, np.mean)
        self.path, self.values, self.evaluations = [], [], 0
        self.compiled: Callable | None = None

    def _call(self, *inputs: Any) -> Any:
        if hasattr(self.objective, "lower"):
            return _remembered(self.objective, self.arguments, *inputs)
        if self.compiled is None:
            # Traced afresh, a function cannot hold stale values of the variables that it reads.
            # Its arrays become arguments, since large constants are slow to compile.
            converted = eqx.filter_closure_convert(
                functools.partial(_value_and_gradient, self.objective, self.arguments), *inputs
            )
            self.compiled = eqx.filter_jit(converted)
        return self.compiled(*inputs)  # pyright: ignore[reportOptionalCall]

    def at(self, vector: np.ndarray, *key: PRNGKeyArray) -> _Point:
        self.evaluations += 1
        softness = None if self.softness is None else as_floats(self.softness)
        (height, cases), gradient = self._call(self.space.parameters(vector), key, softness)
        return _Point(vector, float(height), self.space.slope(gradient), np.asarray(cases, float))

    def record(self, point: _Point) -> _Point:
        if not (np.isfinite(point.cases).all() and np.isfinite(point.slope).all()):
            where = f"after {len(self.path)} steps" if self.path else "at the start"
            raise InputError(
                f"The objective or its gradient is not finite {where}. Check the bounds."
            )
        self.path.append(point.vector)
        self.values.append(float(self.overall(point.cases)))
        return point

    def nudge(self, point: _Point) -> _Point:
        """A start with no slope at all may be a minimum, or the gradient may have been cut."""
        step = 0.05 * np.cos(np.arange(point.vector.size))
        trials = [self.at(self.space.project(point.vector + side * step)) for side in (1, -1)]
        if not any(trial.slope.any() for trial in trials):
            raise InputError(
                "The objective has no gradient at or near the start. Check that it uses its "
                "parameters, and does not round them."
            )
        best = max(point, *trials, key=lambda one: one.height)
        return point if best is point else self.record(best)

    def steepness(self, point: _Point) -> float:
        """What the height would gain if the parameters moved uphill by their own size."""
        return float(np.linalg.norm(self.space.tangent(point.vector, point.slope) * point.reach))

    def climb(self, point: _Point, steps: int, tolerance: float) -> tuple[_Point, bool]:
        """Projected L-BFGS. Returns where it ended, and whether it converged."""
        space, state, size = self.space, None, abs(point.height) or 1.0
        # One of an array's n entries bends the objective about 1/n as much as all of them do.
        unit = np.sqrt(space.peers)
        while self.steepness(point) > tolerance * abs(point.height):
            if len(self.path) > steps:
                return point, False
            fresh, vector = state is None, as_floats(point.vector / unit)
            uphill = space.tangent(point.vector, point.slope) * unit / size
            state = _quasi_newton_start(vector) if fresh else state
            downhill, state = _quasi_newton(as_floats(-uphill), state, vector)
            direction = unit * (uphill if fresh else -np.asarray(downhill, float))
            if fresh:
                direction *= 0.3 / abs(direction / point.reach).max()
            # Entries that press on a bound stay on it, or a budget's shift would lift them off.
            found = self._line_search(space.holding(point.vector, uphill == 0), point, direction)
            if found is None and fresh:
                # No step gains more than rounding hides. The top itself may have the height 0.
                size = max(abs(point.height), self.values[-1] - self.values[0])
                return point, self.steepness(point) <= _LENIENCE * tolerance * size
            if found is None:
                state = None
            else:
                point = self.record(found)
        return point, True

    def _line_search(self, space: Space, point: _Point, direction: np.ndarray) -> _Point | None:
        if not np.isfinite(direction).all():
            return None
        direction = space.tangent(point.vector, direction)
        if not point.slope @ direction > 0:
            return None
        length = min(1.0, 3 / abs(direction / point.reach).max())
        for _ in range(12):
            trial = self.at(space.project(point.vector + length * direction))
            move, gain = trial.vector - point.vector, trial.height - point.height
            promised, ahead = point.slope @ move, trial.slope @ move
            # Near the top the values are level to rounding, and only the slope shows progress.
            level = gain > -_ROUNDING * abs(point.height) and abs(ahead) < 0.9 * promised
            if np.isfinite(ahead + gain) and (gain > 1e-4 * abs(promised) or level):
                return trial
            length *= 0.3
        return None

    def wander(
        self, point: _Point, key: PRNGKeyArray, steps: int, rule: optax.GradientTransformation
    ) -> _Point:
        """A stochastic ascent, with a new key for each step."""
        state, update = jax.jit(rule.init)(as_floats(point.vector)), jax.jit(rule.update)
        for step in range(steps):
            change, state = update(as_floats(-point.slope), state, as_floats(point.vector))
            vector = self.space.project(point.vector + np.asarray(change, float))
            point = self.record(self.at(vector, jax.random.fold_in(key, step)))
        return point

    def is_level(self, samples: list[_Point], tolerance: float) -> bool:
        """Whether the mean slope at one vector is within 4 standard errors or a tolerance of 0."""
        slopes = np.array([sample.slope for sample in samples])
        mean = samples[0]._replace(slope=slopes.mean(0))
        free = self.space.tangent(mean.vector, mean.slope) != 0
        error = np.linalg.norm(slopes.std(0, ddof=1) * mean.reach * free) / len(samples) ** 0.5
        # In many dimensions the noise's own length hardly varies.
        spread = 1 + 3 / max(free.sum(), 1) ** 0.25
        return bool(self.steepness(mean) <= max(spread * error, tolerance * abs(mean.height)))

    def judge(self, samples: list[_Point]) -> tuple[Estimate, Estimate]:
        """The objective and its cases, from one exact evaluation or from random ones."""
        values = np.array([sample.cases for sample in samples])
        cases, mean = (
            Estimate.from_samples(part, "the objective on fresh keys")
            if len(part) > 1
            else Estimate.exact(part[0], "the objective's own value")
            for part in (values, values.mean(1))
        )
        return mean if self.softness is None else cases[cases.value.argmin()], cases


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
            such as lesions, sites or body sizes. It is compiled afresh in each call, unless it
            is under `jit` already.
        lower, upper: bounds, laid out like `start`. One number may stand for a whole part, and a
            dict may leave out keys.
        budget: laid out likewise: the total to which all of a part's entries must add up. They
            are not negative unless `lower` allows it.
        over: whether the cases' "mean" counts, or the "worst" of them.
        key: for a random objective, which is then `objective(parameters, key, *arguments)`.
        steps: the most steps. A random objective takes them all.
        tolerance: converged when the parameters' change by their own size would change the
            objective by this share, at the present slope.
        rule: an optax optimizer for a random objective, which sees each parameter in units of its
            own size; by default Adam with a decaying rate. Other objectives use L-BFGS.
    """
    if over not in ("mean", "worst"):
        raise InputError(f'over must be "mean" or "worst"; got {over!r}.')
    if not 0 < tolerance < 1:
        raise InputError(f"The tolerance must be above 0 and below 1; got {tolerance}.")
    if rule is not None and key is None:
        raise InputError("A rule is for a random objective, which needs a key too.")
    steps, worst = whole_number("steps", steps), over == "worst"
    space = Space(start, lower, upper, budget)
    search = _Search(objective, arguments, space, worst)
    keys = [] if key is None else list(jax.random.split(key, _FRESH_KEYS + 2))
    point = search.record(search.at(space.start, *keys[:1]))

    def sampled(vector: np.ndarray) -> list[_Point]:
        return [search.at(vector, one) for one in keys[2:]] or [search.at(vector)]

    def softened(point: _Point, share: float) -> _Point:
        search.softness = share * (abs(search.values[-1]) or np.ptp(point.cases) or 1.0)
        return search.at(point.vector, *keys[:1])

    converged = False
    if keys:
        point = softened(point, _SOFTNESS[0]) if worst else point
        rule = rule or optax.adam(optax.cosine_decay_schedule(0.05, steps))
        point = search.wander(point, keys[1], steps, rule)
        samples = sampled(point.vector)
        converged = search.is_level(samples, _LENIENCE * tolerance)
    else:
        point = point if point.slope.any() else search.nudge(point)
        for share in _SOFTNESS if worst else ():
            point, converged = search.climb(softened(point, share), steps, 10 * tolerance)
        if not worst:
            point, converged = search.climb(point, steps, tolerance)
        samples = [point]
    path = [space.parameters(vector) for vector in search.path]
    return Optimum(
        path[-1],
        *search.judge(samples),
        converged,
        path,
        np.array(search.values),
        search.evaluations,
        lambda parameters: search.judge(sampled(space.vector(parameters)))[0],
    )
