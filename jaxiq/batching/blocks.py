"""NumPy work on a large array, in blocks that fit the cache, on all cores. It loads no JAX."""

import contextvars
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

_BLOCK_VALUES, _MOST_VALUES_AT_ONCE = 2**17, 2**25
# A thread takes as long to start as a block to run. Past a few, they queue for the interpreter.
_BLOCKS_A_THREAD, _MOST_THREADS = 4, 8


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def over_blocks(
    function: Callable[[slice], Any], count: int, values_each: int = 1, least: int = 1
) -> list:
    """`function(block)` in order, for slices that cover `count` items of this many values each.

    A block has `least` items or more. The blocks do not depend on the number of cores, so neither
    does a sum of their results.
    """
    step = max(least, _BLOCK_VALUES // max(values_each, 1))
    results: list = [None] * -(-count // step)
    waiting = iter(range(len(results)))

    def work() -> None:
        try:
            for number in waiting:
                results[number] = function(slice(number * step, min((number + 1) * step, count)))
        finally:
            deque(waiting, 0)  # A failure on one core stops them all.

    worth = count * values_each // (_BLOCKS_A_THREAD * _BLOCK_VALUES)
    room = _MOST_VALUES_AT_ONCE // max(step * values_each, 1)
    helpers = min(worth, room, len(results), cores(), _MOST_THREADS) - 1
    if helpers < 1:
        work()
        return results
    with ThreadPoolExecutor(helpers) as pool:
        others = [pool.submit(contextvars.copy_context().run, work) for _ in range(helpers)]
        work()
    for other in others:
        other.result()
    return results


def in_blocks(function: Callable, images: Any, rank: int) -> Any:
    """A NumPy function from images of `rank` axes to like ones, on a few images at a time."""
    if np.ndim(images) <= rank or np.size(images) <= _BLOCK_VALUES:
        return function(images)
    stack = np.asarray(images).reshape(-1, *images.shape[-rank:])
    first = function(stack[:1])
    results = np.empty((len(stack), *first.shape[1:]), first.dtype)

    def fill(block: slice) -> None:
        results[block] = function(stack[block])

    over_blocks(fill, len(stack), stack[0].size)
    return results.reshape(*images.shape[:-rank], *first.shape[1:])
