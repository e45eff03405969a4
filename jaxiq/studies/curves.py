"""What a study finds for one reconstruction, at each of its iterations."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arrays import divide
from ..records import Estimate
from ..roc.areas import auc_difference
from ..roc.snr import auc_from_snr

# A linearized SNR is said to disagree when it is outside the interval and off by this share.
_AGREEMENT = 0.02
# What float32 leaves of error where the linearization is exact.
_ROUNDING = 3e-5


@dataclass(frozen=True)
class Curve:
    """One observer's performance with one reconstruction. Arrays are (iterations,).

    Attributes:
        iterations: 1, 2, ..., or (None,) for a reconstruction that has none.
        auc: from the SNR, for Gaussian scores; or the area of the observer's own ratings.
        snr: None for an observer that is judged by its ratings.
        snr_linearized: the first-order prediction, where JAX can differentiate.
    """

    iterations: tuple[int | None, ...]
    auc: Estimate
    snr: Estimate | None = None
    snr_linearized: np.ndarray | None = None
    # What paired comparisons need: the SNR without each group of realizations, or the ratings.
    left_out: np.ndarray | None = field(default=None, repr=False)
    ratings: tuple[np.ndarray, ...] = field(default=(), repr=False)

    @classmethod
    def from_replicates(
        cls,
        snr: np.ndarray,
        linearized: np.ndarray | None,
        iterative: bool,
        method: str,
        ceiling: float,
    ) -> "Curve":
        """From the SNR of all realizations, followed by its jackknife replicates.

        An estimate that passes the ceiling by no more than chance allows is held at it.
        """
        whole, left_out = snr[0], snr[1:]
        value = whole - (len(left_out) - 1) * (left_out.mean(0) - whole)
        # The replicates of a residual have heavy tails, which make their variance less certain.
        squares = (left_out - left_out.mean(0)) ** 2
        variance, groups = squares.mean(0), len(squares)
        freedom = np.clip(2 * groups * divide(variance**2, squares.var(0), 1), 2, groups - 1)
        error = np.hypot(np.sqrt((groups - 1) * variance), _ROUNDING * value)
        value = np.where(value < ceiling + 4 * error, np.minimum(value, ceiling), value)
        estimate = Estimate.from_error(value, error, method, degrees_of_freedom=freedom)
        area = estimate.map(auc_from_snr)
        area = Estimate(area.value, area.standard_error, *area.interval, "from the SNR")
        return cls(numbered(len(whole), iterative), area, estimate, linearized, left_out)

    @property
    def merit(self) -> Estimate:
        """What settings are ranked by: the SNR if there is one, and else the area."""
        return self.auc if self.snr is None else self.snr

    @property
    def linearization_holds(self) -> np.ndarray | None:
        """Whether the linearized SNR lies in the interval, or within 2% of the estimate."""
        if self.snr is None or self.snr_linearized is None:
            return None
        allowed = np.maximum(self.snr.high - self.snr.value, _AGREEMENT * abs(self.snr.value))
        return abs(self.snr_linearized - self.snr.value) <= allowed

    def less(self, other: "Curve", index: int) -> Estimate:
        """This curve's merit less that of `other` at one index, on the same realizations."""
        if self.left_out is not None and other.left_out is not None:
            return Estimate.from_jackknife(
                self.merit.value - other.merit.value[index],
                self.left_out - other.left_out[:, index, None],
                "paired jackknife",
            )
        reference = [part[:, index] for part in other.ratings]
        errors = [
            auc_difference(ours, reference, paired=True).difference.standard_error
            for ours in zip(*(part.T for part in self.ratings), strict=True)
        ]
        return Estimate.from_error(self.auc.value - other.auc.value[index], errors, "paired DeLong")

    def row(self, index: int) -> dict[str, Any]:
        """One iteration's figures."""
        figures = {
            "snr": self.snr,
            "snr_linearized": self.snr_linearized,
            "linearization_holds": self.linearization_holds,
            "auc": self.auc,
        }
        return {name: None if part is None else part[index] for name, part in figures.items()}


def numbered(count: int, iterative: bool) -> tuple[int | None, ...]:
    """The iteration numbers of a curve."""
    return tuple(range(1, count + 1)) if iterative else (None,)


@dataclass(frozen=True)
class Quality:
    """Resolution and noise at the lesion, each (iterations,) (Rahmim and Tang 2013, section 3.5).

    The noises are standard deviations without the lesion, over the region's noise-free mean. The
    region is the voxels, at most 32, in which the lesion has at least half its peak.

    Attributes:
        fwhm_mm: the Gaussian blur that best fits the lesion's noise-free response.
        contrast_recovery: the share of the lesion's contrast that the noise-free image shows.
        spatial_noise: between the region's voxels (eq. 1).
        ensemble_noise: of the region's mean between realizations (eq. 2).
        voxel_noise: of one voxel between realizations (eq. 3).
    """

    fwhm_mm: np.ndarray
    contrast_recovery: np.ndarray
    spatial_noise: Estimate
    ensemble_noise: Estimate
    voxel_noise: Estimate
