"""One CPU device on all its cores: a share of the batch for each.

XLA splits each operation among its threads, so the data travel between the cores' caches at every
step. A whole computation on each core is nearly twice as fast, and computations that are started
from different threads run side by side.
"""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PyTree

from ..arrays import is_traced

_VECTOR, _FEW = 8, 32
WIDEST_LANE = 104
_ONE_CORE = ContextVar("one_core", default=False)
_SAFE: WeakKeyDictionary = WeakKeyDictionary()


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_cores() -> int:
    """How many cores the computation that is now being compiled has to itself."""
    return 1 if _ONE_CORE.get() else cores() // jax.local_device_count()


def lanes() -> int:
    """How many computations to run at once on the default device."""
    return cores() if jax.default_backend() == "cpu" and jax.local_device_count() == 1 else 1


def even_width(count: int, widest: int) -> int:
    """The width of the fewest equal batches that hold `count` cases."""
    size = -(-count // -(-count // widest))
    # Kernels vectorize over the batch, so 104 cases take less time than 100.
    return min(size + -size % _VECTOR, widest) if size > _FEW else size


@functools.cache
def _thread(lane: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, f"jaxiq-lane-{lane}")


@functools.cache
def _jitted(function: Callable, one_core: bool) -> Any:
    @functools.wraps(function)
    def joined(arrays: list, others: tuple, structure: Any) -> PyTree:
        return function(*structure.unflatten(eqx.combine(arrays, list(others))))

    del joined.__wrapped__
    options = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"} if one_core else None
    return jax.jit(joined, static_argnums=(1, 2), compiler_options=options)


@contextlib.contextmanager
def _call(function: Callable, arguments: tuple, one_core: bool) -> Iterator[tuple[Any, tuple]]:
    """The jitted function and its arguments, with arrays traced and all else static."""
    leaves, structure = jax.tree.flatten(arguments)
    arrays, others = eqx.partition(leaves, eqx.is_array)
    before = _ONE_CORE.set(one_core)
    try:
        yield _jitted(function, one_core), (arrays, tuple(others), structure)
    finally:
        _ONE_CORE.reset(before)


def start(
    function: Callable, arguments: tuple, one_core: bool = False, compile_only: bool = False
) -> PyTree:
    """Run a function as `eqx.filter_jit` would, but without waiting for the result."""
    with _call(function, arguments, one_core) as (jitted, call):
        return jitted.lower(*call).compile() if compile_only else jitted(*call)


def _may_run_beside_itself(function: Callable, arguments: tuple) -> bool:
    """Whether several runs at once are safe on a CPU.

    A batched LAPACK routine waits, on one of XLA's threads, for work that it gave to the others.
    With one such routine on every thread, they wait for ever.
    """
    with _call(function, arguments, True) as (jitted, call):
        traced = jitted.trace(*call)
        if traced.jaxpr not in _SAFE:
            _SAFE[traced.jaxpr] = "@lapack_" not in traced.lower().as_text()
        return _SAFE[traced.jaxpr]


def start_on_lanes(function: Callable, calls: Sequence[tuple]) -> list[PyTree]:
    """Start `function(*arguments)` for each of the calls, a core each, and do not wait."""
    double = jax.config.jax_enable_x64  # pyright: ignore[reportAttributeAccessIssue]

    def elsewhere(arguments: tuple) -> PyTree:
        with jax.enable_x64(double):
            return start(function, arguments, True)

    if len(calls) == 1 or not _may_run_beside_itself(function, calls[0]):
        return [start(function, arguments, len(calls) > 1) for arguments in calls]
    # The first call compiles for all.
    first = start(function, calls[0], True)
    others = [_thread(lane).submit(elsewhere, call) for lane, call in enumerate(calls[1:])]
    return [first, *(other.result() for other in others)]


def across_cores(function: Callable, operands: tuple, batch: Array, rank: int, widest: int) -> Any:
    """`function(*operands, batch)`, compiled, for a function that maps over leading axes.

    On a CPU the batch (..., *case), whose cases have `rank` axes, is dealt out to the cores, at
    most `widest` cases at a time.
    """
    leading = batch.shape[: max(batch.ndim - rank, 0)]
    count = math.prod(leading)
    if count < 2 or is_traced(operands, batch) or _inside_trace() or jax.default_backend() != "cpu":
        return start(function, (*operands, batch))
    cases = np.asarray(batch).reshape(count, *batch.shape[len(leading) :])
    used = min(lanes(), count)
    size = min(even_width(-(-count // used), max(widest, 1)), count)
    # The last batch is moved back to end with the cases, so that all have one shape.
    starts = np.minimum(np.arange(0, count + -count % (used * size), size), count - size)
    rounds, results = starts.reshape(-1, used), None

    def launch(firsts: np.ndarray) -> list[PyTree]:
        return start_on_lanes(function, [(*operands, cases[at : at + size]) for at in firsts])

    running = launch(rounds[0])
    for number, firsts in enumerate(rounds, 1):
        finishing, running = running, launch(rounds[number]) if number < len(rounds) else []
        for first, part in zip(firsts, finishing, strict=True):
            if results is None:
                results = jax.tree.map(lambda a: _aligned((count, *a.shape[1:]), a.dtype), part)
            for whole, piece in zip(jax.tree.leaves(results), jax.tree.leaves(part), strict=True):
                whole[first : first + size] = piece
    return jax.tree.map(lambda a: jax.device_put(a.reshape(*leading, *a.shape[1:])), results)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array on a 64-byte boundary, which JAX takes over without a copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _inside_trace() -> bool:
    """Whether even an operation on constants would be traced, as it is under `jit`."""
    return is_traced(jax.device_put(np.int32(0)))
