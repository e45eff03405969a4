"""Stationary noise, as a covariance for the linear observers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import divide, in_floats, namespace
from ..checks import require
from ..noise.backend import finite_arrays
from ..noise.spectra import Spectrum
from ..records import InputError

_ROUNDING = 1e-6
# Below this, a formula's zeros and the rounding of the signal's own transform would count.
_LEAST_FLOOR = 1e-12


def _is_plainly_zero(power: Any) -> Any:
    """Where the power is tiny, within its own dips below 0, or a hole such as a removed mean."""
    xp = namespace(power)
    zero = (power <= _LEAST_FLOOR * power.max()) | (power <= -4 * power.min())
    for axis in (axis for axis, size in enumerate(power.shape) if size > 2):
        zero |= 1000 * power < xp.minimum(xp.roll(power, 1, axis), xp.roll(power, -1, axis))
    return zero


@dataclass(frozen=True)
class StationaryCovariance:
    """The covariance of stationary, periodic noise with this NPS, for one image.

    With it `hotelling` is eq. 4 of Rahmim and Tang (2013), and `non_prewhitening` is eq. 12.
    Frequencies whose NPS is zero to rounding are taken to hold no signal either.

    Attributes:
        floor: the share of the peak up to which the NPS is rounding: 1e-12, the least, for a
            formula. By default it is 1e-6, as in float32. If the choice matters to a signal,
            `solve` then raises an error, or gives NaN under `jit`. It does not ask about a hole
            of a thousandth of its neighbours, such as a removed mean.
    """

    nps: Spectrum
    floor: float | None = None

    def __post_init__(self) -> None:
        xp, values = finite_arrays(NPS=self.nps.values)
        if values.shape != self.nps.shape:
            raise InputError(f"Give the NPS of one image; got the shape {values.shape}.")
        if self.floor is not None and not _LEAST_FLOOR <= self.floor < 1:
            raise InputError(
                f"The floor must be from {_LEAST_FLOOR:g} to below 1; got {self.floor}."
            )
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
        kept = power > (_ROUNDING if self.floor is None else self.floor) * power.max()
        template = self._filter(image, divide(1, power * kept))
        if self.floor is not None:
            return template
        xp, image, power = in_floats(image, power)
        doubtful = ~kept & ~_is_plainly_zero(power)
        terms = divide(abs(xp.fft.fftn(image)) ** 2, power * (kept | doubtful))
        return require(
            ~((terms * doubtful).sum() > 0.01 * terms.sum()),
            template,
            f"Over 1% of the SNR² lies where the NPS is below {_ROUNDING:g} of its peak. Give "
            f"StationaryCovariance floor={_LEAST_FLOOR:g} if that power is real, or "
            f"floor={_ROUNDING:g} if it is rounding.",
        )
