"""Every feature, cold and warm, at a small size, the usual one and ten times it, on odd shapes.

Name `python` or `commands` to run one half, and after it any jobs of that half. Growth is the
warm time at ten times the usual size over that at the usual size.
"""

import sys
import tempfile

import jax
import numpy as np
from jobs import detection, events, files, imaging, statistics  # noqa: F401
from jobs.commands import COMMANDS
from jobs.inputs import JOBS
from timing import process, seconds

MOST_GROWTH = 12


def line(name, sizes, times, *more):
    cells = (
        f"{size:>10,} {cold:6.2f} {warm:8.4f}"
        for size, (cold, warm) in zip(sizes, times, strict=True)
    )
    print(f"{name:21}", *cells, f"{times[2][1] / times[1][1]:6.1f}", *more, sep=" |", flush=True)


def cold_and_warm(function):
    """The first call's seconds, and the least of at least 3 more that fill half a second."""
    cold, times = seconds(function)[0], []
    while sum(times) < 0.5 or (len(times) < 3 and sum(times) < 3):
        times.append(seconds(function)[0])
    return cold, min(times)


def ten_inputs(job, size):
    """The warm seconds of a job on ten different inputs, with all its results kept."""
    calls = [np.atleast_1d(job(size))[0] for _ in range(10)]
    return cold_and_warm(lambda: [jax.block_until_ready(call()) for call in calls])[1]


def in_python(names):
    for name in names or JOBS:
        job, small, usual = JOBS[name]
        sizes = small, usual, 10 * usual
        calls = [np.atleast_1d(job(size)) for size in sizes]
        times = [cold_and_warm(own) for own, *_ in calls]
        (_, one), (_, ten) = times[1:]
        notes = [f"{cold_and_warm(peer)[1] / one:4.1f} times its peer" for peer in calls[1][1:]]
        # One input, used again and again, can stay in the cache. Ten of them show if that is why.
        if ten > MOST_GROWTH * one:
            notes.append(f" {10 * ten / ten_inputs(job, usual):.1f} against ten inputs")
        line(name, sizes, times, *notes)


def commands(names):
    """Whole processes, with figures. A second run finds the first one's compilations."""
    for name in names or COMMANDS:
        words, small, usual = COMMANDS[name]
        sizes, times = (small, usual, 10 * usual), []
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                run = "-m", "jaxiq", name, *words(size), "--out", f"{folder}/out"
                times.append(
                    [process(*run, JAX_COMPILATION_CACHE_DIR=f"{folder}/c")[0] for _ in "ab"]
                )
        line(f"jaxiq {name}", sizes, times)


if __name__ == "__main__":
    print(f"{'job':21}", *[f"{'size':>10} {'cold s':>6} {'warm s':>8}"] * 3, "growth", sep=" |")
    for half, run in {"python": in_python, "commands": commands}.items():
        if sys.argv[1:2] in ([], [half]):
            run(sys.argv[2:])
