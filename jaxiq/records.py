"""The records that every link of the chain shares. NumPy only."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["Estimate", "Image", "InputError", "Report"]


class InputError(ValueError):
    """Input that jaxiq cannot use. The message gives the cause and the remedy."""


def _is_masked(value: Any) -> bool:
    if isinstance(value, list | tuple):
        # A long list of numbers is not searched: NumPy makes NaN of a masked one.
        return bool(value) and not np.isscalar(value[0]) and any(map(_is_masked, value))
    return isinstance(value, np.ndarray) and hasattr(value, "mask") and np.ma.is_masked(value)


def unmasked(value: Any, dtype: Any = None) -> np.ndarray:
    """`np.asarray`, but for a masked array, whose hidden values it would use."""
    if _is_masked(value):
        raise InputError("An array has masked values. Leave them out, or use its method `filled`.")
    return np.asarray(value, dtype)


def _plain(value: Any) -> Any:
    array = np.asarray(value, np.float64)
    return float(array) if array.ndim == 0 else array


@dataclass(frozen=True)
class Estimate:
    """A value with its uncertainty: floats, or float64 arrays of one shape, in the value's units.

    `low` and `high` bound the interval of confidence `level`. `method` says how the figures
    were found, and names any approximation.
    """

    value: Any
    standard_error: Any
    low: Any
    high: Any
    method: str = ""
    level: float = 0.95

    def __post_init__(self) -> None:
        for name in ("value", "standard_error", "low", "high"):
            object.__setattr__(self, name, _plain(getattr(self, name)))

    @classmethod
    def from_error(
        cls,
        value: ArrayLike,
        standard_error: ArrayLike,
        method: str = "",
        *,
        degrees_of_freedom: ArrayLike = np.inf,
        level: float = 0.95,
    ) -> "Estimate":
        """The symmetric interval of Student's t, or of the normal law by default."""
        from scipy.special import stdtrit

        centre, error = _plain(value), _plain(standard_error)
        half = stdtrit(degrees_of_freedom, 0.5 + level / 2) * error
        return cls(centre, error, centre - half, centre + half, method, level)

    @classmethod
    def from_samples(
        cls, samples: ArrayLike, method: str = "Monte Carlo", *, level: float = 0.95
    ) -> "Estimate":
        """The mean of independent samples along the first axis."""
        values = unmasked(samples, np.float64)
        count = len(values)
        if count < 2:
            raise InputError(f"An error bar needs at least 2 samples; got {count}.")
        error = values.std(0, ddof=1) / np.sqrt(count)
        return cls.from_error(
            values.mean(0), error, method, degrees_of_freedom=count - 1, level=level
        )

    @classmethod
    def from_jackknife(
        cls,
        value: ArrayLike,
        left_out: ArrayLike,
        method: str = "jackknife",
        *,
        level: float = 0.95,
    ) -> "Estimate":
        """`value`, with the error shown by its values without each group (first axis) in turn."""
        replicates = unmasked(left_out, np.float64)
        freedom = len(replicates) - 1
        error = np.sqrt(freedom * replicates.var(0))
        return cls.from_error(value, error, method, degrees_of_freedom=freedom, level=level)

    @classmethod
    def exact(cls, value: ArrayLike, method: str = "exact") -> "Estimate":
        """A value with no sampling error."""
        return cls.from_error(value, np.zeros(np.shape(value)), method)

    @classmethod
    def stack(cls, estimates: Sequence["Estimate"], method: str | None = None) -> "Estimate":
        """Estimates of one shape on a new first axis, with the first one's level and method."""
        parts = [(one.value, one.standard_error, one.low, one.high) for one in estimates]
        value, error, low, high = np.swapaxes(parts, 0, 1)
        return cls(value, error, low, high, method or estimates[0].method, estimates[0].level)

    @property
    def interval(self) -> tuple[Any, Any]:
        """`(low, high)`."""
        return self.low, self.high

    def map(self, function: Callable[[Any], ArrayLike]) -> "Estimate":
        """The estimate of a monotonic `function` of the value.

        The interval's ends are mapped, and the standard error scales with its width.
        """
        ends = _plain(function(self.low)), _plain(function(self.high))
        low, high = np.minimum(*ends), np.maximum(*ends)
        width = self.high - self.low
        with np.errstate(invalid="ignore"):
            error = self.standard_error * (high - low) / np.where(width > 0, width, 1.0)
        return Estimate(function(self.value), error, low, high, self.method, self.level)

    def __getitem__(self, index: Any) -> "Estimate":
        parts = (self.value, self.standard_error, self.low, self.high)
        value, error, low, high = (np.asarray(part)[index] for part in parts)
        return Estimate(value, error, low, high, self.method, self.level)

    def __format__(self, specification: str) -> str:
        if np.ndim(self.value):
            return repr(self)
        digits = specification or ".4g"
        if self.low == self.high:
            return f"{self.value:{digits}}"
        return f"{self.value:{digits}} [{self.low:{digits}}, {self.high:{digits}}]"

    def __str__(self) -> str:
        return format(self)


@dataclass(frozen=True)
class Image:
    """A volume in physical units.

    Attributes:
        values: (z, y, x), in `units`. A 2-D image has one slice.
        spacing_mm: between voxel centres, (z, y, x). NaN where the file does not say.
        units: "Bq/mL", "SUV", "HU", "1/cm", "counts" and so on; "" where the file does not say.
        origin_mm: the first voxel's centre in DICOM patient coordinates (x, y, z), if known.
        direction: (3, 3), whose columns are the patient directions of the x, y and z indices.
        modality: "PT", "CT", "NM" and so on, or "".
        isotope: such as "F-18", or "".
        frame_of_reference: the DICOM identifier of the coordinates, or "".
    """

    values: np.ndarray
    spacing_mm: tuple[float, float, float]
    units: str = ""
    origin_mm: tuple[float, float, float] | None = None
    direction: np.ndarray = field(default_factory=lambda: np.eye(3))
    modality: str = ""
    isotope: str = ""
    frame_of_reference: str = ""


Rows = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Report:
    """What a command prints and saves.

    Attributes:
        record: the results, saved as JSON. It may hold dataclasses, arrays and estimates: an
            `Estimate` under `k` becomes `k`, `k_interval`, `k_standard_error` and `k_method`.
        table: the few rows to print.
        conclusion: plain sentences that say what the results mean.
        notes: what was assumed or approximated, a sentence each.
        files: by file name, the rows of a CSV table, or a function that draws a figure.
    """

    record: Mapping[str, Any]
    table: Rows
    conclusion: str
    notes: Sequence[str] = ()
    files: Mapping[str, Rows | Callable[[], Any]] = field(default_factory=dict)
