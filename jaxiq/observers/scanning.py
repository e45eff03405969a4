"""The scanning observer: one template tried at every place where the lesion could be."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy.fft import next_fast_len

from ..records import InputError

__all__ = ["Finding", "localized", "scan"]

# Transforms of this many voxels at a time stay in a processor's cache.
_CHUNK_VOXELS = 2**18


class Finding(NamedTuple):
    """Each image's best score, and its position as indices in array order."""

    score: Float[Array, "..."]
    position: Int[Array, "... axes"]


def _search_box(mask: ArrayLike) -> tuple[tuple[int, int], ...]:
    """The first and one past the last index searched on each axis."""
    if isinstance(mask, jax.core.Tracer):
        return tuple((0, size) for size in mask.shape)
    inside = np.nonzero(np.asarray(mask))
    if not inside[0].size:
        raise InputError("The search mask is empty: mark where the lesion could be.")
    return tuple((int(index.min()), int(index.max()) + 1) for index in inside)


def _best(scores: Array, allowed: Array) -> tuple[Array, Array]:
    flat = jnp.where(allowed, scores, -jnp.inf).reshape(len(scores), -1)
    top = flat.max(1)
    # Two plain reductions are several times faster than argmax.
    places = jnp.arange(flat.shape[1], dtype=jnp.int32)
    return top, jnp.where(flat == top[:, None], places, places[-1]).min(1)


@eqx.filter_jit
def _scan(
    template: Array, images: Array, mask: Array, background: Array, box: tuple[tuple[int, int], ...]
) -> Finding:
    dtype = jnp.result_type(images, template, background, jnp.float32)
    read, kept, lengths = [], [], []
    for (low, high), size, width in zip(box, mask.shape, template.shape, strict=True):
        first, last = low - width // 2, high + (width - 1) // 2
        start, stop = max(first, 0), min(last, size)
        read.append(slice(start, stop))
        kept.append(slice(low - start, high - start))
        # Both overhangs wrap into the same zeros.
        length = stop - start + max(start - first, last - stop)
        lengths.append(next_fast_len(max(length, width), real=True))
    axes = tuple(range(-mask.ndim, 0))
    padding = [(0, length - width) for length, width in zip(lengths, template.shape, strict=True)]
    shifts = [-(width // 2) for width in template.shape]
    spectrum = jnp.fft.fftn(jnp.roll(jnp.pad(template.astype(dtype), padding), shifts, axes)).conj()
    allowed = mask[tuple(slice(*ends) for ends in box)] != 0

    def search(chunk: Array) -> tuple[Array, Array]:
        # Two real images share one complex transform.
        packed = jnp.fft.fftn(jax.lax.complex(chunk[0], chunk[1]), lengths, axes)
        scores = jnp.fft.ifftn(packed * spectrum, axes=axes)[..., *kept]
        halves = zip(_best(scores.real, allowed), _best(scores.imag, allowed), strict=True)
        return tuple(jnp.stack(pair) for pair in halves)  # pyright: ignore[reportReturnType]

    residual = (images.astype(dtype) - background)[..., *read]
    batch, window = residual.shape[: -mask.ndim], residual.shape[-mask.ndim :]
    count = math.prod(batch)
    chunks = math.ceil(count / max(2, _CHUNK_VOXELS // math.prod(lengths)))
    pairs = math.ceil(count / chunks / 2)
    spare = [(0, 2 * chunks * pairs - count)] + [(0, 0)] * mask.ndim
    stacked = jnp.pad(residual.reshape(count, *window), spare).reshape(chunks, 2, pairs, *window)
    score, place = (part.ravel()[:count].reshape(batch) for part in jax.lax.map(search, stacked))
    corner = jnp.array([low for low, _ in box])
    return Finding(score, jnp.stack(jnp.unravel_index(place, allowed.shape), -1) + corner)


def scan(
    template: ArrayLike, images: ArrayLike, mask: ArrayLike, *, background: ArrayLike
) -> Finding:
    """Search images for a lesion. It runs under `jit`, `vmap` and `grad`.

    Args:
        template: (y, x) or (z, y, x), of any size, centred on index size // 2 of each axis.
        images: (..., y, x) or (..., z, y, x).
        mask: one image's shape, true where the lesion's centre could be. Unless it is traced,
            only the box around it is computed.
        background: the mean lesion-free image, or one number, in the images' units. It is
            subtracted first, or the brightest organ would win every search. Beyond the
            image's edge the difference counts as zero.
    """
    template, images, background = map(jnp.asarray, (template, images, background))
    shape = np.shape(mask)
    if len(shape) not in (2, 3) or template.ndim != len(shape) or not images.size:
        raise InputError(
            "A search needs images, and a template and a mask that are both 2-D or both 3-D; "
            f"got the shapes {images.shape}, {template.shape} and {shape}."
        )
    if images.shape[-len(shape) :] != shape or (
        background.ndim and background.shape[-len(shape) :] != shape
    ):
        raise InputError(
            f"The images {images.shape} and the background {background.shape} must end in the "
            f"mask's shape {shape}."
        )
    return _scan(template, images, jnp.asarray(mask), background, _search_box(mask))


def localized(
    found: ArrayLike, truth: ArrayLike, radius_mm: float, spacing_mm: ArrayLike | tuple[float, ...]
) -> np.ndarray:
    """Whether each position found lies within `radius_mm` of the true one, for `roc`'s LROC.

    `found` and `truth` are (..., axes) indices. `spacing_mm` is one number, or one an axis.
    """
    offset = (np.asarray(found, np.float64) - np.asarray(truth)) * np.asarray(spacing_mm)
    if not (radius_mm >= 0 and np.isfinite(offset).all()):
        raise InputError(
            f"Localizing needs a radius of 0 or more and finite positions and spacing; "
            f"got the radius {radius_mm} and the spacing {spacing_mm}."
        )
    return np.linalg.norm(offset, axis=-1) <= radius_mm
