"""Stationary noise, as a covariance for the linear observers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import divide, in_floats
from ..noise.backend import finite_arrays
from ..noise.spectra import Spectrum
from ..records import InputError


@dataclass(frozen=True)
class StationaryCovariance:
    """The covariance of stationary, periodic noise with this NPS, for one image.

    With it `hotelling` is eq. 4 of Rahmim and Tang (2013), and `non_prewhitening` is eq. 12.
    Frequencies whose NPS is zero to rounding are taken to hold no signal either: those under
    1e-12 of the peak, or under four times the depth to which the NPS dips below zero.
    """

    nps: Spectrum

    def __post_init__(self) -> None:
        xp, values = finite_arrays(NPS=self.nps.values)
        if values.shape != self.nps.shape:
            raise InputError(f"Give the NPS of one image; got the shape {values.shape}.")
        if xp is np and values.min() < -1e-5 * values.max():
            raise InputError(
                f"The NPS falls to {values.min():.3g}, which no stationary noise has. For the "
                "local NPS of a reconstruction, use fourier_observers."
            )

    def _eigenvalues(self) -> Any:
        xp, values = in_floats(self.nps.values)
        return xp.fft.ifftshift(values) / math.prod(self.nps.spacing_mm)

    def _filter(self, image: Any, gains: Any) -> Any:
        xp, image, gains = in_floats(image, gains)
        if np.shape(image) != self.nps.shape:
            raise InputError(f"The signal {np.shape(image)} must fit the NPS {self.nps.shape}.")
        return xp.fft.ifftn(xp.fft.fftn(image) * gains).real

    def __call__(self, image: Any) -> Any:
        """The covariance times an image."""
        return self._filter(image, self._eigenvalues())

    def solve(self, image: Any) -> Any:
        """The covariance's pseudo-inverse times an image."""
        power = self._eigenvalues()
        kept = (power > 1e-12 * power.max()) & (power > -4 * power.min())
        return self._filter(image, divide(1, power * kept))
