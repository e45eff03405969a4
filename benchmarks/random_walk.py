"""The standard ideal observer for lumpy images: random-walk Metropolis, compiled with numba.

It follows Kupinski and others (2003), with births and deaths so that it is not told the number of
lumps, and averages the background-known likelihood ratio (Caucci and Barrett's eq. 22).
"""

import numba
import numpy as np

SLOTS = 64


@numba.njit(fastmath=True)
def _profiles(out, y, x, variance, peak):
    for i in range(out.shape[1]):
        out[0, i] = peak * np.exp(np.float32(-((i + 0.5 - y) ** 2) / (2 * variance)))
        out[1, i] = np.exp(np.float32(-((i + 0.5 - x) ** 2) / (2 * variance)))


@numba.njit(fastmath=True)
def _swap(residual, old, new, out):
    """Put one lump in another's place. Returns the sum of squares of the new residual."""
    total = np.float32(0)
    for i in range(len(residual)):
        for j in range(len(residual)):
            value = residual[i, j] + old[0, i] * old[1, j] - new[0, i] * new[1, j]
            out[i, j] = value
            total += value * value
    return total


@numba.njit(fastmath=True)
def _walk(image, signal, start, mean_count, variance, peak, steps, seed):
    np.random.seed(seed)
    side, count = len(image), len(start)
    centres = np.zeros((SLOTS, 2))
    centres[:count] = start
    shapes = np.zeros((SLOTS, 2, side), np.float32)
    nothing, new = np.zeros((2, side), np.float32), np.zeros((2, side), np.float32)
    residual, trial = image.copy(), image.copy()
    for k in range(count):
        _profiles(shapes[k], centres[k, 0], centres[k, 1], variance, peak)
        _swap(residual, nothing, shapes[k], residual)
    misfit = _swap(residual, nothing, nothing, trial)
    half_energy = (signal * signal).sum() / 2
    ratio, total = np.exp((signal * residual).sum() - half_energy), 0.0
    for step in range(steps):
        kind = np.random.random()
        birth, death = kind < 0.1, kind > 0.9
        k = count if birth else int(np.random.random() * count)
        y, x, odds = 0.0, 0.0, 1.0
        if birth:
            y, x = side * np.random.random(), side * np.random.random()
            odds = mean_count / (count + 1)
        elif death:
            odds = count / mean_count
        else:
            y, x = centres[k, 0] + 0.7 * np.random.randn(), centres[k, 1] + 0.7 * np.random.randn()
        if (count < SLOTS if birth else count > 0) and 0 <= y < side and 0 <= x < side:
            if not death:
                _profiles(new, y, x, variance, peak)
            after = _swap(
                residual, nothing if birth else shapes[k], nothing if death else new, trial
            )
            if np.log(np.random.random() / odds) < (misfit - after) / 2:
                residual, trial, misfit = trial, residual, after
                count += int(birth) - int(death)
                centres[k, 0] = centres[count, 0] if death else y
                centres[k, 1] = centres[count, 1] if death else x
                source = shapes[count] if death else new
                for i in range(side):
                    shapes[k, 0, i], shapes[k, 1, i] = source[0, i], source[1, i]
                overlap = np.float32(0)
                for i in range(side):
                    for j in range(side):
                        overlap += signal[i, j] * residual[i, j]
                ratio = np.exp(overlap - half_energy)
        if step >= steps // 10:
            total += ratio
    return np.log(total / (steps - steps // 10))


@numba.njit(parallel=True)
def log_ratios(images, signal, mean_count, variance, peak, steps):
    """log Λ of square float32 images in noise of deviation 1, from a start with no lumps."""
    out = np.empty(len(images))
    for i in numba.prange(len(images)):
        out[i] = _walk(images[i], signal, np.zeros((0, 2)), mean_count, variance, peak, steps, i)
    return out
