"""Planar list-mode cameras (Caucci and Barrett 2012, section 6)."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..objects.parameters import physical
from ..objects.sources import Source
from .listmode import ListModeSystem

__all__ = ["PlanarCamera"]


class PlanarCamera(ListModeSystem):
    """A square detector that sees a planar source at unit magnification. Events are (x, y) in mm.

    Attributes:
        side_mm: of the detector, which is centred on the origin. Events estimated to lie
            outside it are lost.
        time_s: the exposure.
        sensitivity: the share of the emitted photons that reach the detector's plane.
        optics_sigma_mm: the standard deviation of the aperture's or collimator's blur.
        detector_sigma_mm: that of the detector's error in estimating a position.
    """

    side_mm: Float[Array, ""]
    time_s: Float[Array, ""]
    sensitivity: Float[Array, ""]
    optics_sigma_mm: Float[Array, ""]
    detector_sigma_mm: Float[Array, ""]

    def __init__(
        self,
        side_mm: ArrayLike,
        time_s: ArrayLike,
        *,
        sensitivity: ArrayLike = 1.0,
        optics_sigma_mm: ArrayLike = 0.0,
        detector_sigma_mm: ArrayLike = 0.0,
    ) -> None:
        self.side_mm = physical("side_mm", side_mm)
        self.time_s = physical("time_s", time_s, "non-negative")
        self.sensitivity = physical("sensitivity", sensitivity, "non-negative")
        self.optics_sigma_mm = physical("optics_sigma_mm", optics_sigma_mm, "non-negative")
        self.detector_sigma_mm = physical("detector_sigma_mm", detector_sigma_mm, "non-negative")

    @property
    def blur_variance(self) -> Float[Array, ""]:
        """Of the optics and the detector together, in mm² per axis: the paper's σ²."""
        return self.optics_sigma_mm**2 + self.detector_sigma_mm**2

    @property
    def exposure_s(self) -> Float[Array, ""]:
        """The time times the sensitivity: events for each photon per second."""
        return self.time_s * self.sensitivity

    @property
    def names(self) -> tuple[str, ...]:
        return "x_mm", "y_mm"

    @property
    def bounds(self) -> Array:
        return jnp.array([[-0.5, 0.5], [-0.5, 0.5]]) * self.side_mm

    @property
    def nodes(self) -> tuple[int, ...]:
        return 256, 256

    def response(self, source: Source) -> Callable[[Array], Array]:
        return lambda points: self.exposure_s * source.at(points, self.blur_variance)

    def response_on_grid(self, source: Source, axes: Sequence[Array]) -> Array:
        return self.exposure_s * source.on_grid(axes[1], axes[0], self.blur_variance).T

    def source_count(self, source: Source) -> Array:
        edges = self.bounds[0]
        return self.exposure_s * source.within(edges, edges, self.blur_variance)[0, 0]

    def detect(self, key: PRNGKeyArray, point_mm: Array) -> tuple[Array, Array]:
        error = jnp.sqrt(self.blur_variance) * jax.random.normal(key, (2,))
        return point_mm + error, jnp.array(True)
