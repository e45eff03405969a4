"""Poisson noise that is right at every rate."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ..batching.fusion import apart
from ..batching.lanes import Program, runs_now
from ..batching.threefry import is_plain, random_bits
from ..checks import parameter

# Up to this mean the distribution is summed, term by term; beyond the last term lies 1e-10 of it.
_LARGEST_SUMMED = 40.0
_TERMS = 88
_ROW, _FEW = 256, 2**17


def _by_summing(tail: Array, mean: Array, unrolled: bool) -> Array:
    """The number of k for which P(count > k) exceeds `tail`."""

    def step(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        probability, beyond, count = state
        following = probability * (mean / (k + 1))
        # Far out, a geometric bound stops the subtraction's rounding from posing as a tail.
        beyond = jnp.minimum(beyond, jnp.where(7 * (k + 2) >= 8 * mean, 8 * following, jnp.inf))
        return following, beyond - following, count + (tail < beyond)

    start = jnp.exp(-mean), -jnp.expm1(-mean), jnp.zeros_like(tail)
    # Unrolled, it makes one pass over memory, but takes longer to compile.
    return jax.lax.fori_loop(0, _TERMS, step, start, unroll=unrolled or 4)[2]


def _by_expansion(normal: Array, mean: Array) -> Array:
    """The quantile's expansion in 1/√mean (Giles 2016)."""
    root, square = jnp.sqrt(mean), normal * normal
    offset = (
        root * normal
        + (2 + square) / 6
        - normal * (2 + square) / (72 * root)
        + (-16 + square * (7 + 3 * square)) / (810 * mean)
    )
    whole = jnp.floor(mean)
    return whole + jnp.floor(mean - whole + offset)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _quantile(unrolled: bool, bits: Array, mean: Array) -> Array:
    tail = (bits.astype(mean.dtype) + 0.5) * 2.0**-32
    centred = 1 - ((bits >> 9).astype(mean.dtype) + 0.5) * 2.0**-22
    count = jnp.where(
        mean <= _LARGEST_SUMMED,
        _by_summing(tail, jnp.minimum(mean, _LARGEST_SUMMED), unrolled),
        _by_expansion(math.sqrt(2) * jax.lax.erf_inv(centred), jnp.maximum(mean, _LARGEST_SUMMED)),
    )
    return jnp.where((mean >= 0) & (mean < jnp.inf), count, jnp.nan)


@_quantile.defjvp
def _quantile_jvp(
    unrolled: bool, primals: tuple[Array, Array], tangents: tuple
) -> tuple[Array, Array]:
    bits, mean = primals
    count = _quantile(unrolled, bits, mean)
    slope = jnp.where(mean > 0, 0.5 + 0.5 * count / jnp.where(mean > 0, mean, 1), 1)
    return count, slope * tangents[1]


def _draw(key: PRNGKeyArray, mean: Array, unrolled: bool) -> Array:
    def draw(mean: Array) -> Array:
        return _quantile(unrolled, random_bits(key, mean.shape), mean)

    if mean.size < 16 * _ROW or max(mean.shape) < mean.size or not is_plain(key):
        return draw(mean)
    # XLA does not vectorize a single axis that it shares unevenly among threads.
    rows = jnp.pad(mean.ravel(), (0, -mean.size % _ROW)).reshape(-1, _ROW)
    counts = apart(draw, rows)
    return counts.ravel()[: mean.size].reshape(mean.shape)


def poisson_counts(key: PRNGKeyArray, mean: ArrayLike) -> Array:
    """Independent Poisson counts, as floats of the shape of `mean`.

    Each is a quantile of one uniform draw, and its distribution function is within 2e-5 of
    Poisson's. So one key with two means gives coupled counts, which differ as little as they
    can; independent data need different keys. A mean that is negative or not finite raises an
    error, or gives NaN under `jit`.

    The derivative of a count n is taken as (n + mean)/(2 mean). On average that is exact for any
    function of the counts up to a quadratic, and so for the mean and covariance of any linear
    pipeline. For others it is an approximation, which improves with the counts.
    """
    rates = parameter("A Poisson mean", mean)
    unrolled = rates.size > (_ROW if runs_now() else _FEW)
    return Program(_draw, (key, rates, unrolled))()
