"""This process's devices: how many cases each can hold, and one batch spread over them."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PRNGKeyArray, PyTree

from ..records import InputError
from .lanes import WIDEST_LANE, Program, even_width, lanes, widest_filled
from .threefry import folded_keys

_CPU_BYTES, _LEAST_CPU_BYTES_EACH = 2**29, 2**27
_WIDEST_ON_GPU, _WIDEST_UNMEASURED = 4096, 512
_SPLIT, _WHOLE = PartitionSpec("cases"), PartitionSpec()


@functools.cache
def host_memory() -> int:
    """The bytes of this machine's memory, or of its container's or batch job's share."""
    import psutil

    limits, groups = [psutil.virtual_memory().total], Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controller, name = line.split(":", 2)
        file = "memory.limit_in_bytes" if controller else "memory.max"
        for group in (Path(name), *Path(name).parents):
            path = Path(f"/sys/fs/cgroup/{controller}/{group}/{file}")
            if os.access(path, os.R_OK) and (limit := path.read_text().strip()).isdecimal():
                limits.append(int(limit))
    return min(limits)


def device_memory() -> int:
    """The bytes that the default device can hold."""
    device = jax.local_devices()[0]
    limit = None if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit")
    return limit or host_memory()


def check_fits(needed: float, memory: float, what: str) -> None:
    """Refuse a job that needs more bytes than there are."""
    if needed > memory:
        raise InputError(
            f"{what} about {needed / 1e9:,.1f} GB of memory, and there are {memory / 1e9:,.1f} GB. "
            "Make the problem smaller, or use a machine with more memory."
        )


def _bytes(tree: PyTree) -> int:
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(tree))


def plan(
    share: int, batch_size: int | None, bytes_each: float, shared: PyTree, label: str
) -> tuple[tuple[Any, ...], int]:
    """The devices to use, and the cases that each runs at once, for this process's `share`.

    A single CPU device is listed once for each core that it runs on.
    """
    devices, common, each = jax.local_devices(), _bytes(shared), max(bytes_each, 1)
    on_cpu, memory = devices[0].platform == "cpu", device_memory()
    check_fits(common + each, memory, f"Each of the {label} needs")
    if on_cpu:
        devices = devices * min(lanes(), share)
        # CPU devices share one memory, and a narrow batch stays in the caches.
        devices = devices[: max(1, int(memory / 2 // (common + each)))]
        room = (memory / len(devices) - common) / 2
        modest = max(_CPU_BYTES / len(devices), _LEAST_CPU_BYTES_EACH)
        widest = widest_filled(int(min(modest // each, WIDEST_LANE)))
    else:
        room = (memory - common) / 2
        widest = _WIDEST_ON_GPU if bytes_each else _WIDEST_UNMEASURED
    widest = max(1, int(min(batch_size or widest, room // each)))
    return tuple(devices), even_width(-(-share // len(devices)), widest)


def _run_batch(
    function: Callable, shared: tuple, mesh: Mesh | None, keys: PRNGKeyArray, cases: tuple
) -> PyTree:
    arrays, rest = eqx.partition((function, shared), eqx.is_array)

    def share(arrays: PyTree, keys: PRNGKeyArray, cases: tuple) -> PyTree:
        function, shared = eqx.combine(arrays, rest)
        return jax.vmap(lambda key, case: function(key, *case, *shared))(keys, cases)

    if mesh is None:
        return share(arrays, keys, cases)
    # Each device runs its own share, with its own loops and no communication.
    spread = jax.shard_map(
        share, mesh=mesh, in_specs=(_WHOLE, _SPLIT, _SPLIT), out_specs=_SPLIT, check_vma=False
    )
    return spread(arrays, keys, cases)


def launcher(
    function: Callable, key: PRNGKeyArray, cases: tuple, shared: tuple, devices: tuple[Any, ...]
) -> Callable[..., list[PyTree]]:
    """A function that starts the cases of given indices, and returns their outputs in parts."""
    mesh = None
    if len(set(devices)) > 1:
        mesh = Mesh(np.array(devices), ("cases",))
        arrays, rest = eqx.partition((function, shared), eqx.is_array)
        arrays = jax.device_put(arrays, NamedSharding(mesh, _WHOLE))
        function, shared = eqx.combine(arrays, rest)

    count = len(devices) if mesh is None else 1
    program = Program(_run_batch, (function, shared, mesh), count > 1)

    def own(indices: np.ndarray) -> tuple:
        return folded_keys(key, indices), jax.tree.map(lambda leaf: leaf[indices], cases)

    def launch(indices: np.ndarray, compile_only: bool = False) -> list[PyTree]:
        calls = [own(part) for part in np.split(indices, count)]
        return [program.compile(*calls[0])] if compile_only else program.on_lanes(calls)

    return launch
