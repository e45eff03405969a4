"""An object with a lesion, from a built-in phantom or from the user's scan."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from ..io.attenuation import align_attenuation, attenuation_from_ct
from ..io.images import read_image
from ..objects.cardiac import cardiac_phantom
from ..objects.lesions import check_centre, check_contrast, round_lesion
from ..objects.phantoms import torso
from ..records import Image, InputError

__all__ = ["Scene", "load_scene"]

Readable = Image | str | Path

# A larger scan is averaged into larger voxels, so that a study of it takes minutes at most.
_LONGEST_SIDE = {2: 192, 3: 96}
_SLAB_MM = 60.0


@dataclass(frozen=True)
class Scene:
    """What is to be scanned: a slice (y, x) for PET, or a volume (z, y, x) for SPECT.

    Attributes:
        activity: without the lesion, in `units`.
        lesion: what the lesion adds to it.
        spacing_mm: for each axis.
        attenuation_per_cm: at the photons' energy, or None.
        description, labels, notes: as in a `Task`.
        isotope: from the file, or "".
        slice_mm: the distance between the scan's slices, or NaN.
        built_in: whether it is a phantom of ours.
    """

    activity: np.ndarray
    lesion: np.ndarray
    spacing_mm: tuple[float, ...]
    attenuation_per_cm: np.ndarray | None
    description: str
    labels: dict[str, float]
    notes: tuple[str, ...] = ()
    units: str = ""
    isotope: str = ""
    slice_mm: float = np.nan
    built_in: bool = False

    def resized(self, scale: float) -> "Scene":
        """A body `scale` times as wide and deep, on the same pixels, that holds the same activity.

        The concentration falls as the cross-section grows. The lesion moves with its organ, and
        keeps its size and contrast.
        """
        if not 0.25 <= scale <= 4:
            raise InputError(f"A body's scale must be from 0.25 to 4; got {scale}.")
        zoom = np.array([1.0] * (self.activity.ndim - 2) + [scale] * 2)
        shape = np.round(zoom * self.activity.shape).astype(int)

        def stretched(values: np.ndarray, slope: np.ndarray, offset: np.ndarray) -> np.ndarray:
            return ndimage.affine_transform(values, slope, offset, shape, order=1, mode="nearest")  # pyright: ignore[reportArgumentType, reportReturnType]

        grown = 1 / zoom, 0.5 / zoom - 0.5
        activity = stretched(self.activity, *grown) / scale**2
        centre = np.array(ndimage.center_of_mass(abs(self.lesion)))
        shift = np.round(centre - ((centre + 0.5) * zoom - 0.5))
        lesion = stretched(self.lesion, np.ones_like(zoom), shift) / scale**2
        mu = self.attenuation_per_cm
        return dataclasses.replace(
            self,
            activity=activity,
            lesion=np.maximum(lesion, -activity),
            attenuation_per_cm=None if mu is None else stretched(mu, *grown),
            labels=self.labels | {"body_scale": scale},
            notes=(*self.notes, f"The body is widened {scale:g} times, at equal activity."),
        )


def _words(centre_xyz: Sequence[float], diameter_mm: float, contrast: float) -> str:
    place = ", ".join(f"{index:g}" for index in centre_xyz)
    return f"a {diameter_mm:g} mm lesion of contrast {contrast:+g} (voxel {place})"


def _phantom(
    volume: bool, lesion: Sequence[float] | None, lesion_mm: float | None, contrast: float | None
) -> Scene:
    contrast = -0.1 if contrast is None else contrast
    check_contrast(contrast)
    if volume:
        chest = cardiac_phantom((32, 48, 64), 5.0, 10.0, in_chest=True)
        spacing, defect, words = (chest.voxel_mm,) * 3, chest.defect(), "an anterior"
        note, units = "A chest phantom with 10 MBq in the myocardium.", "Bq/mL"
    else:
        chest = torso()
        spacing, defect, words = (chest.pixel_mm,) * 2, np.asarray(chest.defect), "a 40°"
        note, units = "A torso phantom, after Rahmim and Tang (2013).", ""
    change, labels = contrast * defect, {"contrast": contrast}
    description = f"{words} perfusion defect of contrast {contrast:+g}"
    if lesion is not None or lesion_mm is not None:
        site = np.round(ndimage.center_of_mass(defect), 1)[::-1] if lesion is None else lesion
        if not volume and len(site) == 3 and site[2] != 0:
            raise InputError(
                f"The lesion is outside the phantom, whose one slice is z = 0: {site}."
            )
        labels["lesion_mm"] = diameter = 10.0 if lesion_mm is None else lesion_mm
        centre = tuple(site)[: defect.ndim][::-1]
        change = round_lesion(chest.activity, spacing, centre, diameter, contrast)
        description = _words(site, diameter, contrast)
    parts = chest.activity, change, spacing, chest.attenuation_per_cm, description, labels
    return Scene(*parts, (note,), units, built_in=True)


def _read(source: Readable) -> Image:
    return source if isinstance(source, Image) else read_image(source)


def _activity_image(source: Readable, pixel_mm: float | None, volume: bool) -> Image:
    image = _read(source)
    if image.modality in ("CT", "projections") or image.units in ("HU", "1/cm"):
        kind = image.modality or image.units
        raise InputError(f"The activity must be a reconstructed emission image; this is {kind}.")
    if not np.isfinite(image.values).all():
        raise InputError("The activity has NaN or infinite voxels.")
    image = _with_spacing(image, pixel_mm)
    if np.isnan(image.spacing_mm[0 if volume else 1 :]).any():
        raise InputError("The activity's file gives no voxel size. Give pixel_mm (--pixel-mm).")
    return image


def _with_spacing(image: Image, pixel_mm: float | None) -> Image:
    """`pixel_mm` fills in what the file does not say, and may not contradict what it does."""
    if pixel_mm is None:
        return image
    if not 0 < pixel_mm < np.inf:
        raise InputError(f"The pixel size must be above 0 mm; got {pixel_mm}.")
    stated = image.spacing_mm[-1]
    if np.isfinite(stated) and not np.isclose(stated, pixel_mm, 0.01):
        raise InputError(f"The file's pixels are {stated:g} mm, not {pixel_mm:g}. Leave it out.")
    z, y, x = np.where(np.isnan(image.spacing_mm), pixel_mm, image.spacing_mm).tolist()
    return dataclasses.replace(image, spacing_mm=(z, y, x))


def _transaxial(image: Image) -> tuple[Image, list[int]]:
    """The image with the patient's long axis first, and which of its axes each now is."""
    long_axis = 2 - int(np.argmax(abs(image.direction[2])))
    order = [long_axis, *(axis for axis in range(3) if axis != long_axis)]
    if long_axis == 0 or len(image.values) == 1:
        return image, [0, 1, 2]
    z, y, x = (image.spacing_mm[axis] for axis in order)
    direction = image.direction[:, [2 - axis for axis in order[::-1]]]
    values = image.values.transpose(order)
    return dataclasses.replace(
        image, values=values, spacing_mm=(z, y, x), direction=direction
    ), order


def _typical_site(values: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    """In the middle slice, a voxel well inside the body whose surroundings are most even."""
    z = len(values) // 2
    plane, size = np.maximum(values[z], 0).astype(float), np.ceil(12 / np.array(spacing_mm[1:]))
    window = (2 * size + 1).astype(int)
    mean = ndimage.uniform_filter(plane, window, mode="constant")
    square = ndimage.uniform_filter(plane**2, window, mode="constant")
    body = mean > 0.25 * plane.mean()
    if not body.any():
        raise InputError(f"The middle slice, {z}, has no activity. Say where the lesion is.")
    roughness = np.where(body, square / np.where(body, mean, 1) ** 2, np.inf)
    return np.array([z, *np.unravel_index(roughness.argmin(), plane.shape)], float)


def _box(needed: np.ndarray, activity: np.ndarray) -> list[slice]:
    """In the plane, a square box round the marked voxels and all but 0.2% of the activity."""
    ends = []
    for axis in (1, 2):
        others = (0, 3 - axis)
        shares = np.cumsum(activity.sum(others, float)) / activity.sum(dtype=float)
        kept = [*np.searchsorted(shares, [5e-4, 1 - 5e-4]), *np.flatnonzero(needed.any(others))]
        ends.append((min(kept) - 3, max(kept) + 4))
    side = max(stop - start for start, stop in ends)
    box = []
    for (start, stop), size in zip(ends, activity.shape[1:], strict=True):
        first = max(0, min((start + stop - side) // 2, size - side))
        box.append(slice(int(first), int(min(first + side, size))))
    return box


def _coarsened(values: np.ndarray, step: Sequence[int]) -> np.ndarray:
    padded = np.pad(values, [(0, -size % n) for size, n in zip(values.shape, step, strict=True)])
    split = [part for size, n in zip(padded.shape, step, strict=True) for part in (size // n, n)]
    return padded.reshape(split).mean((1, 3, 5))


def _attenuation(
    image: Image, slab: slice, ct: Readable | None, ready: Readable | None, volume: bool
) -> tuple[np.ndarray | None, str]:
    energy = 140.0 if volume else 511.0
    if ct is not None and ready is not None:
        raise InputError("Give a CT or an attenuation map, not both.")
    if ct is not None:
        values = attenuation_from_ct(_read(ct), image, slab, energy)
        return values, f"Attenuation is from the CT, scaled to {energy:g} keV."
    if ready is not None:
        values = align_attenuation(_read(ready), image, slab, energy)
        return values, f"The attenuation map is taken to be in 1/cm at {energy:g} keV."
    return (
        None,
        "With no CT or attenuation map there is no attenuation, which flatters deep lesions.",
    )


def load_scene(
    activity: Readable | None = None,
    *,
    ct: Readable | None = None,
    attenuation: Readable | None = None,
    lesion: Sequence[float] | None = None,
    lesion_mm: float | None = None,
    contrast: float | None = None,
    pixel_mm: float | None = None,
    volume: bool = False,
) -> Scene:
    """A lesion in the user's scan or, with no `activity`, in a phantom.

    A scan's negative voxels become 0. It is cropped to the body, and averaged into larger voxels
    if it is still over 192 wide (96 for a volume). The scene's notes say what was done.

    Args:
        activity: an emission image, or its path.
        ct, attenuation: a CT in HU, or a map in 1/cm. Either is aligned by position.
        lesion: the centre's voxel indices (x, y, z), from 0, as a viewer shows them. By default
            the phantom's own defect, or the most even place in a scan's middle slice.
        lesion_mm: a diameter, 10 by default.
        contrast: the relative change of uptake; by default -0.1 in a phantom and 1 in a scan.
        pixel_mm: the voxel size, for a file that has none.
        volume: for SPECT, keep the slices within 60 mm of the lesion, not its own alone.
    """
    if activity is None:
        if not (ct is None and attenuation is None and pixel_mm is None):
            raise InputError("A CT, an attenuation map or a pixel size needs an activity image.")
        return _phantom(volume, lesion, lesion_mm, contrast)
    diameter, contrast = (
        10.0 if lesion_mm is None else lesion_mm,
        1.0 if contrast is None else contrast,
    )
    stored = _activity_image(activity, pixel_mm, volume)
    image, order = _transaxial(stored)
    notes = ["The scan, with its own blur and noise, stands for the true activity."]
    if lesion is None:
        centre = _typical_site(image.values, image.spacing_mm)
        lesion = centre[np.argsort(order)][::-1].tolist()
        notes.append(
            "No place was given for the lesion, so it is in even tissue of the middle slice."
        )
    lesion = [*lesion, 0] if len(lesion) == 2 and len(stored.values) == 1 else lesion
    check_centre(lesion[::-1], stored.values.shape)
    centre = np.array(lesion[::-1], float)[order]

    z = min(int(centre[0] + 0.5), len(image.values) - 1)
    reach = int((_SLAB_MM + diameter / 2) / image.spacing_mm[0]) if volume else 0
    slab = slice(max(z - reach, 0), z + reach + 1)
    centre[0] -= slab.start
    values = np.maximum(image.values[slab], 0).astype(float)
    if negative := np.count_nonzero(image.values[slab] < 0):
        notes.append(f"{negative:,} negative voxels were set to 0.")
    axes = slice(0 if volume else 1, None)
    part = values if volume else values[0]
    change = round_lesion(part, image.spacing_mm[axes], centre[axes], diameter, contrast)
    change = change.reshape(values.shape)
    if np.average(values, weights=change != 0) < 0.01 * values.mean():
        raise InputError(
            "There is no activity where the lesion lies: under 1% of the slice's mean. "
            "Move it into the body; its place is x, y, z in voxels from 0."
        )
    mu, note = _attenuation(image, slab, ct, attenuation, volume)
    box = (slice(None), *_box((change != 0) | (False if mu is None else mu > 0.02), values))
    spacing, sizes = np.array(image.spacing_mm), np.array(values[box].shape)
    step = -(-sizes // _LONGEST_SIDE[part.ndim])
    step[1:] = step[1:].max()

    def fitted(array: np.ndarray) -> np.ndarray:
        return _coarsened(array[box], step)[slice(None) if volume else 0]

    shape = "×".join(map(str, fitted(values).shape))
    where = f"Slices {slab.start} to {slab.start + len(values) - 1}" if volume else f"Slice {z}"
    how = " and averaged" if step.max() > 1 else ""
    notes += [
        note,
        f"{where}, cropped to the body{how}: {shape} voxels of {(spacing * step)[-1]:.3g} mm.",
    ]
    return Scene(
        fitted(values),
        fitted(change),
        tuple((spacing * step)[axes].tolist()),
        None if mu is None else fitted(mu),
        _words(lesion, diameter, contrast),
        {"contrast": contrast, "lesion_mm": diameter},
        tuple(notes),
        image.units,
        image.isotope,
        image.spacing_mm[0],
    )
