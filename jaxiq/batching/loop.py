"""The one Monte Carlo loop."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from ..records import InputError

__all__ = ["monte_carlo"]

_WIDEST_BATCH = 128


@eqx.filter_jit
def _run_batch(
    function: Callable, key: PRNGKeyArray, indices: Array, cases: tuple, shared: tuple
) -> PyTree:
    def one(index: Array, case: tuple) -> PyTree:
        return function(jax.random.fold_in(key, index), *case, *shared)

    return jax.vmap(one)(indices, cases)


def monte_carlo(
    function: Callable,
    key: PRNGKeyArray,
    cases: int | PyTree,
    *shared: Any,
    batch_size: int | None = None,
    bytes_each: float = 0,
    label: str = "realizations",
    finish: Callable[[np.ndarray, PyTree], PyTree] | None = None,
    total: bool = False,
) -> PyTree:
    """Run a JAX function on many cases, in compiled batches.

    Args:
        function: `function(key, *shared)` if `cases` is a count, or else
            `function(key, case, *shared)`. Case i gets a key that depends only on `key` and i.
            Pass the same function again to reuse its compilation.
        cases: a count, or a pytree of arrays whose first axis runs over the cases.
        shared: pytrees common to all cases. Their arrays are traced; all else is static.
        batch_size: the most cases that a device runs at once. By default it follows from
            `bytes_each` and the device's memory.
        bytes_each: the working memory that one case needs.
        label: what the progress bar calls the cases.
        finish: `finish(indices, outputs)` runs in NumPy on each batch, and its result
            stands for the outputs.
        total: add up the batches' results, in place of joining them along the first axis.
            With a `finish` that sums over its batch, memory does not grow with the count.

    Returns:
        A pytree of NumPy arrays: (cases, ...) each, or the totals.
    """
    counted = isinstance(cases, int | np.integer)
    count = int(cases) if counted else len(jax.tree.leaves(cases)[0])
    if count < 1:
        raise InputError(f"The number of {label} must be at least 1; got {count}.")
    widest = batch_size or int(np.clip(2**29 // max(bytes_each, 1), 1, _WIDEST_BATCH))
    size = -(-count // -(-count // widest))
    inputs = () if counted else (jax.tree.map(np.asarray, cases),)
    results = []
    for start in range(0, count, size):
        indices = np.minimum(np.arange(start, start + size, dtype=np.int32), count - 1)
        batch = jax.tree.map(lambda leaf, indices=indices: leaf[indices], inputs)
        outputs = _run_batch(function, key, indices, batch, shared)
        kept = count - start
        outputs = jax.tree.map(lambda leaf, kept=kept: np.asarray(leaf)[:kept], outputs)
        results.append(finish(indices[:kept], outputs) if finish else outputs)
        if total and len(results) == 2:
            results = [jax.tree.map(np.add, *results)]
    return results[0] if total else jax.tree.map(lambda *parts: np.concatenate(parts), *results)
