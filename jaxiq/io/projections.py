"""Measured SPECT projections from Interfile and nuclear-medicine DICOM.

Both are brought to the convention of `SPECT`: an angle says where the detector is, from 0° in
front of the patient through 90° on the left, and rows grow towards the head.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..records import InputError
from . import dicom
from .dicom import numbers, tag
from .headers import check_finite, reading
from .images import find_files
from .interfile import Header

_LEAST_RADIUS_MM = 50.0


@dataclass(frozen=True)
class Projections:
    """The views of one energy window, in order of angle, as `SPECT` takes them.

    Attributes:
        counts: (angle, z, bin), rescaled. Rows grow towards the head.
        angles_deg: (angle,), where the detector was: 0° in front, 90° on the patient's left.
        radius_mm: (angle,), from the axis to the detector.
        spacing_mm: between rows and between bins, (z, bin).
        time_s: of each view, or (angle,) if they differ; NaN where the file does not say.
        window_kev: the energy window's lower and upper limits; NaN where the file does not say.
        isotope: such as "Tc-99m", or "".
        notes: what was assumed, a sentence each.
    """

    counts: np.ndarray
    angles_deg: np.ndarray
    radius_mm: np.ndarray
    spacing_mm: tuple[float, float]
    time_s: float | np.ndarray
    window_kev: tuple[float, float]
    isotope: str = ""
    notes: tuple[str, ...] = ()


def _choose(limits: list[tuple[float, float]], window: int | None, path: Path) -> int:
    """The index from 0 of the energy window to read."""
    if window is None and len(limits) == 1:
        return 0
    if window is None or window not in range(1, len(limits) + 1):
        listed = ", ".join(
            f"{number} ({low:g} to {high:g} keV)" if low < high else str(number)
            for number, (low, high) in enumerate(limits[:12], 1)
        )
        raise InputError(
            f"{path} holds the energy windows {listed}. Choose one with `window`; got {window}."
        )
    return window - 1


def _radii(given: ArrayLike, views: int, path: Path) -> np.ndarray:
    radii = numbers(given)
    if len(radii) not in (0, 1, views):
        raise InputError(f"{path}: there are {len(radii)} radii for {views} views.")
    return np.broadcast_to(radii if len(radii) else np.nan, views)


def _interfile_orbits(header: Header) -> tuple[np.ndarray, np.ndarray]:
    """Angles and radii, (window, head, view). 0° is at the top, and angles grow clockwise."""
    windows, heads, views = header.views

    def each(key: str, values: list, every_head: bool = False) -> list:
        shared = len(values) == 1 and not (every_head and heads > 1)
        if not shared and len(values) not in (heads, windows * heads):
            raise header.error(key, f"it must be given for each of {heads} head(s)")
        return values * (windows * heads // len(values))

    first = "first projection angle in data set"
    start, extent, turn = "start angle", "extent of rotation", "direction of rotation"
    start = first if first in header else start
    senses = {"cw": 1, "clockwise": 1, "ccw": -1, "cc": -1, "counterclockwise": -1}
    radius = "radii" if "radii" in header else "radius"
    angles, radii = [], []
    for begin, arc, sense, distances in zip(
        each(start, header.lists(start), every_head=True),
        each(extent, header.lists(extent)),
        each(turn, header.words(turn)),
        each(radius, header.lists(radius) or [[]]),
        strict=True,
    ):
        if sense not in senses:
            raise header.error(turn, "it must be CW or CCW")
        if len(begin) != 1:
            raise header.error(start, "it must be one number, with a point for decimals")
        if len(arc) != 1 or not 0 < arc[0] <= 360:
            raise header.error(extent, "it must be one number above 0 and at most 360")
        contoured = header.word("orbit", "circular") != "circular"
        angles.append(begin[0] + senses[sense] * arc[0] * np.arange(views) / views)
        radii.append(
            _radii([] if contoured and not distances[1:] else distances, views, header.path)
        )
    return np.reshape(angles, (windows, -1)), np.reshape(radii, (windows, -1))


def _from_interfile(path: Path, window: int | None) -> Projections:
    header = Header.read(path)
    if not header.acquired:
        raise InputError(
            f'{path} holds no SPECT projections: they need "number of projections", and the '
            '"process status" acquired.'
        )
    windows, heads, views = header.views
    total = windows * heads * views
    if header.count("total number of images", default=total) != total:
        raise header.error(
            "total number of images",
            f"{windows} window(s), {heads} head(s) and {views} projections make {total}",
        )
    stored = header.values(1, total)[0]
    spacing = [header.length(f"scaling factor (mm/pixel) [{axis}]") for axis in (2, 1)]
    shifted = any(any(shift) for key in ("X_offset", "Y_offset") for shift in header.lists(key))
    if shifted and "corrected" not in header.words("centre of rotation"):
        raise header.error("X_offset", "correct the views for the centre of rotation first")

    def limit(end: str, number: int) -> float:
        key = f"energy window {end} level"
        return header.number(f"{key} [{number}]", *[key] * (windows == 1), default=math.nan)

    limits = [(limit("lower", n), limit("upper", n)) for n in range(1, windows + 1)]
    index = _choose(limits, window, path)
    angles, radii = _interfile_orbits(header)
    notes = []
    if np.any(angles[index, ::views] % 180):
        notes.append("The start angle was taken as clockwise from the top; writers differ in this.")
    lying = header.word("patient orientation", "headin"), header.word("patient rotation", "supine")
    if lying != ("headin", "supine"):
        notes.append("The axes are the gantry's: those of a patient lying head first and supine.")
    return Projections(
        stored.reshape(windows, heads * views, *stored.shape[1:])[index, :, ::-1],
        angles[index],
        radii[index],
        (spacing[0], spacing[1]),
        header.number("time per projection (sec)", default=math.nan),
        limits[index],
        header.isotope,
        tuple(notes),
    )


def _check_detector(dataset: Any, detector: Any, path: Path) -> None:
    collimator = tag(detector, "CollimatorType", default="PARA")
    if collimator not in ("PARA", "UNKN"):
        raise InputError(f"{path} has a {collimator} collimator; jaxiq models parallel holes.")
    if tilt := tag(detector, "GantryDetectorTilt"):
        raise InputError(f"{path} has a detector tilted by {tilt}°, which jaxiq does not model.")
    shift = tag(detector, "CenterOfRotationOffset")
    if shift and "COR" not in tag(dataset, "CorrectedImage", default=""):
        raise InputError(
            f"{path} has a centre-of-rotation offset of {shift} mm that has not been corrected. "
            "Export the corrected projections."
        )


def _dicom_orbit(
    dataset: Any, head: int, turn: int, first_turn: int, views: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Angles and radii of the numbered views of one head in one rotation.

    DICOM's angle is 0° at the patient's back and grows counter-clockwise, seen from the feet
    (PS3.3 C.8.4.12).
    """
    path, heads = dataset.filename, tag(dataset, "DetectorInformationSequence", default=[])
    detector = tag(heads or None, head)
    rotation, first = (tag(dataset, "RotationInformationSequence", n) for n in (turn, first_turn))
    _check_detector(dataset, detector, path)
    for keyword in ("StartAngle", "AngularStep", "RotationDirection"):
        if tag(rotation, keyword) is None:
            raise InputError(f"{path} gives no {keyword} for rotation {turn + 1}.")
    sense = {"CW": -1, "CC": 1, "CCW": 1}.get(rotation.RotationDirection)
    step, start = float(rotation.AngularStep), float(rotation.StartAngle)
    if not sense or not step > 0:
        raise InputError(
            f"{path} has the rotation direction {rotation.RotationDirection!r} and steps of "
            f"{step:g}°. The direction must be CW or CC, and the step positive."
        )
    count = int(tag(rotation, "NumberOfFramesInRotation", default=len(views)))
    if count not in (len(views), len(views) * len(heads)) or len(set(views)) < len(views):
        raise InputError(
            f"{path} states {count} views a rotation, but head {head + 1} has {len(views)} "
            f"frames, of {len(set(views))} different views."
        )
    arc = float(tag(rotation, "ScanArc", default=step * count))
    if min(abs(arc - step * len(views) * n) for n in (1, len(heads))) > 1.01 * step + 0.02 * arc:
        raise InputError(f"{path}: {len(views)} steps of {step:g}° contradict its arc of {arc:g}°.")
    own = tag(detector, "StartAngle")
    if own is not None:
        starts = numbers([tag(other, "StartAngle", default=np.nan) for other in heads])
        if not np.any(np.abs((starts - first.StartAngle + 180) % 360 - 180) <= max(step / 2, 1)):
            raise InputError(
                f"{path}: its rotation starts at {first.StartAngle}°, but its heads start at "
                f"{starts.tolist()}°."
            )
        start += own - first.StartAngle
    given = tag(detector, "RadialPosition", default=tag(rotation, "RadialPosition", default=[]))
    radii = _radii(given, max(views.max() + 1, len(views)), path)
    return 180 - (start + sense * step * views), radii[views]


def _upright(dataset: Any, head: int, angle_deg: float, views: np.ndarray) -> np.ndarray:
    """A head's pictures with rows growing towards the patient's head, seen from the detector.

    They are stored head up and seen from the detector, unless the orientation of the head's first
    frame says otherwise. Heads that all state one orientation cannot be telling of their rows.
    """
    heads = tag(dataset, "DetectorInformationSequence", default=[])
    stated = [tuple(numbers(tag(detector, "ImageOrientationPatient"))) for detector in heads]
    if head >= len(stated) or len(stated[head]) != 6 or abs(stated[head][5]) < 0.9:
        return views[:, ::-1]
    x, y, *_, down = stated[head]
    along = x * math.cos(math.radians(angle_deg)) + y * math.sin(math.radians(angle_deg))
    if abs(along) < 0.9 or stated.count(stated[head]) > 1:
        along = -down
    return views[:, :: int(np.sign(down)), :: int(np.sign(along))]


def _energy_ranges(dataset: Any, window: int) -> np.ndarray:
    """(ranges, 2) in keV: a window may gather the counts of several peaks."""
    items = tag(dataset, "EnergyWindowInformationSequence", window, "EnergyWindowRangeSequence")
    ends = [f"EnergyWindow{end}Limit" for end in ("Lower", "Upper")]
    return np.array(
        [[tag(item, end, default=math.nan) for end in ends] for item in items or [None]], float
    )


def _from_dicom(path: Path, window: int | None) -> Projections:
    dataset = dicom.load(path)
    if dataset is None or not dicom.is_tomographic(dataset):
        kind = "/".join(tag(dataset, "ImageType", default=["missing"]))
        raise InputError(f"{path} holds no SPECT projections: its ImageType is {kind}, not TOMO.")
    stored = dicom.pictures(dataset)
    energies, heads, turns, gates, beats = (
        dicom.frame_vector(dataset, f"{name}Vector") - 1
        for name in ("EnergyWindow", "Detector", "Rotation", "TimeSlot", "RRInterval")
    )
    if gates.any() or beats.any():
        raise InputError(f"{path} holds gated projections. Export their sum.")
    rotations = tag(dataset, "RotationInformationSequence", default=[])
    if len({tag(rotation, "TableTraverse") for rotation in rotations}) > 1:
        raise InputError(f"{path} holds several bed positions. Export one of them.")
    ranges = [_energy_ranges(dataset, index) for index in range(energies.max() + 1)]
    limits = [(float(ends[:, 0].min()), float(ends[:, 1].max())) for ends in ranges]
    index = _choose(limits, window, path)
    chosen = energies == index
    numbered = dicom.frame_vector(dataset, "AngularViewVector") - 1
    counts, angles, radii, times = [], [], [], []
    for head, turn in sorted(set(zip(heads[chosen].tolist(), turns[chosen].tolist(), strict=True))):
        frames = np.flatnonzero(chosen & (heads == head) & (turns == turn))
        views = numbered[frames] if "AngularViewVector" in dataset else np.arange(len(frames))
        start = tag(dataset, "DetectorInformationSequence", head, "StartAngle")
        if start is None and np.any(heads[turns == turn] < head):
            raise InputError(f"{path} gives no StartAngle for head {head + 1}.")
        first_turn = int(turns[heads == head].min())
        orbit, distances = _dicom_orbit(dataset, head, turn, first_turn, views)
        if turn == first_turn:
            first_angle = orbit[views.argmin()]
        counts.append(_upright(dataset, head, first_angle, stored[frames]))  # pyright: ignore
        angles.append(orbit)
        radii.append(distances)
        duration = tag(rotations, turn, "ActualFrameDuration") or tag(
            rotations, "ActualFrameDuration"
        )
        times += [float(duration or "nan") / 1000] * len(frames)
    parts = " and ".join(f"{low:g} to {high:g}" for low, high in ranges[index])
    rows_mm, bins_mm = numbers(tag(dataset, "PixelSpacing", default=[math.nan] * 2)).tolist()
    return Projections(
        np.concatenate(counts),
        np.concatenate(angles),
        np.concatenate(radii),
        (rows_mm, bins_mm),
        times[0] if len(np.unique(times)) == 1 else np.array(times),
        limits[index],
        dicom.isotope(dataset),
        (f"The energy window has the parts {parts} keV.",) * (len(ranges[index]) > 1),
    )


def read_projections(
    path: str | Path, window: int | None = None, radius_mm: ArrayLike | None = None
) -> Projections:
    """Read parallel-hole SPECT projections from Interfile or nuclear-medicine DICOM.

    Geometry that is missing or contradictory is an error.

    Args:
        path: the header or DICOM file, or a folder that holds just it.
        window: the energy window, numbered from 1 as in the file. Needed if there are several.
        radius_mm: in place of the file's: one value, or one for each view in the file's order.

    Returns:
        The views of all heads, (angle, z, bin), sorted along the orbit.
    """
    files = find_files(Path(path).expanduser())
    file, kind = files[0]
    if len(files) > 1 or kind not in ("DICOM", "Interfile"):
        raise InputError(
            f"Projections come from one Interfile header or one DICOM file; {path} holds "
            f"{len(files)} file(s), such as {file.name} ({kind})."
        )
    with reading(file, f"{kind} projections"):
        found = (_from_dicom if kind == "DICOM" else _from_interfile)(file, window)
    check_finite(found.counts, file)
    if not all(0 < step < math.inf for step in found.spacing_mm):
        raise InputError(f"{file} gives no pixel size: it has {found.spacing_mm} mm.")
    radii = found.radius_mm if radius_mm is None else _radii(radius_mm, len(found.counts), file)
    if not radii.min() > (_LEAST_RADIUS_MM if radius_mm is None else 0):
        stated = f"a radius of {radii.min():g} mm" if radii.min() > 0 else "no radius for its views"
        raise InputError(f"{file} gives {stated}. Pass the true distance as `radius_mm`.")
    angles = np.round(found.angles_deg, 9) % 360
    order = np.argsort(angles, kind="stable")
    gaps = np.diff(angles[order], prepend=angles.max() - 360)
    order = np.roll(order, -np.flatnonzero(gaps > gaps.max() - 1e-3)[0])
    angles = angles[order]
    angles[angles >= angles[0]] -= 360 * (angles[-1] < angles[0])
    times = found.time_s[order] if isinstance(found.time_s, np.ndarray) else found.time_s
    return replace(
        found, counts=found.counts[order], angles_deg=angles, radius_mm=radii[order], time_s=times
    )
