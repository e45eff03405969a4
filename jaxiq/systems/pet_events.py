"""A 2-D PET scanner that records a list of lines, with time of flight."""

import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..objects.parameters import physical, require
from ..objects.sources import GaussianSource, PixelSource, Source, normal_density, normal_shares
from ..records import InputError
from .base import whole_number
from .blur import FWHM_PER_SIGMA
from .listmode import ListModeSystem, Rule, in_chunks
from .pet import MM_PER_PS

__all__ = ["ListModePET"]

Terms = Callable[[Array, Array], tuple[Array, Array, ArrayLike]]
"""From lines (angle, offset) to a source along them, as Gaussians: weights, centres, variances."""

_TRANSMISSION_ANGLES = 180
_ANGLES_AT_ONCE = 8


def _bilinear(table: Array, row: Array, column: Array) -> Array:
    """A table at fractional indices, which are held to its edges."""
    height, width = table.shape
    row, column = jnp.clip(row, 0, height - 1), jnp.clip(column, 0, width - 1)
    top, left = jnp.minimum(jnp.floor(row), height - 2), jnp.minimum(jnp.floor(column), width - 2)
    index = top.astype(jnp.uint32) * width + left.astype(jnp.uint32)
    a, b, c, d = (
        table.ravel().at[index + step].get(mode="promise_in_bounds")
        for step in (0, 1, width, width + 1)
    )
    down, right = row - top, column - left
    return (1 - down) * ((1 - right) * a + right * b) + down * ((1 - right) * c + right * d)


def _gaussian_terms(source: GaussianSource, blur_variance: Array) -> Terms:
    x, y = source.centre_mm.T[..., None]
    variance = source.sigma_mm[:, None] ** 2 + blur_variance

    def terms(angle: Array, offset: Array) -> tuple[Array, Array, Array]:
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        across = normal_density(offset - x * cos - y * sin, variance)
        return source.rate_per_s[:, None] * across, y * cos - x * sin, variance

    return terms


def _pixel_terms(source: PixelSource, blur_variance: ArrayLike, samples_per_pixel: int) -> Terms:
    """Steps along each line, through the blurred image tabulated on a finer grid."""
    sigma, pixel = jax.lax.stop_gradient(
        (jnp.sqrt(source.sigma_mm**2 + blur_variance), source.pixel_mm)
    )
    shape, margin = source.values.shape, 10 * sigma
    sizes = [4 * samples_per_pixel * count + 40 for count in shape]
    dy, dx = ((count * pixel + margin) / size for count, size in zip(shape, sizes, strict=True))
    y, x = (jnp.arange(size) - (size - 1) / 2 for size in sizes)
    # Interpolation adds a variance of its own, which the table's blur gives up.
    table = jnp.pad(source.on_grid(y * dy, x * dx, blur_variance - dy * dx / 6), 1)
    steps = math.ceil(samples_per_pixel * math.hypot(*shape)) + 12
    step = (math.hypot(*shape) * pixel + margin) / steps
    along = (jnp.arange(steps)[:, None] - (steps - 1) / 2) * step
    table *= require(
        FWHM_PER_SIGMA * sigma * samples_per_pixel >= 0.8 * pixel,
        step,
        "The blur is too narrow for these pixels: blur_fwhm_mm × samples_per_pixel must be at "
        "least 0.8 pixels. Raise `samples_per_pixel`.",
    )

    def terms(angle: Array, offset: Array) -> tuple[Array, Array, float]:
        # The barrier keeps XLA from computing the sine and cosine again at every step.
        cos, sin = jax.lax.optimization_barrier((jnp.cos(angle), jnp.sin(angle)))
        row = (offset * sin + along * cos) / dy + (sizes[0] + 1) / 2
        column = (offset * cos - along * sin) / dx + (sizes[1] + 1) / 2
        return _bilinear(table, row, column), along, 0.0

    return terms


@eqx.filter_jit
def _transmission(attenuation: PixelSource, offsets_mm: Array) -> Array:
    terms = _pixel_terms(attenuation, (attenuation.pixel_mm / 2) ** 2, 1)
    angles = jnp.linspace(0, math.pi, _TRANSMISSION_ANGLES + 1)
    integrals = jax.vmap(lambda angle: terms(angle, offsets_mm)[0].sum(0))
    return jnp.exp(-0.1 * in_chunks(integrals, angles, _ANGLES_AT_ONCE))


class ListModePET(ListModeSystem):
    """Events are lines (angle in degrees, offset in mm) and, with time of flight, a position.

    As for `PET2D`, the line at the angle θ, from 0 to 180°, has the offset x cos θ + y sin θ, and
    the position along it is y cos θ − x sin θ, in mm. Offsets and positions past the radius are
    lost. An annihilation is displaced by the blur and sends its photons at a uniform angle.

    Args:
        radius_mm: of the field of view, which is centred on the origin.
        time_s: the scan's length.
        blur_fwhm_mm: of positron range, non-collinearity and the crystals together.
        tof_fwhm_ps: the coincidence timing resolution, for time of flight.
        sensitivity: the share of the annihilations that are recorded, before attenuation.
        randoms_per_s: further events, uniform in every attribute.
        attenuation_per_cm: a `PixelSource` whose values are the attenuation at 511 keV. It is
            smoothed by half a pixel.
        samples_per_pixel: the steps along a line through a `PixelSource`. Times the blur's
            FWHM it must be at least 0.8 pixels.
    """

    time_s: Float[Array, ""]
    blur_fwhm_mm: Float[Array, ""]
    tof_fwhm_ps: Float[Array, ""] | None
    sensitivity: Float[Array, ""]
    randoms_per_s: Float[Array, ""]
    transmission: Float[Array, "angle offset"] | None
    radius_mm: float = eqx.field(static=True)
    samples_per_pixel: int = eqx.field(static=True)

    def __init__(
        self,
        radius_mm: float,
        time_s: ArrayLike,
        *,
        blur_fwhm_mm: ArrayLike = 5.0,
        tof_fwhm_ps: ArrayLike | None = None,
        sensitivity: ArrayLike = 1.0,
        randoms_per_s: ArrayLike = 0.0,
        attenuation_per_cm: PixelSource | None = None,
        samples_per_pixel: int = 1,
    ) -> None:
        physical("radius_mm", radius_mm)
        self.radius_mm = float(radius_mm)
        self.samples_per_pixel = whole_number("samples_per_pixel", samples_per_pixel, most=16)
        self.time_s = physical("time_s", time_s, "non-negative")
        self.blur_fwhm_mm = physical("blur_fwhm_mm", blur_fwhm_mm, "non-negative")
        self.tof_fwhm_ps = None if tof_fwhm_ps is None else physical("tof_fwhm_ps", tof_fwhm_ps)
        self.sensitivity = physical("sensitivity", sensitivity, "non-negative")
        self.randoms_per_s = physical("randoms_per_s", randoms_per_s, "non-negative")
        self.transmission = None
        if attenuation_per_cm is not None:
            if not isinstance(attenuation_per_cm, PixelSource):
                raise InputError("Give attenuation_per_cm as PixelSource(values, pixel_mm).")
            physical("attenuation_per_cm", attenuation_per_cm.values, "non-negative", scalar=False)
            offsets = jnp.linspace(-radius_mm, radius_mm, self.nodes[1] + 1)
            self.transmission = _transmission(attenuation_per_cm, offsets)

    @property
    def names(self) -> tuple[str, ...]:
        return ("angle_deg", "offset_mm", "position_mm")[: 2 if self.tof_fwhm_ps is None else 3]

    @property
    def bounds(self) -> Array:
        field = [-self.radius_mm, self.radius_mm]
        return jnp.array([[0.0, 180.0], field, field][: len(self.names)])

    @property
    def nodes(self) -> tuple[int, ...]:
        offsets, positions = 32 * math.ceil(self.radius_mm / 32), math.ceil(self.radius_mm / 6)
        return (48, max(offsets, 128), max(positions, 24))[: len(self.names)]

    @property
    def additive_count(self) -> Array:
        return self.randoms_per_s * self.time_s

    def lines(
        self, first_mm: ArrayLike, second_mm: ArrayLike, delay_ps: ArrayLike | None = None
    ) -> np.ndarray:
        """(events, attributes) from the points (events, 2), as (x, y), that the photons hit.

        With time of flight, `delay_ps` (events,) is the second photon's time minus the first's.
        """
        first, second = np.asarray(first_mm, np.float64), np.asarray(second_mm, np.float64)
        if first.shape != second.shape or first.shape[1:] != (2,):
            raise InputError(f"Give two (events, 2) arrays; got {first.shape} and {second.shape}.")
        if (delay_ps is None) != (self.tof_fwhm_ps is None):
            raise InputError("Give delay_ps if the scanner has time of flight, and only then.")
        span = second - first
        length = np.hypot(*span.T)
        if (length == 0).any():
            raise InputError(f"Event {length.argmin()} has both ends at one point. Drop it.")
        delay = np.asarray(0 if delay_ps is None else delay_ps)
        x, y = ((first + second) / 2).T - span.T / length * delay * MM_PER_PS
        angle = np.arctan2(-span[:, 0], span[:, 1]) % np.pi
        cos, sin = np.cos(angle), np.sin(angle)
        columns = np.degrees(angle), x * cos + y * sin, y * cos - x * sin
        return np.stack(columns[: len(self.names)], 1)

    def rule(self, axis: int, refinement: float = 1.0) -> Rule:
        # Densities are periodic in angle and fade towards the edge, where midpoints do best.
        count, (low, high) = math.ceil(self.nodes[axis] * refinement), self.bounds[axis]
        width = (high - low) / count
        return low + (jnp.arange(count) + 0.5) * width, jnp.full(count, width)

    @property
    def _blur_variance(self) -> Array:
        return (self.blur_fwhm_mm / FWHM_PER_SIGMA) ** 2

    @property
    def _timing_variance(self) -> ArrayLike:
        fwhm = 0.0 if self.tof_fwhm_ps is None else self.tof_fwhm_ps
        return (fwhm * MM_PER_PS / FWHM_PER_SIGMA) ** 2

    def _survival(self, angle_deg: Array, offset_mm: Array) -> ArrayLike:
        if self.transmission is None:
            return 1.0
        angle, offset = jnp.broadcast_arrays(
            angle_deg / 180, offset_mm / (2 * self.radius_mm) + 0.5
        )
        return _bilinear(self.transmission, angle * _TRANSMISSION_ANGLES, offset * self.nodes[1])

    def _along_lines(self, source: Source, blur_variance: Array) -> Callable:
        """`integrate(angle_deg, offset_mm, collect)`, which sums `collect` of each part's terms."""
        parts = []
        for part in source.parts:
            if isinstance(part, GaussianSource):
                parts.append(_gaussian_terms(part, blur_variance))
            elif isinstance(part, PixelSource):
                parts.append(_pixel_terms(part, blur_variance, self.samples_per_pixel))
            else:
                raise InputError(f"PET sees Gaussians and pixels, not a {type(part).__name__}.")

        def integrate(angle_deg: Array, offset_mm: Array, collect: Callable) -> Array:
            total = sum(collect(*terms(jnp.radians(angle_deg), offset_mm)) for terms in parts)
            return (
                self.time_s * self.sensitivity / 180 * self._survival(angle_deg, offset_mm) * total
            )

        return integrate

    def _timing(self, position_mm: Array, centres: Array, variances: Array) -> Array:
        return normal_density(position_mm - centres, variances + self._timing_variance)

    def response(self, source: Source) -> Callable[[Array], Array]:
        integrate = self._along_lines(source, self._blur_variance)

        def density(events: Array) -> Array:
            def collect(weights: Array, centres: Array, variances: Array) -> Array:
                if self.tof_fwhm_ps is not None:
                    weights *= self._timing(events[:, 2], centres, variances)
                return weights.sum(0)

            return integrate(events[:, 0], events[:, 1], collect)

        return density

    def _views(self, source: Source, blur: Array, axes: Sequence[Array], kernel: Callable) -> Array:
        """(angle, offset, k), where `kernel(centres, variances)` gives (terms, k) weights."""
        integrate = self._along_lines(source, blur)

        def collect(weights: Array, centres: Array, variances: Array) -> Array:
            return jnp.matmul(kernel(centres, variances).T, weights, precision="highest")

        views = jax.vmap(lambda angle: integrate(angle, axes[1], collect).T)
        return in_chunks(views, axes[0], _ANGLES_AT_ONCE)

    def response_on_grid(self, source: Source, axes: Sequence[Array]) -> Array:
        if self.tof_fwhm_ps is None:
            return self._views(source, self._blur_variance, axes, self._recorded)[..., 0]
        return self._views(
            source, self._blur_variance, axes, lambda *terms: self._timing(axes[2], *terms)
        )

    def _recorded(self, centres: Array, variances: Array) -> Array:
        if self.tof_fwhm_ps is None:
            return jnp.ones_like(centres)
        return normal_shares(self.bounds[2] - centres, variances + self._timing_variance)

    def source_count(self, source: Source) -> Array:
        (angles, arcs), (offsets, widths) = self.rule(0, 2), self.rule(1, 2)
        # The least blur that lets no narrow source slip between the lines.
        blur = jnp.maximum(self._blur_variance, widths[0] ** 2)
        return (
            self._views(source, blur, (angles, offsets), self._recorded).sum() * arcs[0] * widths[0]
        )

    def detect(self, key: PRNGKeyArray, point_mm: Array) -> tuple[Array, Array]:
        keys = jax.random.split(key)
        (turn, chance), errors = jax.random.uniform(keys[0], (2,)), jax.random.normal(keys[1], (2,))
        (x, y), cos, sin = point_mm, jnp.cos(math.pi * turn), jnp.sin(math.pi * turn)
        offset = x * cos + y * sin + jnp.sqrt(self._blur_variance) * errors[0]
        spread = jnp.sqrt(self._blur_variance + self._timing_variance)
        found = jnp.stack([180 * turn, offset, y * cos - x * sin + spread * errors[1]])
        return found[: len(self.names)], chance < self._survival(found[0], offset)
