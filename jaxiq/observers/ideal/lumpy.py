"""The sampler for a `LumpyBackground`, set up from the physics alone."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy.special import pdtr, roots_legendre

from ...objects.backgrounds import LumpyBackground
from ...objects.sources import GaussianSource, pixel_edges
from ...records import InputError
from ...systems.base import as_floats
from ...systems.cameras import PlanarCamera
from ...systems.events import EventList
from .detectors import BinDetector, Detector, ListDetector, Scene
from .fits import Fit, GaussianFit, PoissonFit
from .jumps import Schedule, sample_lumps
from .ladder import Budget, Run
from .lumps import Likelihood, Prior
from .separable import GridLumps, lagrange_weights, reduced_pixels

MOST_MEAN_LUMPS = 500
# The error in a lump's image on the reduced grid, in deviations of the noise.
_REDUCTION_ERROR = 0.02


class _AnyLumps(eqx.Module):
    """The mean data of lumps through any detector."""

    detector: Detector
    background: LumpyBackground
    data: Any

    def __call__(self, centres: Array, weights: Array) -> Array:
        def rows(centres: Array, weights: Array) -> Array:
            rates = self.background.rate_per_s * weights
            lumps = GaussianSource(rates, self.background.sigma_mm, centres[::-1].T)
            return self.detector.rows(lumps, self.data)

        return jax.vmap(rows, -1, -1)(centres, weights)


class _Reduced(eqx.Module):
    """A planar camera's pixels in Gaussian noise, on the few nodes that lumps can tell apart."""

    lumps: GridLumps
    transform: Array
    few_slots: int | None

    def __call__(self, fit: GaussianFit) -> Likelihood:
        def reduce(rows: Array) -> Array:
            image = rows.reshape(self.transform.shape[1], -1)
            factors = self.transform, image, self.transform.T
            return jnp.linalg.multi_dot(factors, precision="highest").ravel()

        reduced = GaussianFit(reduce(fit.data), reduce(fit.signal), fit.evidence)
        return Likelihood(self.lumps, reduced, self.few_slots)


class _Guide(eqx.Module):
    """A planar camera's counts, with the log density interpolated from a few nodes.

    It only steers the chains. The exact likelihood accepts or rejects each move.
    """

    lumps: GridLumps
    measure: Array
    camera: PlanarCamera

    def __call__(self, data: Any, signal: Any) -> Likelihood:
        nodes, side = self.lumps.nodes, self.camera.side_mm
        if isinstance(data, EventList):
            x, y = (lagrange_weights(2 * axis / side, len(nodes)) for axis in data.attributes.T)
            counts = jnp.dot(y.T * data.mask, x, precision="highest")
        else:
            weights = lagrange_weights(pixel_edges(len(data) - 1, 2 / len(data)), len(nodes))
            counts = jnp.linalg.multi_dot([weights.T, data, weights], precision="highest")
        change = self.camera.response_on_grid(signal, (nodes, nodes)).T.ravel()
        none = jnp.zeros_like(change)
        typical = none + (counts.sum() + 1) / side**2
        return Likelihood(
            self.lumps, PoissonFit(counts.ravel(), self.measure, change, none, typical)
        )


class LumpSampler(eqx.Module):
    """Samples the lumps behind a data set."""

    detector: Detector
    background: LumpyBackground
    signal: Scene
    prior: Prior
    schedule: Schedule
    shortcut: _Reduced | _Guide | None
    stride: Array

    @property
    def quick(self) -> bool:
        """Whether a data set takes milliseconds."""
        return isinstance(self.shortcut, _Reduced)

    @property
    def slots(self) -> int:
        """The most lumps that a chain can hold."""
        return self.schedule.slots

    def __call__(self, key: PRNGKeyArray, data: Any, budget: Budget) -> Run:
        fit: Fit = self.detector.fit(data, self.signal)
        exact = guide = Likelihood(_AnyLumps(self.detector, self.background, data), fit)
        if isinstance(self.shortcut, _Guide):
            guide = self.shortcut(data, self.signal)
        elif self.shortcut is not None and isinstance(fit, GaussianFit):
            exact = guide = self.shortcut(fit)
        return sample_lumps(key, exact, guide, self.prior, self.schedule, budget)

    def harder(self, factor: int, more_slots: bool) -> "LumpSampler":
        """The sampler that works `factor` times as long, perhaps with twice the slots."""
        hops, slots = np.asarray(self.schedule.hops) * factor, self.slots * (1 + more_slots)
        schedule = dataclasses.replace(self.schedule, hops=np.asarray(hops, np.int32), slots=slots)
        stride = np.asarray(np.asarray(self.stride) * factor, np.int32)
        return dataclasses.replace(self, schedule=schedule, stride=stride)


@eqx.filter_jit
def _strength(detector: Detector, background: LumpyBackground, signal: Scene) -> Array:
    """The information on its position, in widths, of the brightest of a few lone lumps."""

    def one(place: Array) -> Array:
        lump = GaussianSource(
            background.rate_per_s, background.sigma_mm, place * background.side_mm
        )
        if isinstance(detector, ListDetector):
            return detector.system.source_count(lump)
        fit = detector.fit(jnp.zeros(detector.shape), signal)
        return fit.strength(detector.rows(lump)[:, None])[0]

    return jax.vmap(one)(np.array([[0, 0], [1, 1], [1, -1], [-1, 1], [-1, -1]]) / 4).max()


def _slots(background: LumpyBackground, share: float) -> int:
    """Room for the lumps of this share of backgrounds, and one more."""
    mean = float(background.lumps_per_mm2) * float(background.side_mm) ** 2
    return int(np.searchsorted(pdtr(np.arange(2 * MOST_MEAN_LUMPS), mean), share)) + 1


def _shortcut(
    detector: Detector, background: LumpyBackground, variance: float, strength: float
) -> _Reduced | _Guide | None:
    camera = detector.system
    if type(camera) is not PlanarCamera:
        return None
    side, width = float(camera.side_mm), math.sqrt(variance)
    photons = float(camera.time_s) * float(camera.sensitivity) * float(background.rate_per_s)

    def grid(nodes: np.ndarray, gains: np.ndarray, width: float) -> GridLumps:
        gains = gains * math.sqrt(photons / (2 * math.pi)) / width
        return GridLumps(as_floats(nodes), as_floats(gains), as_floats(width))

    if isinstance(detector, BinDetector) and detector.noise_sd is not None:
        edges = np.linspace(-side / 2, side / 2, detector.shape[0] + 1)
        centres = np.linspace(-0.5, 0.5, 101) * float(background.side_mm)
        error = _REDUCTION_ERROR / math.sqrt(2 * strength + 1)
        reduced = reduced_pixels(edges, centres, variance, error)
        if reduced is None or detector.noise_sd.ndim:
            return None
        nodes, transform, width = reduced
        gains = transform.sum(1) * side / detector.shape[0] / math.sqrt(float(detector.noise_sd))
        few = _slots(background, 0.75) + 1 if jax.default_backend() == "cpu" else None
        return _Reduced(grid(nodes, gains, width), as_floats(transform), few)

    count = math.ceil(3.2 * side / width) + 2
    rows = photons * float(background.lumps_per_mm2) * side**2
    if isinstance(detector, BinDetector):
        rows, width = (
            detector.shape[0] ** 2,
            math.sqrt(variance + (side / detector.shape[0]) ** 2 / 12),
        )
    if 4 * rows < count**2 or (isinstance(detector, BinDetector) and rows < 2 * count**2):
        return None
    nodes, weights = (part * side / 2 for part in roots_legendre(count))
    measure = as_floats(np.outer(weights, weights).ravel())
    return _Guide(grid(nodes, np.ones(count), width), measure, camera)


def lump_sampler(
    detector: Detector, background: LumpyBackground, signal: Scene, data: Any, tolerance: float
) -> LumpSampler:
    """Choose the slots and the mix of moves. Only the kind of the data is looked at."""
    side, sigma = float(background.side_mm), float(background.sigma_mm)
    mean = float(background.lumps_per_mm2) * side**2
    if mean > MOST_MEAN_LUMPS:
        raise InputError(
            f"The ideal observer handles up to {MOST_MEAN_LUMPS} lumps on average; got {mean:,.0f}. "
            "Use a GaussianField, the limit of many lumps."
        )
    preset_counts = isinstance(data, EventList) and data.preset_counts
    if preset_counts and mean < 7 and not float(detector.system.additive_count):  # pyright: ignore[reportAttributeAccessIssue]
        raise InputError(
            f"With {mean:.3g} lumps on average the background is often empty, and an acquisition "
            "to preset counts would not end. Use a preset time, or at least 7 lumps."
        )
    camera = detector.system
    variance = sigma**2 + (float(camera.blur_variance) if isinstance(camera, PlanarCamera) else 0)
    strength = float(_strength(detector, background, signal))
    cover = mean * 2 * math.pi * variance / side**2
    schedule = Schedule(
        steps=as_floats(np.clip(0.55 * math.sqrt(strength), 2.5, 100)),
        # A sudden birth stands a chance only if the data hardly notice one lump.
        jumps=np.asarray(round((mean / 3 + 1) * math.exp(-strength / (10 + 10 * cover))), np.int32),
        fading=as_floats(np.clip(cover / 5 + 10 / (strength + 1), 0.1, 0.6)),
        hops=np.asarray(math.ceil(mean + 3), np.int32),
        slots=_slots(background, 0.999) + 1,
        grid=(int(np.clip(1.2 * side / math.sqrt(variance) + 1, 4, 32)),) * 2,
    )
    reach = np.full((2, 1, 1), side / 2)
    prior = Prior(*map(as_floats, (mean, reach, math.sqrt(variance), strength)))
    shortcut = None if preset_counts else _shortcut(detector, background, variance, strength)
    stride = np.asarray(math.ceil(max(2, mean / 2.6, min(0.003 / tolerance**2, 1000))), np.int32)
    return LumpSampler(detector, background, signal, prior, schedule, shortcut, stride)
