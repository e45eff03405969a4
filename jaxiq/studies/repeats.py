"""The noise in a user's repeated images: the job of `jaxiq noise`."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist, squareform

from ..batching.memory import check_fits, host_memory
from ..io.images import Stack, read_stack
from ..noise.backend import spacings
from ..noise.sampling import measured_noise_metrics, measured_nps
from ..plots.noise import noise_figure
from ..records import Estimate, InputError, Report

_LABELS = {
    "voxel_variance": "a voxel, between images",
    "ensemble_variance": "the mean, between images",
    "spatial_variance": "between voxels",
    "spatial_noise_variance": "between voxels, less structure",
}
_SHUFFLES, _MOST_SHUFFLED, _MOST_COMPARED = 5000, 100, 2**15
_BYTES_A_VOXEL = 56


def _spacing(stack: Stack, pixel_mm: ArrayLike | None) -> tuple[float, ...]:
    """The spacing that the user gives, with that of the files where none is given."""
    spacing = np.array(stack.spacing_mm)
    if pixel_mm is not None:
        given = np.atleast_1d(np.asarray(pixel_mm, float))
        if len(given) == 1 and np.isfinite(spacing[:-2]).all():
            spacing[-2:] = given
        else:
            spacing = given[0] if len(given) == 1 else given
    elif not np.isfinite(spacing).all():
        raise InputError(
            "The images do not say how large their pixels are, and frequencies need it. "
            "Give it with --pixel-mm."
        )
    return spacings(spacing, len(stack.spacing_mm))


def _crop(values: np.ndarray, region: Sequence[tuple[int, int]] | None) -> np.ndarray:
    shape = values.shape[1:]
    if region is None:
        return values
    pairs = list(zip(region[::-1], shape[::-1], strict=False))
    if len(region) > len(shape) or not all(0 <= a < b <= size for (a, b), size in pairs):
        whole = ",".join(f"0:{size}" for size in shape[::-1])
        given = ",".join(f"{start}:{stop}" for start, stop in region[::-1])
        raise InputError(f"The region {given} must lie within the images, which span {whole}.")
    return values[(..., *(slice(*span) for span in region))]


def _check_repeats(values: np.ndarray, names: Sequence[str]) -> None:
    if len(values) < 2:
        raise InputError(
            f"{names[0]} is a single image, in which noise cannot be told from structure. Give at "
            "least two repeated images of one object: a stack, a folder, or two files."
        )
    if values[0].size < 2:
        raise InputError("The region is a single voxel, and a spectrum needs more. Enlarge it.")
    differing = max(np.count_nonzero(image != values[0]) for image in values)
    if not differing:
        raise InputError("The images are identical in this region, so it shows no noise.")
    # Among few voxels or few counts, equal images happen by chance.
    if differing >= 100:
        first: dict[bytes, int] = {}
        for index, image in enumerate(values):
            twin = first.setdefault(hashlib.sha256(image.tobytes()).digest(), index)
            if twin != index:
                raise InputError(
                    f"{names[twin]} and {names[index]} are identical, which would hide noise. "
                    "Remove one of them."
                )


def _check_independent(values: np.ndarray) -> list[str]:
    """Refuse images that resemble their neighbours in the stack, or warn if they do slightly.

    The order of repeats is arbitrary, so the steps between them are held against shuffled orders.
    """
    count = min(len(values), _MOST_SHUFFLED)
    stride = -(-values[0].size // _MOST_COMPARED) | 1
    distances = squareform(pdist(values[:count].reshape(count, -1)[:, ::stride], "sqeuclidean"))
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(count), (_SHUFFLES, 1)), axis=1)
    steps = np.diagonal(distances, 1).mean()
    shuffled = distances[orders[:, 1:], orders[:, :-1]].mean(1)
    if np.mean(shuffled <= steps * (1 + 1e-9)) > 0.005:
        return []
    correlation = 1 - steps / distances.mean() * (count - 1) / count
    finding = f"Successive images have the correlation {correlation:.2f} about the mean image"
    if correlation > 0.25:
        raise InputError(
            f"{finding}, so they are not repeats: they may be the slices of one scan, or drift. "
            "Give at least two repeated scans of one object."
        )
    return [f"{finding}, so the intervals are too narrow."] if correlation > 0.03 else []


def _check_registered(stack: Stack) -> list[str]:
    """Refuse images whose grids are shifted on the object, or warn if only their headers differ."""
    if stack.origins_mm is None or stack.direction is None:
        return []
    axes = len(stack.spacing_mm)
    offsets = ((stack.origins_mm - stack.origins_mm[0]) @ stack.direction)[:, :axes]
    shifts = np.nan_to_num(offsets[:, ::-1] / stack.spacing_mm)
    worst = int(abs(shifts).max(1).argmax())
    if abs(shifts[worst]).max() < 0.1:
        return []
    finding = (
        f"The grids of {stack.names[0]} and {stack.names[worst]} are "
        f"{np.linalg.norm(offsets[worst]):.3g} mm apart"
    )
    pairs = list(zip(np.rint(shifts[worst]).astype(int), stack.values.shape[1:], strict=True))
    here, there = (
        tuple(
            slice(max(sign * step, 0), max(size + min(sign * step, 0), 0)) for step, size in pairs
        )
        for sign in (1, -1)
    )
    first, other = stack.values[0][here], stack.values[worst]
    # Noise alone would not make the images more alike in the places that the headers give.
    chance = 6 / np.sqrt(max(first.size, 1))
    if chance < 1 and np.var(first - other[there]) < (0.9 - chance) * np.var(first - other[here]):
        raise InputError(
            f"{finding}, and so is the object in them, which would pass for noise. Reconstruct "
            "the images on one grid."
        )
    return [f"{finding}. Unless the object moved with them, its edges count as noise."]


def _cautions(values: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> list[str]:
    """What the images show against their being repeats of one noisy scene."""
    notes, varies = [], variance > 0
    if varies.mean() < 0.99:
        notes.append(
            f"{1 - varies.mean():.0%} of the voxels never vary, as outside a field of view. Over "
            f"the others the voxel variance is {variance[varies].mean():.4g}; --region can "
            "leave them out."
        )
    if mean.any():
        along = [np.vdot(image - mean, mean) for image in values]
        share = np.var(along, ddof=1) / np.vdot(mean, mean) / variance.sum()
        if share > 0.1 + 20 / mean.size:
            notes.append(
                f"{share:.0%} of the variance is a change of the whole image's level. If it is "
                "decay or a change of dose, and not noise, scale the images alike first."
            )
    return notes


def noise_study(
    paths: str | Path | Sequence[str | Path],
    pixel_mm: ArrayLike | None = None,
    region: Sequence[tuple[int, int]] | None = None,
) -> Report:
    """The noise metrics and the noise power spectrum of repeated images in files.

    Args:
        paths: a stack, a folder, or several files. Two images are enough.
        pixel_mm: in place of the files' spacing: one length, or one for each axis as (z, y, x).
            One length leaves the distance between slices as the files give it, if they do.
        region: (start, stop) voxel indices for the last axes, as (y, x) or (z, y, x). The stop
            is left out. By default the whole image is used.
    """
    stack = read_stack(paths)
    values = _crop(stack.values, region)
    needed = 2 * stack.values.nbytes + _BYTES_A_VOXEL * values[0].size
    check_fits(needed, host_memory(), f"The noise of {values[0].size:,} voxels needs")
    _check_repeats(values, stack.names)
    spacing = _spacing(stack, pixel_mm)
    notes = [*stack.notes, *_check_registered(stack), *_check_independent(values)]
    metrics, nps = measured_noise_metrics(values), measured_nps(values, spacing)
    mean = values.mean(0, dtype=float)
    variance = np.asarray(sum((image - mean) ** 2 for image in values)) / (len(values) - 1)

    frequency, radial = nps.frequency_per_mm, nps.radial
    mean_frequency = np.vdot(frequency, radial.value) / (radial.value.sum() or np.nan)
    unit = stack.units or "value"
    nps_units = f"({unit})² mm{'²³'[len(spacing) - 2]}"
    variances: dict[str, Estimate] = {name: getattr(metrics, name) for name in _LABELS}
    record = {
        "images": len(values),
        "shape": mean.shape,
        "spacing_mm": spacing,
        "units": stack.units,
        "mean": mean.mean(),
        **variances,
        "nps": {
            "frequency_per_mm": frequency,
            "radial": radial,
            "units": nps_units,
            "integral": nps.spectrum.integral(),
            "mean_frequency_per_mm": mean_frequency,
        },
    }
    table = [
        {"spread of": _LABELS[name], "variance": item, "deviation": item.map(np.sqrt)}
        for name, item in variances.items()
    ]
    size = "×".join(map(str, mean.shape[::-1]))
    voxel = "×".join(f"{length:g}" for length in spacing[::-1])
    conclusion = (
        f"In {len(values)} images of {size} voxels of {voxel} mm, a voxel's noise has the standard "
        f"deviation {metrics.voxel_variance.map(np.sqrt):.3g}{f' {stack.units}'.rstrip()}, about "
        f"a mean of {mean.mean():.4g}. Its radial spectrum has the mean frequency "
        f"{mean_frequency:.3g} cycles/mm; white noise has {frequency.mean():.3g}."
    )
    notes += _cautions(values, mean, variance)
    if region is None:
        notes.append("All figures are averages over the whole image; --region picks a part.")
    if len(values) == 2:
        notes.append("Two images say almost nothing about the variance of the region's mean.")
    files = {
        "noise.csv": table,
        "nps.csv": [{"frequency_per_mm": f, "nps": radial[k]} for k, f in enumerate(frequency)],
        "noise.png": lambda: noise_figure(
            mean, variance, nps.spectrum.values, frequency, radial, spacing, unit
        ),
    }
    return Report(record, table, conclusion, notes, files)
