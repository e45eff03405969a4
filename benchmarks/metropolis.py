"""50 Ising fields of 128×128 for 1,000 sweeps, against Metropolis loops in numba on all cores."""

import jax
import numba
import numpy as np
from timing import seconds

from jaxiq.objects import IsingField

FIELDS, SIDE, LEVELS, SWEEPS = 50, 128, 8, 1000


@numba.njit(inline="always")
def gain(image, y, x, new):
    old, total = image[y, x], 1  # the pixel itself is counted below as an equal neighbour
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            total += (image[y + dy, x + dx] == new) - (image[y + dy, x + dx] == old)
    return total if new != old else 0


@numba.njit(parallel=True)
def plain_loop(images, chances, sweeps):
    """NumPy's generator, a table of acceptances, and a frame in place of tests for the edge."""
    for field in numba.prange(len(images)):
        image = images[field]
        for _ in range(sweeps):
            for y in range(1, SIDE + 1):
                for x in range(1, SIDE + 1):
                    scaled = np.random.random() * LEVELS
                    new = int(scaled)
                    if scaled - new < chances[gain(image, y, x, new) + 8]:
                        image[y, x] = new


@numba.njit(parallel=True)
def tuned_loop(images, chances, sweeps):
    """The same with a linear congruential generator, about the cheapest there is."""
    limits = (np.minimum(chances, 1.0) * 2.0**32).astype(np.uint64)
    for field in numba.prange(len(images)):
        image, state = images[field], np.uint64(np.random.randint(2**62))
        for _ in range(sweeps):
            for y in range(1, SIDE + 1):
                for x in range(1, SIDE + 1):
                    state = state * np.uint64(6364136223846793005) + np.uint64(1)
                    new = np.int64(state >> np.uint64(61))
                    chance = (state >> np.uint64(29)) & np.uint64(2**32 - 1)
                    if chance < limits[gain(image, y, x, new) + 8]:
                        image[y, x] = new


def main():
    field = IsingField(-0.9, (SIDE, SIDE), LEVELS)
    cold, _ = seconds(field.sample, jax.random.key(0), FIELDS, SWEEPS)
    ours, images = seconds(field.sample, jax.random.key(1), FIELDS, SWEEPS)
    print(f"{'':28}{'seconds':>8}{'ratio':>7}{'equal neighbours':>18}")
    print(f"{'jaxiq':28}{ours:8.2f}{'':7}{field.equal_share(images).mean():18.4f}")
    print(f"{'jaxiq, with compilation':28}{cold:8.2f}")
    chances = np.exp(float(field.coupling) * np.arange(-8, 9))
    start = np.random.default_rng(0).integers(LEVELS, size=(FIELDS, SIDE, SIDE), dtype=np.int8)
    for name, loop in (("plain", plain_loop), ("tuned", tuned_loop)):
        framed = np.pad(start, ((0, 0), (1, 1), (1, 1)), constant_values=-1)
        loop(framed, chances, 0)
        peer, _ = seconds(loop, framed, chances, SWEEPS)
        share = field.equal_share(framed[:, 1:-1, 1:-1]).mean()
        label = f"numba, {name}, {numba.get_num_threads()} threads"
        print(f"{label:28}{peer:8.2f}{peer / ours:7.1f}{share:18.4f}")


if __name__ == "__main__":
    main()
