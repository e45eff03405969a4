"""Checks that raise on known values and step aside for traced ones."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..records import InputError


def known(value: Any) -> np.ndarray | None:
    """The value in NumPy, or None if JAX is tracing it."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):  # pyright: ignore[reportAttributeAccessIssue]
        return None
    return np.asarray(value)


def physical(name: str, value: Any, sign: str = "positive", *, scalar: bool = True) -> Array:
    """A float array leaf that is finite and "positive", "non-negative" or "real"."""
    array = jnp.asarray(value, float)
    if scalar and array.ndim:
        raise InputError(f"{name} must be one number; got an array of shape {array.shape}.")
    plain = known(value)
    if plain is not None:
        right = {"positive": plain > 0, "non-negative": plain >= 0, "real": True}[sign]
        wrong = plain[~(np.isfinite(plain) & right)]
        if wrong.size:
            raise InputError(f"{name} must be finite and {sign}; got {wrong[0]:g}.")
    return array


def check(condition: Any, message: str) -> bool:
    """Raise an `InputError` unless `condition` holds. False if it is traced, and so unchecked."""
    plain = known(condition)
    if plain is not None and not plain.all():
        raise InputError(message)
    return plain is not None


def require(condition: Any, value: Array, message: str) -> Array:
    """`value` if `condition` holds. If not, an `InputError`, or NaN while tracing."""
    return value if check(condition, message) else value * jnp.where(condition, 1.0, jnp.nan)
