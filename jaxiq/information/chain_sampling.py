"""The information of a long Markov chain, from simulated counts and the forward filter.

The filter's belief gives two sums whose mean is I, exactly:

- the gain, Σ I(X_t; Y_t | earlier counts);
- H(X) less the loss, Σ H(X_t | X_t+1, counts to t). In a sticky chain the gain comes in rare
  bursts that a simulation can miss, while every term of the loss is small.

A long chain is cut into a head and windows. A window's filter starts one window early, once
ignorant of the level there and once told it, and the truth lies between the two.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ..batching.loop import monte_carlo
from ..objects.chains import MarkovChain
from ..records import Estimate
from .chain_bounds import source_entropy, walk
from .entropy import entropy, product, single_pixel_bits, spanning

_WORK = 2**25  # pixels × (levels + counts) simulated for each stretch
_BATCH = 16


class _Stretch(NamedTuple):
    """Pixels to simulate, and what their gain, loss and final doubt add to the chain's sums."""

    prior: np.ndarray
    skipped: int
    pixels: int
    factors: tuple[float, float, float]


def _filter(key: PRNGKeyArray, channel: Array, paths: tuple, skipped: Any, pixels: Any) -> tuple:
    """The three sums (2 filters, paths, 3), and each path's log probability."""
    transition, prior, first = paths
    told = jax.nn.one_hot(first, len(prior), dtype=prior.dtype)
    noise, spread = entropy(channel), entropy(transition)

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def step(pixel: Array, state: tuple) -> tuple:
        belief, gain, loss, log_probability = state
        forecast = product(belief, channel)
        below = product(belief[1], jnp.cumsum(channel, 1))
        uniform = jax.random.uniform(jax.random.fold_in(key, pixel), (len(first), 1), prior.dtype)
        count = (below[:, :-1] <= uniform * below[:, -1:]).sum(1)
        joint = belief * channel.T[count]
        evidence = jnp.maximum(joint.sum(-1, keepdims=True), 1e-150)
        posterior = joint / evidence
        after = product(posterior, transition)
        counted = pixel >= skipped
        gain += counted * (entropy(forecast) - product(belief, noise))
        loss += counted * (entropy(posterior) + product(posterior, spread) - entropy(after))
        return after, gain, loss, log_probability + jnp.log(evidence[1, :, 0])

    belief = jnp.stack([jnp.broadcast_to(prior, told.shape), told])
    zeros = jnp.zeros(belief.shape[:2], prior.dtype)
    belief, gain, loss, score = jax.lax.fori_loop(0, pixels, step, (belief, zeros, zeros, zeros[0]))
    return jnp.stack([gain, loss, entropy(belief)], -1), score


def _sums(key: PRNGKeyArray, *arguments: Any) -> Array:
    return _filter(key, *arguments)[0]


def _slope(key: PRNGKeyArray, channel: Array, weights: Array, usual: Array, *rest: Any) -> Array:
    """The gradient of the sums' mean. The counts' own law enters through its score."""

    def surrogate(channel: Array) -> Array:
        sums, score = _filter(key, channel, *rest)
        surprise = jax.lax.stop_gradient(sums[0]) - usual
        return jnp.sum(weights * (sums[0] + surprise * score[:, None]))

    return jax.grad(surrogate)(channel)


def _strata(prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A first level for each path, so that no possible level lacks one, and the paths' weights."""
    present = np.flatnonzero(prior)
    spare = max(16, len(prior)) - len(present)
    extra = np.searchsorted(np.cumsum(prior[present]), (np.arange(spare) + 0.5) / max(spare, 1))
    first = np.concatenate([present, present[extra]])
    return first, prior[first] / np.bincount(first)[first]


def _stretches(chain: MarkovChain, length: int, window: int) -> list[_Stretch]:
    if length <= 4 * window:
        return [_Stretch(chain.start, 0, length, (1 / length,) * 3)]
    head, windows = window + length % window, length // window - 1

    def at(pixel: int) -> np.ndarray:
        return walk(chain.start, chain.transition, pixel)[1]

    leap = walk(np.eye(len(chain.start)), chain.transition, window)[1]
    typical, each = walk(at(head - window), leap, windows)[0], windows / length
    return [
        _Stretch(chain.start, 0, head, (1 / length, 1 / length, 0)),
        _Stretch(typical, window, 2 * window, (each, each, 0)),
        _Stretch(at(length - 2 * window), 0, 2 * window, (0, 0, 1 / length)),
    ]


@dataclass(frozen=True)
class Simulation:
    """I per pixel as an `estimate`, whose interval includes the `gap` between the two filters."""

    estimate: Estimate
    gap: float
    runs: list[tuple]
    signs: tuple[int, int, int]

    def slope(self) -> np.ndarray:
        """The gradient of I per pixel in the channel's table, from the same simulated counts."""
        total = 0
        with jax.enable_x64():
            for key, groups, channel, weights, usual, paths, stretch in self.runs:
                size = 32 * stretch.pixels * len(weights) * len(channel)
                rest = paths, stretch.skipped, stretch.pixels
                summed = monte_carlo(
                    _slope, key, groups, channel, weights * self.signs, usual, *rest,
                    batch_size=int(np.clip(2**29 // size, 1, _BATCH)), bytes_each=size,
                    label="chains", finish=lambda _, slopes: slopes.sum(0), total=True,
                )  # fmt: skip
                total += summed / groups
        return np.asarray(total)


def simulate(
    key: PRNGKeyArray, chain: MarkovChain, channel: np.ndarray, length: int, window: int
) -> Simulation:
    """Estimate I per pixel with windows of the given length. It runs in float64 throughout."""
    levels, counts = channel.shape
    # Tables of like width share a compilation.
    channel = np.pad(channel, ((0, 0), (0, -counts % 2 ** max(counts.bit_length() - 2, 0))))
    stretches = _stretches(chain, length, window)
    cost = max(16, levels) * (levels + counts) * stretches[-1].pixels
    groups = _BATCH * int(np.clip(_WORK // (_BATCH * cost), 1, 256))
    sums, runs = np.zeros((groups, 2, 3)), []
    for index, stretch in enumerate(stretches):
        first, weights = _strata(stretch.prior)
        paths, part = (chain.transition, stretch.prior, first), jax.random.fold_in(key, index)
        limits = np.asarray(stretch.skipped, np.int32), np.asarray(stretch.pixels, np.int32)
        with jax.enable_x64():
            each = monte_carlo(
                _sums, part, groups, channel, paths, *limits, batch_size=_BATCH, label="chains"
            )
        weights = weights[:, None] * stretch.factors
        # The head has no earlier counts, so the ignorant filter is the true one.
        sums += (each * weights).sum(2)[:, [0, 1 if index else 0]]
        runs.append((part, groups, channel, weights, each[:, 0].mean(0), paths, stretch))

    source = source_entropy(chain, length)
    longer = source_entropy(chain, length + 1) * (1 + 1 / length)
    # Doubt about the last level can be so rare that no path met it.
    unseen = 3 * np.log2(levels) / (groups * max(16, levels)) * (1 / length)
    method = f"sampled: forward filter on simulated counts, in windows of {window} pixels"
    gain, kept = sums[:, :, 0], longer - sums[:, :, 1:].sum(2)
    by_gain, by_loss = spanning(gain, method), spanning(kept, method, unseen)
    sticky = source < single_pixel_bits(walk(chain.start, chain.transition, length)[0], channel)
    if sticky or np.ptp(by_loss.interval) < np.ptp(by_gain.interval):
        return Simulation(by_loss, np.ptp(kept.mean(0)), runs, (0, -1, -1))
    return Simulation(by_gain, np.ptp(gain.mean(0)), runs, (1, 0, 0))
