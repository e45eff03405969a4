"""The machine's memory, and the refusal of a job that needs more. It loads no JAX."""

import functools
import os
from pathlib import Path

from ..records import InputError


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


def check_fits(needed: float, memory: float, what: str) -> None:
    """Refuse a job that needs more bytes than there are."""
    if needed > memory:
        raise InputError(
            f"{what} about {needed / 1e9:,.1f} GB of memory, and there are {memory / 1e9:,.1f} GB. "
            "Make the problem smaller, or use a machine with more memory."
        )
