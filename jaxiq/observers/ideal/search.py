"""Starting points for the chains: each looks for the lumps on its own, by basin hopping.

Bright lumps make a posterior with deep false modes, which no local sampler leaves. The search
adds lumps where the data pull hardest, removes those that the data push out, lets the others
settle, and keeps the change if it is better. It sets only where the chains start.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .fits import Pair
from .lumps import Likelihood, Lumps, Prior, first_free, pick

_GROWING_STEPS = 2
_SETTLING_STEPS = 10
# A mode whose log mass is this far beneath another's is given up.
_MARGIN = 6.0
# The search goes on, up to so many times its least length, until this share of chains agree.
_PATIENCE = 5
_QUORUM = 0.6


def _on_rungs(pair: Pair, heights: Array) -> Float[Array, ""]:
    return (pair[0] + heights * pair[1]).sum()


def _settle(
    likelihood: Likelihood, prior: Prior, centres: Array, alive: Array, heights: Array, steps: Array
) -> Lumps:
    """Descend by Barzilai and Borwein's steps, which find the curvature as they go."""

    def descend(centres: Array, alive: Array) -> tuple[Array]:
        def step(_: Array, carry: tuple) -> tuple:
            centres, move, previous, rate = carry
            slope = jax.grad(lambda centres: _on_rungs(likelihood(centres, alive), heights))(
                centres
            )
            change = jnp.where(move != 0, previous - slope, 0)
            bend, size = (move * change).sum((0, 1)), (change * change).sum((0, 1))
            rate = jnp.where(bend > 0, bend / (size + 1e-30), 2 * rate)
            moved = centres + jnp.clip(rate * slope, -prior.width / 2, prior.width / 2)
            moved = jnp.clip(moved, -prior.reach, prior.reach)
            return moved, moved - centres, slope, rate

        still = jnp.zeros_like(centres)
        rate = jnp.full(centres.shape[-1], prior.width**2 / (4 * prior.strength + 4))
        return jax.lax.fori_loop(0, steps, step, (centres, still, still, rate))[:1]

    (centres,) = likelihood.on_slots_in_use(descend, alive, centres, alive)
    return Lumps(centres, alive, *likelihood(centres, alive))


def _log_volume(prior: Prior, lumps: Lumps) -> Float[Array, " chains"]:
    """The log of the prior mass about a mode, roughly: the Occam factor of its lumps."""
    count = lumps.alive.sum(0)
    places = 4 * prior.reach.prod() * prior.strength / (2 * jnp.pi * prior.width**2)
    return count * (jnp.log(prior.count / (places + count + 1)) + 1) - (places + 1) * jnp.log1p(
        count / (places + 1)
    )


def find_lumps(
    key: PRNGKeyArray,
    likelihood: Likelihood,
    prior: Prior,
    heights: Float[Array, " chains"],
    slots: int,
    grid: tuple[int, int],
    hops: Int[Array, ""],
) -> tuple[Lumps, Float[Array, ""]]:
    """Search with each chain on the rung t of `heights`, trying births on a grid of (y, x) places.

    Returns the lumps, and the share of chains that reached the best mode unaided. The others
    are moved to it.
    """
    chains = len(heights)
    cells = jnp.array(grid)[:, None, None]
    pitch = 2 * prior.reach / (cells - 1)
    places = jnp.indices(grid).reshape(2, 1, -1) * pitch - prior.reach
    trials = likelihood.spread(places, jnp.ones_like(places[0]))
    trials = (trials / jnp.sqrt(likelihood.fit.strength(trials) + 1e-6)).T

    def score(lumps: Lumps) -> Array:
        return lumps.fit + heights * lumps.ratio + _log_volume(prior, lumps)

    def finders(lumps: Lumps) -> tuple[Array, Array]:
        """Which chains no other's lumps beat on their own rung, and whose lumps are best there."""
        rivals = lumps.fit + heights[:, None] * lumps.ratio + _log_volume(prior, lumps)
        return rivals.diagonal() > rivals.max(1) - _MARGIN, rivals.argmax(1)

    def hop(carry: tuple) -> tuple:
        lumps, key, done, growing = carry
        key, own = jax.random.split(key)
        chance = jax.random.uniform(own, (slots + 4, chains), minval=1e-7)
        mean = likelihood.spread(lumps.centres, lumps.alive.astype(places.dtype))
        residual = jax.grad(lambda mean: _on_rungs(likelihood.fit(mean), heights))(mean)
        pull = jnp.dot(trials, residual, precision="highest")
        pull /= jnp.abs(pull).max(0) + 1e-30

        wanted = jnp.maximum(pull, 1e-2) ** 3
        wanted = jnp.dot(jnp.tri(len(pull)), wanted, precision="highest")
        place = (wanted[:-1] < chance[0] * wanted[-1]).sum(0)
        newborn = places[:, 0, place][:, None] + (chance[1:3, None] - 0.5) * pitch
        y, x = jnp.round((lumps.centres + prior.reach) / pitch).astype(int)
        push = -jnp.take_along_axis(pull, y * grid[1] + x, axis=0, mode="clip")
        unwanted = (jnp.maximum(push, 0) + 0.2) ** 3 / -jnp.log(chance[4:])

        # A hop is a birth, a death or both.
        dying = pick(unwanted, lumps.alive & (chance[3] < 0.6) & ~growing)
        born = first_free(lumps.alive, (chance[3] > 0.3) | growing)
        centres = jnp.where(born, prior.reflect(newborn), lumps.centres)
        steps = jnp.where(growing, _GROWING_STEPS, _SETTLING_STEPS)
        settled = _settle(likelihood, prior, centres, lumps.alive ^ born ^ dying, heights, steps)
        better = score(settled) > score(lumps)
        growing &= 4 * (better & born.any(0)).sum() > chains
        return settled.where(better, lumps), key, done + ~growing, growing

    def unfinished(carry: tuple) -> Array:
        lumps, _, done, _ = carry
        return (done < hops) | ((done < _PATIENCE * hops) & (finders(lumps)[0].mean() < _QUORUM))

    centres, alive = jnp.zeros((2, slots, chains)), jnp.zeros((slots, chains), bool)
    nothing = Lumps(centres, alive, *likelihood.fit(jnp.zeros((trials.shape[1], chains))))
    lumps = jax.lax.while_loop(unfinished, hop, (nothing, key, 0, True))[0]
    unaided, best = finders(lumps)
    return lumps.where(unaided, Lumps(*(leaf[..., best] for leaf in lumps))), unaided.mean()
