"""NumPy for plain arrays and JAX for traced ones, so that each formula is written once.

A measured stack then needs neither JAX nor a compilation, and the same code has gradients.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..records import InputError


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any of the arrays is being traced, or else `numpy`."""
    jax = sys.modules.get("jax")
    traced = jax and any(isinstance(array, jax.core.Tracer) for array in arrays)
    return sys.modules["jax.numpy"] if traced else np


def as_floats(**arrays: Any) -> tuple[Any, ...]:
    """The arrays' namespace, then each array in its floats. Plain arrays must be finite."""
    xp = namespace(*arrays.values())
    floats = [xp.asarray(array, float) for array in arrays.values()]
    for name, array in zip(arrays, floats, strict=True):
        if xp is np and not np.isfinite(array).all():
            raise InputError(
                f"The {name} holds {np.sum(~np.isfinite(array))} values that are NaN or "
                "infinite. Leave those voxels out, or mend them."
            )
    return xp, *floats


def divide(top: Any, bottom: Any, otherwise: float = 0.0) -> Any:
    """`top / bottom`, or `otherwise` where the bottom is 0, with finite gradients."""
    xp = namespace(top, bottom)
    return xp.where(bottom != 0, top / xp.where(bottom != 0, bottom, 1), otherwise)


def group_sums(values: Any, groups: np.ndarray) -> Any:
    """Sums of `values` (..., *groups.shape) over each of the groups 0, 1, ...: (..., groups)."""
    leading, count = values.shape[: values.ndim - groups.ndim], int(groups.max()) + 1
    rows, index = values.reshape(-1, groups.size), groups.ravel()
    xp = namespace(values)
    if xp is np:
        sums = np.stack([np.bincount(index, row, count) for row in rows])
    else:
        sums = xp.zeros((len(rows), count), rows.dtype).at[:, index].add(rows)
    return sums.reshape(*leading, count)


def spacings(spacing_mm: ArrayLike, dimensions: int) -> tuple[float, ...]:
    """One positive spacing for each of the image's axes."""
    given = np.asarray(spacing_mm, float)
    if given.shape not in ((), (dimensions,)) or not (np.isfinite(given) & (given > 0)).all():
        raise InputError(
            f"The spacing must be one positive length in mm, or one for each of the image's "
            f"{dimensions} axes; got {spacing_mm}."
        )
    return tuple(np.broadcast_to(given, dimensions).tolist())
