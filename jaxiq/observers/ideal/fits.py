"""How well a background fits one data set, without the signal and with it.

A fit takes the background's mean data as (rows, chains). Chains come last because XLA vectorizes
a CPU's loops along the last axis.
"""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

# Keeps the log likelihood, and its gradient, finite for an event that no lump explains.
_LEAST_MEAN = 1e-15

Pair = tuple[Float[Array, " chains"], Float[Array, " chains"]]


def _total(weights: Float[Array, " rows"], values: Float[Array, "rows chains"]) -> Array:
    return jnp.dot(weights[None], values, precision="highest")[0]


class GaussianFit(eqx.Module):
    """Data in white noise, in units of its deviation.

    `evidence` is λ for an empty background.
    """

    data: Float[Array, " rows"]
    signal: Float[Array, " rows"]
    evidence: Float[Array, ""]

    def __call__(self, mean: Float[Array, "rows chains"]) -> Pair:
        """The log likelihood without the signal, and the log likelihood ratio λ."""
        misfit = _total(jnp.ones_like(self.data), (self.data[:, None] - mean) ** 2)
        return -misfit / 2, self.evidence - _total(self.signal, mean)

    def strength(self, mean: Float[Array, "rows lumps"]) -> Float[Array, " lumps"]:
        """A lone lump's information on its position, in units of its width."""
        return (mean**2).sum(0) / 2


class PoissonFit(eqx.Module):
    """Poisson data, whose log likelihood is Σ counts·log(mean) − Σ measure·mean.

    A bin has a measure of 1. An event is a row with one count and no measure, and a list has one
    more row for the mean number of events, with measure and no count. `typical` is a guess of the
    mean, from which the terms are counted so that float32 can sum them.
    """

    counts: Float[Array, " rows"]
    measure: Float[Array, " rows"]
    signal: Float[Array, " rows"]
    additive: Float[Array, " rows"]
    typical: Float[Array, " rows"]

    def __call__(self, mean: Float[Array, "rows chains"]) -> Pair:
        """The log likelihood without the signal, and the log likelihood ratio λ."""
        typical = self.typical[:, None]
        relative = jnp.maximum((mean + self.additive[:, None]) / typical, _LEAST_MEAN)
        fit = _total(self.counts, jnp.log(relative))
        fit -= _total(self.measure * self.typical, relative - 1)
        change = jnp.maximum(self.signal[:, None] / typical / relative, 1e-7 - 1)
        return fit, _total(self.counts, jnp.log1p(change)) - (self.measure * self.signal).sum()

    def strength(self, mean: Float[Array, "rows lumps"]) -> Float[Array, " lumps"]:
        """A lone lump's information on its position, in units of its width."""
        share = mean / jnp.maximum(mean + self.additive[:, None], 1e-30)
        return _total(self.measure, mean * share)


Fit = GaussianFit | PoissonFit
