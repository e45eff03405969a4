"""The information in the counts of a whole Ising field: exact, or by thermodynamic integration.

With J the coupling and S the number of equal pairs, in nats,

    H(X) = N log(levels) + W − J ⟨S⟩,      I(X; Y) = N I(one pixel) + W − ⟨W_Y⟩,

where W = ∫ ⟨S⟩ dJ from 0, and W_Y is the same integral for the field given the counts Y. Each is
run both ways: a field that lags behind J gives too little as J rises and too much as it falls
(Grosse, Ghahramani and Adams 2015). The two meet as the sweeps grow.
"""

from dataclasses import replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..batching.loop import monte_carlo
from ..objects.fields import MOST_TERMS, IsingField, random_levels
from ..objects.metropolis import Lattice
from ..objects.probabilities import is_traced, whole_number
from ..records import Estimate, InputError
from .entropy import (
    Information,
    checked_channel,
    entropy,
    of_known_source,
    product,
    single_pixel_bits,
    spanning,
    within,
)

__all__ = ["field_information"]


def field_information(
    field: IsingField,
    channel: Float[ArrayLike, "levels counts"],
    *,
    method: Literal["auto", "exact", "integration"] = "auto",
    sweeps: int = 1000,
    repeats: int | None = None,
    key: PRNGKeyArray | None = None,
) -> Information:
    """H, I and ρ of a whole field in equilibrium, in bits.

    Args:
        field: the source.
        channel: the probability of each count at each level.
        method: "auto" is exact if there are at most 2^24 images and as many patterns of counts,
            and otherwise integrates. The exact sum is differentiable.
        sweeps: the Metropolis sweeps of each of the five runs that an image takes. The interval
            includes the lag of these runs, which more sweeps reduce.
        repeats: the independent repeats, each with one image a level. By default from 4 to 32,
            more for smaller lattices.
        key: for the integration. By default a fixed one.
    """
    levels, pixels = field.lattice.levels, int(np.prod(field.lattice.shape))
    table = checked_channel(channel, levels)
    small = pixels * np.log2(max(table.shape)) <= np.log2(MOST_TERMS)
    if method not in ("auto", "exact", "integration"):
        raise InputError(f"The method is 'auto', 'exact' or 'integration'; got {method!r}.")
    if method == "exact" and not small:
        raise InputError(
            f"An exact sum over {max(table.shape)}^{pixels} terms is too large: the limit is 2^24. "
            "Use method='auto', which gives an estimate with its error."
        )
    if small and method != "integration":
        return _exact(field, table, pixels)
    if is_traced(field, table):
        raise InputError("Only the exact sum over a small field works under grad, jit or vmap.")
    repeats = int(np.clip(2**14 // pixels, 4, 32)) if repeats is None else repeats
    return _integrated(
        jax.random.key(0) if key is None else key,
        field,
        table,
        whole_number(sweeps, "sweeps", 8),
        whole_number(repeats, "repeats", 2),
    )


def _exact(field: IsingField, channel: Any, pixels: int) -> Information:
    images = counts = field.probabilities().ravel()
    for _ in range(pixels):
        counts = product(counts.reshape(len(channel), -1).T, channel)
    # No level is favoured, so each pixel's is uniform.
    bits = entropy(counts, axis=None) - pixels * entropy(channel).mean()
    return of_known_source(bits, entropy(images))


def _runs(
    key: PRNGKeyArray, level: Array, lattice: Lattice, coupling: Array, channel: Array, sweeps: int
) -> tuple[Array, Array, Array]:
    """S before each sweep: at J, then rising and falling without the counts, and with them."""
    keys = jax.random.split(key, 7)
    rising = jnp.arange(sweeps + 1) / sweeps * coupling
    ramps = jnp.stack([rising[1:], rising[-2::-1]])
    log_channel = jnp.log(channel).astype(jnp.float32)

    def run(key: PRNGKeyArray, parts: Array, couplings: Array, *given: Array) -> tuple:
        def step(parts: Array, turn: tuple) -> tuple[Array, Array]:
            return lattice.sweep(parts, *turn, *given), lattice.equal_pairs(parts)

        return jax.lax.scan(step, parts, (jax.random.split(key, sweeps), couplings))

    def both_ways(key: PRNGKeyArray, free: Array, *given: Array) -> Array:
        starts = jnp.stack([lattice.split(free), truth])
        turns = jax.random.split(key), starts, ramps
        return jax.lax.map(lambda turn: run(*turn, *given)[1], turns)

    # One domain melts quickly where it should not be, but many domains merge only slowly.
    start = jnp.where(coupling > 0, level.astype(jnp.uint8), random_levels(keys[0], lattice))
    truth, settling = run(keys[1], lattice.split(start), jnp.full(sweeps, coupling))
    counts = _draw(keys[2], channel, lattice.join(truth))
    unaware = _draw(keys[3], channel.T, counts).astype(jnp.uint8)
    return (
        settling,
        both_ways(keys[4], random_levels(keys[5], lattice)),
        both_ways(keys[6], unaware, lattice.split(counts), log_channel),
    )


def _draw(key: PRNGKeyArray, weights: Array, rows: Array) -> Array:
    """For each pixel, a column in proportion to the weights in its row."""
    below = jnp.cumsum(weights, 1)[rows]
    uniform = jax.random.uniform(key, (*rows.shape, 1), below.dtype)
    return (below[..., :-1] <= uniform * below[..., -1:]).sum(-1)


def _integrated(
    key: PRNGKeyArray, field: IsingField, channel: np.ndarray, sweeps: int, repeats: int
) -> Information:
    lattice, coupling = field.lattice, np.asarray(field.coupling)
    levels, pixels = lattice.levels, int(np.prod(lattice.shape))

    def in_bits(_: np.ndarray, outputs: tuple) -> np.ndarray:
        settling, free, given = outputs
        held = [settling[:, sweeps // 2 :].mean(1), settling[:, sweeps // 4 : sweeps // 2].mean(1)]
        return coupling / np.log(2) * np.column_stack([*held, free.mean(2), given.mean(2)])

    each = monte_carlo(
        _runs, key, np.arange(repeats * levels) % levels, lattice, coupling, channel, sweeps,
        bytes_each=pixels * (32 + 8 * max(channel.shape)), label="fields", finish=in_bits,
    )  # fmt: skip
    held, earlier, up, down, given_up, given_down = each.reshape(repeats, levels, -1).mean(1).T
    most = pixels * single_pixel_bits(np.full(levels, 1 / levels), channel)
    drift = abs(np.mean(held - earlier))
    sources = pixels * np.log2(levels) - held + np.stack([up - drift, down + drift])
    bits = most + np.stack([up - given_down, down - given_up])

    method = "integration: thermodynamic, heating and cooling"
    # The field holds at least one pixel's entropy, and its counts at most each pixel's information.
    source = within(spanning(sources.T, method), np.log2(levels), pixels * np.log2(levels))
    information = within(spanning(bits.T, method), 0, min(most, source.high))
    information = replace(information, value=min(information.value, source.value))
    ratio = information.value / source.value
    error = Estimate.from_samples(bits.mean(0) - ratio * sources.mean(0)).standard_error
    ends = information.low / source.high, min(information.high / source.low, 1)
    normalized = Estimate(ratio, error / source.value, *ends, method)
    return Information(information.value, source.value, information, source, normalized, method)
