"""A boundary that XLA's fusion respects on a CPU, where it ignores `optimization_barrier`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from .varying import varying_as


def apart(always: Array, function: Callable, *operands: PyTree) -> PyTree:
    """`function(*operands)`, with its operands and its results each computed once and stored.

    XLA would compute them afresh for every use, often in a loop that it cannot vectorize.
    `always` is a condition that holds, but that the compiler cannot see through.
    """

    def unused(*operands: PyTree) -> PyTree:
        like = jax.eval_shape(function, *operands)
        return jax.tree.map(lambda one: varying_as(jnp.zeros(one.shape, one.dtype), one), like)

    def on_cpu(*operands: PyTree) -> PyTree:
        return lax.cond(always, function, unused, *operands)

    def elsewhere(*operands: PyTree) -> PyTree:
        return lax.optimization_barrier(function(*lax.optimization_barrier(operands)))

    return (on_cpu if jax.default_backend() == "cpu" else elsewhere)(*operands)
