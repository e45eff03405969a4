"""The bridge between the posteriors of the background without and with the signal.

Let λ(θ) be the log likelihood ratio for a known background θ, and π₀ the posterior of θ if the
signal is absent. Rung t of the ladder is the density π₀ exp(tλ), whose mass Z(t) goes from 1 at
t = 0 to the likelihood ratio Λ at t = 1. The chains sample the mixture of all rungs, each divided
by a guess of its mass, exp(offset). The rung is summed out, so the mixture is π₀ exp(bias(λ)), and
every draw informs every Z(t) through the weight exp(tλ − bias(λ)). Poor offsets cost precision
but cause no bias.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

# The warm-up is as long as this many blocks, and at least as many are kept.
LEAST_BLOCKS = 8
MOST_BLOCKS = 32
_BARRED = 1e30


class Budget(eqx.Module):
    """How long to sample: until the error is within `tolerance`, or for `blocks` blocks.

    The first blocks have `stride` iterations, and each later one adds an eighth to the run.
    With no `bridge`, the chains sample π₀ alone (Caucci and Barrett's eq. 22).
    """

    stride: Int[Array, ""]
    blocks: Int[Array, ""]
    tolerance: Float[Array, ""]
    bridge: bool = eqx.field(static=True)

    def allowed(self, log_ratio: Any) -> Any:
        """The error that will do. It is relative where the verdict is beyond doubt."""
        return self.tolerance * (abs(log_ratio) / 10).clip(min=1)


class Draw(NamedTuple):
    """What one iteration reports of the chains."""

    fit: Float[Array, " chains"]  # The log likelihood without the signal, up to a constant.
    ratio: Float[Array, " chains"]  # λ.
    diverged: Float[Array, ""]  # The share of chains whose trajectory diverged.
    full: Float[Array, ""]  # The share with every lump slot in use.


class Run(NamedTuple):
    """The outcome of the chains on one data set, after the warm-up."""

    log_ratio: Float[Array, ""]
    error: Float[Array, ""]
    scatter: Float[Array, ""]  # The furthest that one chain's log ratio lies from the whole's.
    end_share: Float[Array, ""]  # The lesser end rung's share of the mixture; 1 is its due.
    draws: Int[Array, ""]
    blocks: Int[Array, ""]
    thinned: Float[Array, "blocks 2 chains"]  # The fit and λ at the end of each block.
    diverged: Float[Array, ""]
    full: Float[Array, ""]
    finders: Float[Array, ""]  # The share of chains that found the best mode unaided.


Step = Callable[[PRNGKeyArray, Int[Array, ""], Any, Array, Bool[Array, ""]], tuple[Any, Draw]]


def as_count(value: Any) -> Int[Array, ""]:
    """A number of iterations as an array, so that it can change with no new compilation."""
    return jax.device_put(np.int32(value))


def rungs(chains: int) -> Float[Array, "chains 1"]:
    """The values of t: one for each chain."""
    return jnp.linspace(0, 1, chains)[:, None]


def bias(ratio: Float[Array, "..."], offsets: Float[Array, "rungs ..."]) -> Float[Array, "..."]:
    """The log of the mixture's density over π₀."""
    heights = rungs(len(offsets)).reshape(-1, *[1] * ratio.ndim)
    return logsumexp(heights * ratio - offsets, axis=0)


def _pinned_offsets(chains: int, bridge: bool) -> Float[Array, "chains chains"]:
    """Offsets that hold each chain on a rung of its own or, with no bridge, all on π₀."""
    home = jnp.arange(chains) * bridge
    return jnp.where(jnp.arange(chains)[:, None] == home, 0.0, _BARRED)


def _estimate(log_weights: Float[Array, "blocks 2 chains"]) -> tuple[Array, Array]:
    """log Λ and its standard error, from the blocks' summed weights for t = 0 and t = 1."""
    chains = log_weights.shape[-1]
    totals = logsumexp(log_weights, axis=(0, 2))
    shares = jnp.exp(log_weights - totals[:, None])
    influence = shares[:, 1] - shares[:, 0]
    # The chains are independent, but few. Blocks are many, and keep a chance agreement of the
    # chains from ending the run.
    between_chains = (influence.sum(0) ** 2).sum() * chains / (chains - 1)
    return totals[1] - totals[0], jnp.sqrt(jnp.maximum(between_chains, (influence**2).sum()))


def climb(step: Step, key: PRNGKeyArray, state: Any, chains: int, budget: Budget) -> Run:
    """Warm the chains up and sample the mixture.

    `step(key, iteration, state, offsets, warming)` moves all chains. In the first half of the
    warm-up they are pinned to their rungs, and thermodynamic integration gives the offsets. In
    the second half, the offsets of crowded rungs are raised (Wang and Landau's rule). After it
    they are fixed.
    """
    heights, pinned = rungs(chains), _pinned_offsets(chains, budget.bridge)
    warm = LEAST_BLOCKS * budget.stride
    no_weight = jnp.full((2, chains), -jnp.inf)

    def iterate(iteration: Array, carry: tuple) -> tuple:
        (state, levels, troubles), weights, _ = carry
        offsets = jnp.where((2 * iteration < warm) | (not budget.bridge), pinned, levels[:, None])
        warming = iteration < warm
        state, draw = step(jax.random.fold_in(key, iteration), iteration, state, offsets, warming)
        weight = heights * draw.ratio - bias(draw.ratio, offsets)
        integral = (jnp.cumsum(draw.ratio) - (draw.ratio + draw.ratio[0]) / 2) / (chains - 1)
        crowding = jnp.exp(weight - offsets).sum(1) - 1
        levels += jnp.where(
            2 * iteration < warm,
            (4 * iteration >= warm) * integral * 4 / warm,
            warming * crowding * (1 - iteration / warm),
        )
        troubles += ~warming * jnp.stack([draw.diverged, draw.full])
        weights = jnp.where(warming, no_weight, jnp.logaddexp(weights, weight[:: chains - 1]))
        return (state, levels, troubles), weights, jnp.stack([draw.fit, draw.ratio])

    def block(carry: tuple) -> tuple:
        number, start, chain, log_weights, thinned, _ = carry
        kept = jnp.maximum(start - warm, 0)
        end = warm + kept + jnp.maximum(budget.stride, kept // LEAST_BLOCKS)
        chain, weights, last = jax.lax.fori_loop(start, end, iterate, (chain, no_weight, no_weight))
        log_weights, thinned = log_weights.at[number].set(weights), thinned.at[number].set(last)
        return number + 1, end, chain, log_weights, thinned, _estimate(log_weights)

    def unfinished(carry: tuple) -> Array:
        number, *_, (value, error) = carry
        return (number < budget.blocks) & (
            (number < LEAST_BLOCKS) | (error > budget.allowed(value))
        )

    zero, empty = jnp.zeros((), int), jnp.broadcast_to(no_weight, (MOST_BLOCKS, 2, chains))
    chain = state, jnp.zeros(chains), jnp.zeros(2)
    blocks, end, (_, levels, troubles), log_weights, thinned, (value, error) = jax.lax.while_loop(
        unfinished, block, (zero, zero, chain, empty, empty, (jnp.zeros(()), jnp.zeros(())))
    )
    kept = end - warm
    totals = logsumexp(log_weights, axis=0)
    scatter = jnp.abs(totals[1] - totals[0] - value).max()
    ends = jnp.exp(totals - levels[:: chains - 1, None]).sum(1) / kept
    (diverged, full), one = troubles / kept, jnp.ones(())
    end_share = ends.min() if budget.bridge else one
    return Run(
        value, error, scatter, end_share, kept * chains, blocks, thinned, diverged, full, one
    )
