"""A boundary that XLA's fusion respects on a CPU, where it ignores `optimization_barrier`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree

from .varying import varying_as


def apart(function: Callable, *operands: PyTree) -> PyTree:
    """`function(*operands)`, with its operands and its results each computed once and stored.

    XLA would compute them afresh for every use, often in a loop that it cannot vectorize.
    """

    def unused(*operands: PyTree) -> PyTree:
        like = jax.eval_shape(function, *operands)
        return jax.tree.map(lambda one: varying_as(jnp.zeros(one.shape, one.dtype), one), like)

    def on_cpu(*operands: PyTree) -> PyTree:
        # The compiler cannot see that the condition holds, and so keeps the branch whole.
        return lax.cond(lax.optimization_barrier(np.True_), function, unused, *operands)

    def elsewhere(*operands: PyTree) -> PyTree:
        return lax.optimization_barrier(function(*lax.optimization_barrier(operands)))

    return (on_cpu if jax.default_backend() == "cpu" else elsewhere)(*operands)
