"""Lesions, as the change that they make to an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..records import InputError


def ball(
    shape: Sequence[int],
    spacing_mm: Sequence[float],
    centre: Sequence[float] | np.ndarray,
    diameter_mm: float,
) -> np.ndarray:
    """The share of each voxel that lies in a disc or sphere about `centre`, in voxel indices."""
    radius = diameter_mm / 2
    # Thin chords along the last axis are cut exactly by the voxels that they cross.
    across = (np.arange(256) + 0.5) / 128 - 1
    offsets = np.meshgrid(*[across * radius] * (len(shape) - 1), indexing="ij")
    offsets = np.reshape(offsets, (len(shape) - 1, -1))
    half = np.sqrt(np.maximum(radius**2 - (offsets**2).sum(0), 0)) / spacing_mm[-1]
    edges = np.arange(shape[-1] + 1) - 0.5 - centre[-1]
    chords = np.diff(np.clip(edges, -half[:, None], half[:, None]))
    spacing = np.asarray(spacing_mm[:-1], float)
    width = (radius / 128 / spacing)[:, None]
    start = offsets / spacing[:, None] + np.asarray(centre[:-1])[:, None] + 0.5 - width / 2
    shares = chords.reshape(*[256] * (len(shape) - 1), -1)
    for axis, size in enumerate(shape[:-1]):
        first = np.unique(start[axis])
        overlap = np.diff(np.clip(np.arange(size + 1)[:, None], first, first + width[axis]), axis=0)
        shares = np.moveaxis(np.tensordot(overlap, shares, (1, axis)), 0, axis)
    return np.minimum(shares, 1)


def check_contrast(contrast: Any) -> None:
    """Refuse a relative change of uptake that is nothing, or leaves less than no activity."""
    if isinstance(contrast, int | float | np.number) and not (-1 <= contrast < np.inf and contrast):
        raise InputError(
            f"The contrast is the relative change of uptake, at least -1 and not 0; got {contrast}."
        )


def check_centre(centre: Sequence[float] | np.ndarray, shape: Sequence[int]) -> None:
    """Refuse voxel indices, in the array's order, that are not inside a 2-D or 3-D image."""
    if len(shape) not in (2, 3) or len(centre) != len(shape):
        raise InputError(
            f"A lesion needs an index for each axis of the shape {shape}; got {len(centre)}."
        )
    if not all(-0.5 <= index <= size - 0.5 for index, size in zip(centre, shape, strict=True)):
        axes = "zyx"[-len(shape) :]
        where = ", ".join(f"{a} = {i:g}" for a, i in zip(axes, centre, strict=True))
        spans = ", ".join(f"{a} from 0 to {n - 1}" for a, n in zip(axes, shape, strict=True))
        raise InputError(f"The lesion at {where} is outside the image, which has {spans}.")


def round_lesion(
    activity: Any,
    spacing_mm: float | Sequence[float],
    centre: Sequence[float] | np.ndarray,
    diameter_mm: float,
    contrast: Any,
) -> Any:
    """What a disc (in 2-D) or a sphere (in 3-D) adds to `activity`, with sub-pixel edges.

    Args:
        activity: (y, x) or (z, y, x).
        spacing_mm: one value, or one for each axis.
        centre: voxel indices in the array's order, which need not be whole.
        contrast: the relative change of uptake: -0.1 for a 10% defect, 3 for a 4:1 lesion.
    """
    shape = np.shape(activity)
    check_centre(centre, shape)
    spacing = np.broadcast_to(np.asarray(spacing_mm, float), len(shape))
    if not (0 < diameter_mm < np.inf and np.all(spacing > 0)):
        raise InputError(
            f"The lesion's diameter and the spacing must be above 0 mm; got {diameter_mm} and "
            f"{spacing_mm}."
        )
    check_contrast(contrast)
    uptake = ball(shape, list(spacing), centre, diameter_mm) * activity
    if isinstance(uptake, np.ndarray) and not uptake.sum() > 0:
        raise InputError(
            "There is no activity where the lesion lies, so a relative contrast changes nothing. "
            "Move it into the body."
        )
    return contrast * uptake
