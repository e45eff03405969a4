"""MLEM from a list of events (Parra and Barrett 1998), on the same update as binned data."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..batching.devices import device_memory
from ..checks import whole_number
from ..objects.sources import PixelSource
from ..records import InputError
from ..systems.base import System
from ..systems.events import EventList
from ..systems.listmode import ListModeSystem
from .update import em_update, reciprocal

# Of the device's memory, the share that the events' weights may take.
_WEIGHTS_SHARE = 1 / 8


def _filled(grid: PixelSource, image: Array) -> PixelSource:
    return eqx.tree_at(lambda source: source.values, grid, image)


class _AtEvents(System):
    """An image's event density at each event of one list."""

    linear: Callable
    transposed: Callable
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...] = ()

    def project(self, image: Array) -> Array:
        return self.linear(image)

    def backproject(self, data: Array) -> Array:
        return self.transposed(data)[0]


def _at_events(system: ListModeSystem, grid: PixelSource, attributes: Array) -> _AtEvents:
    """Each event's weights are computed once if they fit in memory, and else at every use."""

    def at_once(image: Array) -> Array:
        return system.response(_filled(grid, image))(attributes)

    def in_chunks(image: Array) -> Array:
        return system.density(_filled(grid, image), attributes, additive=False)

    weights = jax.eval_shape(lambda: jax.tree.leaves(jax.vjp(at_once, grid.values)[1]))
    needed = sum(leaf.size * leaf.dtype.itemsize for leaf in weights)
    density = at_once if needed <= _WEIGHTS_SHARE * device_memory() else in_chunks
    linear, transposed = jax.linearize(density, grid.values)[1], jax.vjp(density, grid.values)[1]
    return _AtEvents(linear=linear, transposed=transposed, shape=grid.values.shape)


def list_mode_mlem(
    system: ListModeSystem,
    events: Any,
    shape: tuple[int, int],
    pixel_mm: ArrayLike,
    iterations: int,
    *,
    sigma_mm: ArrayLike = 0.0,
) -> PixelSource:
    """Estimate the source, in photons/s/mm², on a (y, x) grid centred on the origin.

    With `sigma_mm` the estimate is made of pixels convolved with that Gaussian; a lump's width
    makes it a sum of lumps. A batch of lists gives a stack of sources, for `vmap`.
    """
    if len(shape) != 2:
        raise InputError(f"shape must be (y, x); got {shape}.")
    zeros = jnp.zeros([whole_number("shape", count, most=4096) for count in shape])
    grid = PixelSource(zeros, pixel_mm, sigma_mm)
    system.response(grid)  # Raises if the system cannot see such pixels.
    return _reconstruct(system, system.events(events), grid, whole_number("iterations", iterations))


@eqx.filter_jit
def _reconstruct(
    system: ListModeSystem, events: EventList, grid: PixelSource, iterations: int
) -> PixelSource:
    sensitivity = jax.grad(lambda image: system.source_count(_filled(grid, image)))(grid.values)
    # A pixel that the system all but misses would take up any value.
    sensitivity = jnp.where(sensitivity < 1e-4 * sensitivity.max(), 0, sensitivity)

    def one(events: EventList) -> PixelSource:
        if jnp.ndim(events.count):
            return jax.lax.map(one, events)
        at_events = _at_events(system, grid, events.attributes)
        data, additive = events.mask.astype(float), system.additive_density

        def update(image: Array, _: None) -> tuple[Array, None]:
            return em_update(at_events, image, data, sensitivity, additive=additive), None

        start = jnp.where(sensitivity == 0, 0, events.count * reciprocal(sensitivity.sum()))
        return _filled(grid, jax.lax.scan(update, start, None, iterations)[0])

    return one(events)
