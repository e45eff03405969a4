"""JAX's own random bits, from the Threefry hash (Salmon and others 2011) as one expression.

On a CPU, JAX runs the hash's rounds as a loop, which takes four times as long and is slow to
compile. The operators here serve NumPy and JAX alike.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, PRNGKeyArray

_TURNS = np.array([[13, 15, 26, 6], [17, 29, 16, 24]], np.uint32)
_PARITY = np.uint32(0x1BD11BDA)


def threefry(seed: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """The hash of pairs of uint32 words, under a seed of two words."""
    words = seed[0], seed[1], seed[0] ^ seed[1] ^ _PARITY
    first, second = first + words[0], second + words[1]
    for group in range(1, 6):
        for turn in _TURNS[(group - 1) % 2]:
            first = first + second
            second = (second << turn | second >> 32 - turn) ^ first
        first, second = first + words[group % 3], second + words[(group + 1) % 3] + np.uint32(group)
    return first, second


def _is_typed(key: PRNGKeyArray) -> bool:
    return jnp.issubdtype(key.dtype, jax.dtypes.prng_key)


def is_plain(key: PRNGKeyArray) -> bool:
    """Whether this is one key of JAX's default kind, whose bits depend on their place alone."""
    by_place = jax.config.jax_threefry_partitionable  # pyright: ignore[reportAttributeAccessIssue]
    one = np.shape(key) == (() if _is_typed(key) else (2,))
    return by_place and one and jax.random.key_impl(key) == "threefry2x32"


def folded_keys(key: PRNGKeyArray, numbers: np.ndarray) -> PRNGKeyArray:
    """`jax.random.fold_in(key, number)` for each known number, with nothing to compile."""
    if not is_plain(key):
        return jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)
    seed, numbers = np.asarray(jax.random.key_data(key))[:, None], numbers.astype(np.uint32)
    words = np.stack(threefry(seed, np.zeros_like(numbers), numbers), -1)
    words = jax.device_put(words)
    return jax.random.wrap_key_data(words, impl="threefry2x32") if _is_typed(key) else words


def random_bits(key: PRNGKeyArray, shape: tuple[int, ...], first: Any = 0) -> Array:
    """What `jax.random.bits` gives in uint32. A plain key can start from a later place, `first`."""
    if not is_plain(key) or math.prod(shape) >= 2**32:
        return jax.random.bits(key, shape, jnp.uint32)
    places = first + jnp.arange(math.prod(shape), dtype=jnp.uint32)
    return jnp.bitwise_xor(*threefry(jax.random.key_data(key), np.uint32(0), places)).reshape(shape)


@functools.partial(jax.jit, static_argnums=1)
def random_normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """What `jax.random.normal` gives, to rounding."""
    if jnp.result_type(float) != np.float32:
        return jax.random.normal(key, shape)
    return ndtri((random_bits(key, shape) >> 9).astype(float) * 2.0**-23 + 2.0**-25)
