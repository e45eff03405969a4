"""The sampler for a background given as a NumPyro model: NumPyro's NUTS on the ladder."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray
from numpyro import handlers
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from ...objects.backgrounds import GaussianField
from ...objects.sources import PixelSource
from ...records import InputError
from .detectors import Detector, Scene
from .fits import PoissonFit
from .ladder import LEAST_BLOCKS, Budget, Draw, Run, bias, climb

_CHAINS = 8


class FieldModel(eqx.Module):
    """A `GaussianField` as a NumPyro model."""

    field: GaussianField

    def __call__(self) -> PixelSource:
        noise = numpyro.sample("noise", dist.Normal().expand(self.field.noise_shape).to_event(2))
        values = self.field.level + self.field.fluctuation(jnp.asarray(noise)).values
        return PixelSource(values, self.field.pixel_mm)


def draw_scene(key: PRNGKeyArray, model: Callable[[], Scene]) -> Any:
    """One background from a NumPyro model."""
    return handlers.seed(model, key)()


def _prior_draw(key: PRNGKeyArray, model: Callable[[], Scene]) -> dict[str, Array]:
    """The model's variables, unconstrained. Refuses those that HMC cannot sample."""
    sites = handlers.trace(handlers.seed(model, key)).get_trace()
    sites = {name: site for name, site in sites.items() if site["type"] == "sample"}
    if not sites:
        raise InputError(
            "The background's model draws nothing with numpyro.sample. For a known background, "
            "use log_likelihood_ratio or ceiling."
        )
    for name, site in sites.items():
        if site["is_observed"]:
            raise InputError(
                f"The background's model observes {name!r}. It must be a prior that can be drawn "
                "from, with no obs= or factor: the likelihood comes from the system."
            )
        if site["fn"].support.is_discrete:
            raise InputError(
                f"The background's variable {name!r} is discrete, and HMC needs continuous ones. "
                "For a random number of Gaussian lumps, use LumpyBackground."
            )
    return unconstrain_fn(model, (), {}, {name: site["value"] for name, site in sites.items()})


class ModelSampler(eqx.Module):
    """Samples the variables of `model()`, which returns the background, behind a data set."""

    detector: Detector
    model: Callable[[], Scene]
    signal: Scene
    # NumPyro lays out its adaptation when compiling.
    stride: int = 20
    quick = False
    slots = 0

    def __call__(self, key: PRNGKeyArray, data: Any, budget: Budget) -> Run:
        fit = self.detector.fit(data, self.signal)

        def posterior(offsets: Array) -> None:
            pair = jnp.concatenate(fit(self.detector.rows(self.model(), data)[:, None]))
            numpyro.deterministic("jaxiq/fit", pair)
            numpyro.factor("jaxiq/data", pair[0] + bias(pair[1], offsets))

        def potential(offsets: Array) -> Callable[[dict], Any]:
            return lambda variables: potential_energy(posterior, (offsets,), {}, variables)

        begin, advance = hmc(potential_fn_gen=potential, algo="NUTS")

        def start(key: PRNGKeyArray) -> Any:
            draw, chain = jax.random.split(key)
            return begin(
                _prior_draw(draw, self.model),
                LEAST_BLOCKS * self.stride,
                step_size=0.1,
                model_args=(jnp.zeros(_CHAINS),),
                rng_key=chain,
            )

        def move(state: Any, offsets: Array) -> tuple[Any, Array]:
            # The offsets may have changed since the energy was found.
            energy, slope = jax.value_and_grad(potential(offsets))(state.z)
            state = advance(state._replace(potential_energy=energy, z_grad=slope), (offsets,))
            sites = constrain_fn(posterior, (offsets,), {}, state.z, return_deterministic=True)
            return state, sites["jaxiq/fit"]

        def step(
            _key: Any, _iteration: Any, state: Any, offsets: Array, _: Any
        ) -> tuple[Any, Draw]:
            state, pairs = jax.vmap(move, (0, 1))(state, offsets)
            return state, Draw(
                pairs[:, 0], pairs[:, 1], state.diverging.mean(dtype=float), jnp.zeros(())
            )

        return climb(step, key, jax.vmap(start)(jax.random.split(key, _CHAINS)), _CHAINS, budget)

    def harder(self, factor: int, more_slots: bool) -> "ModelSampler":
        """The sampler that works `factor` times as long."""
        return dataclasses.replace(self, stride=self.stride * factor)


def model_sampler(
    detector: Detector, model: Callable[[], Scene], signal: Scene, data: Any
) -> ModelSampler:
    """Check that the model is one that HMC can sample, and that its mean data are valid."""
    least = np.asarray(_least_mean(detector, model, signal, jax.tree.map(lambda x: x[0], data)))
    if not least > -1e-4:
        raise InputError(
            "Some draws of the background, with or without the signal, give a mean that is NaN or, "
            "for counts, negative. Use a model that stays positive, such as a log-normal one."
        )
    return ModelSampler(detector, model, signal)


@eqx.filter_jit
def _least_mean(detector: Detector, model: Callable[[], Scene], signal: Scene, data: Any) -> Array:
    """The least mean count in some draws from the prior, over the greatest; 0 in Gaussian noise."""
    _prior_draw(jax.random.key(0), model)
    fit = detector.fit(data, signal)
    keys = jax.random.split(jax.random.key(0), 32)
    means = jax.vmap(lambda key: detector.rows(draw_scene(key, model), data))(keys)
    if not isinstance(fit, PoissonFit):
        return 0 * means.sum()
    means += fit.additive + jnp.minimum(fit.signal, 0)
    # The sum carries a NaN, which in jax 0.10 the `min` of a large array passes over.
    return means.min() / (jnp.abs(means).max() + 1e-30) + 0 * means.sum()
