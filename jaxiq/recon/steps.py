"""Any reconstruction as a loop, so that one run can score every iteration."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, PyTree

__all__ = ["Steps"]


class Steps(NamedTuple):
    """An iterative reconstruction of one data set, taken apart.

    A reconstruction that has `iterations` and a method `steps()` is scored at every iteration.

    Attributes:
        start: from data to the first estimate and a pytree of what the steps need of the data.
        step: from an estimate and that pytree to the next estimate.
        finish: from an estimate to the image that is shown.
    """

    start: Callable[[Array], tuple[Array, PyTree]]
    step: Callable[[Array, PyTree], Array]
    finish: Callable[[Array], Array]


def iterations_of(reconstruction: Any) -> int | None:
    """The number of iterations, or None for a plain function of the data."""
    return reconstruction.iterations if hasattr(reconstruction, "steps") else None


def steps_of(reconstruction: Any) -> Steps:
    """The reconstruction's own steps. A plain function does all its work in `start`."""
    if iterations_of(reconstruction):
        return reconstruction.steps()
    return Steps(lambda data: (reconstruction(data), None), lambda x, _: x, lambda x: x)


def each_iteration(
    reconstruction: Any, data: Array, readout: Callable, per_iteration: PyTree = None
) -> Any:
    """`readout(image, per_iteration[k])` for each iteration k of one data set, stacked."""
    start, step, finish = steps_of(reconstruction)
    first, context = start(data)

    def iteration(estimate: Array, item: PyTree) -> tuple[Array, Any]:
        estimate = step(estimate, context)
        return estimate, readout(finish(estimate), item)

    return jax.lax.scan(iteration, first, per_iteration, iterations_of(reconstruction) or 1)[1]
