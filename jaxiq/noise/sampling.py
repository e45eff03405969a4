"""Noise measured from repeated images. NumPy only.

The mean image is subtracted, which removes all common structure, and squares are divided by one
less than the number of images, which undoes the noise that goes with it. For two images this is
the difference-image method (Rahmim and Tang 2013, section 5.1).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, stdtrit

from ..arrays import divide
from ..records import Estimate, InputError
from .backend import finite_arrays, group_sums, spacings
from .metrics import NoiseMetrics, check_region, roughness
from .spectra import Spectrum

# With fewer images than this, the spread between images says too little about the error.
_FEWEST_FOR_JACKKNIFE = 8
_CHUNK_VALUES = 2**16


@dataclass(frozen=True)
class MeasuredNPS:
    """A noise power spectrum from repeated images, in value² mm² (mm³ in 3-D).

    Attributes:
        spectrum: on the images' Fourier grid. It integrates to the mean voxel variance.
        frequency_per_mm: (rings,), in cycles/mm, from zero to the Nyquist frequency.
        radial: (rings,), the mean over each ring.
    """

    spectrum: Spectrum
    frequency_per_mm: np.ndarray
    radial: Estimate


def chi_square_estimate(value: Any, freedom: Any, method: str) -> Estimate:
    """A variance whose estimate is distributed as chi-square with these degrees of freedom."""
    low, high = (value * freedom / chdtri(freedom, tail) for tail in (0.025, 0.975))
    return Estimate(value, value * np.sqrt(2 / freedom), low, high, method)


def positive_estimate(value: Any, error: Any, freedom: int, method: str) -> Estimate:
    """A variance with Student's interval on its logarithm, which follows its skew."""
    factor = np.exp(np.minimum(stdtrit(freedom, 0.975) * divide(error, value), 50))
    return Estimate(value, error, value / factor, value * factor, method)


def _jackknife(squares: np.ndarray) -> Estimate:
    """The variance shown by each image's squared residual (first axis), in closed form."""
    count = len(squares)
    error = squares.std(0, ddof=1) * np.sqrt(count) / (count - 2)
    return positive_estimate(squares.sum(0) / (count - 1), error, count - 1, "jackknife")


def _stack(images: ArrayLike) -> np.ndarray:
    if isinstance(images, list | tuple) and len(shapes := set(map(np.shape, images))) > 1:
        raise InputError(f"The images must all have one size; got {sorted(shapes)}.")
    stack = np.asarray(images)
    if stack.ndim < 2 or len(stack) < 2 or stack.size == 0:
        raise InputError(
            f"Noise cannot be told from structure in an array of shape {stack.shape}. "
            "Give at least two repeated images of one object, along the first axis."
        )
    return stack


def _chunks(stack: np.ndarray) -> Iterator[np.ndarray]:
    """The images in float64, a few at a time."""
    step = max(1, _CHUNK_VALUES // stack[0].size)
    for start in range(0, len(stack), step):
        yield finite_arrays(stack=stack[start : start + step])[1]


def _evenness(variance: np.ndarray, freedom: int) -> np.ndarray:
    """mean(σ²)² / mean(σ⁴) over the last axis: the share of voxels that carry the noise."""
    fourth = (variance**2).mean(-1) / (1 + 2 / freedom)
    return np.minimum(divide(variance.mean(-1) ** 2, fourth, 1), 1)


def _independent_voxels(residuals: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """How many independent voxels a region is worth, from residuals (images, ..., voxels).

    It is Satterthwaite's (tr K)² / tr K², with the correlation taken from the periodogram.
    """
    freedom, axes = len(residuals) - 1, tuple(range(-mask.ndim, 0))
    box = mask[tuple(slice(index.min(), index.max() + 1) for index in np.nonzero(mask))]
    images = np.zeros(residuals.shape[:-1] + box.shape)
    images[..., box] = residuals
    power = (np.abs(np.fft.fftn(images, axes=axes)) ** 2).sum(0)
    whiteness = divide(power.mean(axes) ** 2 * (1 + 1 / freedom), (power**2).mean(axes), 1)
    share = np.minimum(whiteness, 1) * _evenness((residuals**2).sum(0), freedom)
    # The square of an estimated trace is itself too large, by 2 tr K² / freedom.
    return np.maximum(mask.sum() * share - 2 / freedom, 1)


def measured_noise_metrics(
    images: ArrayLike, region: ArrayLike | None = None
) -> NoiseMetrics[Estimate]:
    """The noise metrics of repeated images of one object, with 95% intervals. Two are enough.

    Args:
        images: (realizations, ..., *image). Middle axes, such as iterations, are kept.
        region: a boolean mask, (*image). By default, all of every axis but the first.

    Returns:
        Estimates of shape (...). From 8 images up, intervals come from the spread between
        images. With fewer, and for the ensemble variance, they assume Gaussian noise.
    """
    stack = _stack(images)
    mask = check_region(np.ones(stack.shape[1:], bool) if region is None else region, stack.shape)
    if mask.ndim == stack.ndim:
        raise InputError(
            f"The region has the shape {mask.shape} of the whole stack. "
            "Give at least two repeated images, along an axis before the region's."
        )
    values = stack.reshape(*stack.shape[: -mask.ndim], -1)
    values = values if mask.all() else values.take(np.flatnonzero(mask), -1)
    count = len(values)
    mean = values.mean(0, dtype=np.float64)
    parts = []
    for chunk in _chunks(values):
        noise = chunk - mean
        parts.append((roughness(chunk), roughness(noise), noise.mean(-1) ** 2, (noise**2).mean(-1)))
    spatial, noisy, ensemble, voxel = map(np.concatenate, zip(*parts, strict=True))

    if count >= _FEWEST_FOR_JACKKNIFE:
        noisy, voxel = _jackknife(noisy), _jackknife(voxel)
    else:
        freedom = (count - 1) * _independent_voxels(values - mean, mask)
        method = "chi-square, for Gaussian noise with the correlation seen in the region"
        noisy, voxel = (
            chi_square_estimate(squares.sum(0) / (count - 1), freedom, method)
            for squares in (noisy, voxel)
        )
    error = spatial.std(0, ddof=1) / np.sqrt(count)
    return NoiseMetrics(
        positive_estimate(spatial.mean(0), error, count - 1, "mean over the images"),
        noisy,
        chi_square_estimate(ensemble.sum(0) / (count - 1), count - 1, "chi-square"),
        voxel,
    )


def _places_in_half(shape: tuple[int, ...]) -> np.ndarray:
    """Where a flat `rfftn` holds each centred frequency, or its opposite, which has its power."""
    index = np.ix_(*(np.arange(n) - n // 2 for n in shape))
    side, half = np.where(index[-1] < 0, -1, 1), (*shape[:-1], shape[-1] // 2 + 1)
    return np.ravel_multi_index([side * along for along in index], half, "wrap")


def measured_nps(images: ArrayLike, spacing_mm: ArrayLike) -> MeasuredNPS:
    """The noise power spectrum of repeated images of one object. Two are enough.

    It is the mean periodogram of the images less their mean, with no taper, and so an average
    over all that the images show. Crop them to a region for a local spectrum.

    Args:
        images: (realizations, y, x) or (realizations, z, y, x).
        spacing_mm: one length, or one for each image axis.
    """
    stack = _stack(images)
    spacing = spacings(spacing_mm, stack.ndim - 1)
    count, mean = len(stack), stack.mean(0, dtype=np.float64)
    grid = Spectrum(np.zeros(mean.shape), spacing)
    frequency, ring = grid.rings()
    sizes = np.bincount(ring.ravel())[: len(frequency)]
    places = _places_in_half(mean.shape)
    _, first, copies = np.unique(places, return_index=True, return_counts=True)
    half_ring = ring.ravel()[first]
    total, squares, profiles = np.zeros(len(first)), np.zeros(mean.shape), []
    for chunk in _chunks(stack):
        noise = chunk - mean
        if count < _FEWEST_FOR_JACKKNIFE:
            squares += (noise**2).sum(0)
        transform = np.fft.rfftn(noise, axes=grid.axes).reshape(len(chunk), -1)
        power = np.real(transform) ** 2 + np.imag(transform) ** 2
        total += power.sum(0)
        profiles.append(group_sums(power * copies, half_ring)[:, : len(sizes)])
    unit = math.prod(spacing) / mean.size
    total, profiles = unit * total[places], np.concatenate(profiles) * (unit / sizes)
    if count >= _FEWEST_FOR_JACKKNIFE:
        radial = _jackknife(profiles)
    else:
        independent = np.maximum(sizes * _evenness(squares.ravel(), count - 1), 1)
        radial = chi_square_estimate(
            profiles.sum(0) / (count - 1),
            (count - 1) * independent,
            "chi-square, for Gaussian noise of one power around each ring",
        )
    return MeasuredNPS(Spectrum(total / (count - 1), spacing), frequency, radial)
