"""DICOM images: series of slices, enhanced multi-frame files and nuclear-medicine files.

Tags follow DICOM PS3.3: C.7.6.2 (image plane), C.7.6.16 (functional groups), C.8.4 (NM) and
C.8.9 (PET).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..records import Image, InputError
from .headers import PROJECTIONS, check_size, isotope_name, reading

_UNITS = {
    "BQML": "Bq/mL", "BQ/ML": "Bq/mL", "GML": "SUV", "G/ML": "SUV", "CNTS": "counts",
    "{COUNTS}": "counts", "1CM": "1/cm", "/CM": "1/cm", "[HNSF'U]": "HU", "US": "", "NONE": "",
}  # fmt: skip
_TIMES = ("FrameReferenceTime", "TriggerTime", "AcquisitionNumber", "InstanceNumber")


def tag(item: Any, *keywords: str | int, default: Any = None) -> Any:
    """The value at a path of keywords, through the first (or the numbered) item of a sequence."""
    from pydicom import Sequence as Items

    for keyword in keywords:
        if isinstance(item, Items):
            index = keyword if isinstance(keyword, int) else 0
            item = item[index] if index < len(item) else None
        if item is not None and isinstance(keyword, str):
            item = item.get(keyword)
    return default if item is None or item in ("", []) else item


def numbers(value: Any) -> np.ndarray:
    """A tag's numbers: none, one or many."""
    return np.atleast_1d(np.array([] if value is None else value, np.float64))


def load(path: Path) -> Any:
    """A file's tags, with the pixels left on disk; None for a file that is no image."""
    from pydicom import dcmread
    from pydicom.uid import ImplicitVRLittleEndian

    with reading(path, "a DICOM file"):
        dataset = dcmread(path, defer_size=2**12, force=True)
        meta = dataset.file_meta
        kind = tag(dataset, "SOPClassUID") or tag(meta, "MediaStorageSOPClassUID")
        if not any(f"{prefix}PixelData" in dataset for prefix in ("", "Float", "DoubleFloat")):
            if kind and kind.name != kind and "Image" not in kind.name:
                return None
            raise ValueError("it has no pixel data")
        if "TransferSyntaxUID" not in meta:
            meta.TransferSyntaxUID = ImplicitVRLittleEndian
        return dataset


def frame_count(dataset: Any) -> int:
    """The number of pictures in a file."""
    return int(tag(dataset, "NumberOfFrames", default=1))


def _group(dataset: Any, frame: int, sequence: str, *keywords: str, default: Any = None) -> Any:
    """A frame's attribute: its own, or the one that frames share, or the classic one."""
    places = (
        ("PerFrameFunctionalGroupsSequence", frame, sequence),
        ("SharedFunctionalGroupsSequence", sequence),
        (),
        (sequence,),
    )
    values = (tag(dataset, *place, *keywords) for place in places)
    return next((value for value in values if value is not None), default)


def _check_linear(dataset: Any, frame: int) -> None:
    """Refuse a real-world mapping that is a table, or that has several pieces in one unit."""
    world = "RealWorldValueMappingSequence"
    items = tag(dataset, "PerFrameFunctionalGroupsSequence", frame, world)
    items = items or tag(dataset, "SharedFunctionalGroupsSequence", world) or tag(dataset, world)
    units = [tag(item, "MeasurementUnitsCodeSequence", "CodeValue") for item in items or ()]
    lines = {
        (tag(item, "RealWorldValueSlope"), tag(item, "RealWorldValueIntercept"))
        for item, unit in zip(items or (), units, strict=True)
        if unit == units[0]
    }
    if len(lines) > 1 or tag(items, "RealWorldValueLUTData") is not None:
        raise InputError(
            f"{dataset.filename} maps its values by a table or in pieces. Export it with one slope."
        )


def _rescaling(dataset: Any, frame: int) -> tuple[float, float, str]:
    """Slope, intercept and units. A real-world mapping starts from the stored values too."""
    rescale, world = "PixelValueTransformationSequence", "RealWorldValueMappingSequence"
    units = tag(dataset, "Units") or _group(dataset, frame, rescale, "RescaleType", default="")
    slope = _group(dataset, frame, world, "RealWorldValueSlope")
    classic = "Units" in dataset and "RescaleSlope" in dataset
    if not classic:
        _check_linear(dataset, frame)
    if slope is None or classic:
        slope = _group(dataset, frame, rescale, "RescaleSlope", default=1)
        intercept = _group(dataset, frame, rescale, "RescaleIntercept", default=0)
    else:
        intercept = _group(dataset, frame, world, "RealWorldValueIntercept", default=0)
        code = _group(dataset, frame, world, "MeasurementUnitsCodeSequence", "CodeValue")
        units = code or units
    if float(slope) == 0 and np.any(dataset.pixel_array):
        raise InputError(f"{dataset.filename} has a rescale slope of 0. Export it again.")
    modality = tag(dataset, "Modality")
    if not units and modality == "NM" and "ORIGINAL" in tag(dataset, "ImageType", default=[]):
        units = "counts"
    units = "SUV" if "SUV" in units.upper() else _UNITS.get(units.upper(), units)
    return float(slope), float(intercept), units or ("HU" if modality == "CT" else "")


def pictures(dataset: Any) -> np.ndarray:
    """A file's rescaled values, (frame, row, column). MONOCHROME1 affects only the display."""
    from pydicom.pixels.decoders.base import get_decoder
    from pydicom.pixels.processing import apply_modality_lut
    from pydicom.pixels.utils import pixel_array

    path = dataset.filename
    with reading(path, "a DICOM image"):
        shape = (frame_count(dataset), dataset.Rows, dataset.Columns)
        check_size(shape, path)
        if not tag(dataset, "PhotometricInterpretation", default="MONO").startswith("MONO"):
            raise InputError(f"{path} is a colour picture. Export the measured values instead.")
        syntax = dataset.file_meta.TransferSyntaxUID
        if not get_decoder(syntax).is_available:
            raise InputError(
                f"{path} is compressed ({syntax.name}). Export it uncompressed, "
                "or `pip install python-gdcm`."
            )
        stored = pixel_array(dataset).reshape(shape)
        if "ModalityLUTSequence" in dataset:
            stored = apply_modality_lut(stored, dataset)
        values = np.empty(shape, np.float32)
        for frame in range(shape[0]):
            slope, intercept, _ = _rescaling(dataset, frame)
            values[frame] = stored[frame] * slope + intercept
        dataset.pop("PixelData", None)
    return values


def isotope(dataset: Any) -> str:
    """Such as "F-18", or ""."""
    nuclide = tag(dataset, "RadiopharmaceuticalInformationSequence", "RadionuclideCodeSequence")
    return isotope_name(tag(nuclide, "CodeMeaning", default=""))


def is_tomographic(dataset: Any) -> bool:
    """Whether the frames are SPECT projections."""
    return any(word in ("TOMO", "GATED TOMO") for word in tag(dataset, "ImageType", default=[]))


def frame_vector(dataset: Any, keyword: str) -> np.ndarray:
    """Each frame's number, from 1, along one dimension of an NM file. All 1 if it has none."""
    frames = frame_count(dataset)
    vector = numbers(tag(dataset, keyword, default=[1] * frames)).astype(int)
    if len(vector) != frames or vector.min() < 1:
        raise InputError(
            f"{dataset.filename}: {keyword} must hold a number from 1 up for each of the "
            f"{frames} frames; it holds {len(vector)}, the least of them {vector.min()}."
        )
    return vector


@dataclass(frozen=True)
class _Frame:
    """Where and when one picture lies. Arrays are empty where the file does not say."""

    position: np.ndarray
    orientation: np.ndarray
    pixel_mm: np.ndarray
    time: tuple[float, ...]


def _slice_mm(dataset: Any) -> float:
    """The distance to the next slice along the normal. It may be negative in an NM file."""
    for keyword in ("SpacingBetweenSlices", "SliceThickness"):
        if step := _group(dataset, 0, "PixelMeasuresSequence", keyword):
            return float(step)
    return math.nan


def _frames(dataset: Any) -> list[_Frame]:
    frames, count = [], frame_count(dataset)
    for keyword, things in (("EnergyWindowVector", "energy windows"), ("DetectorVector", "heads")):
        kinds = len(np.unique(numbers(tag(dataset, keyword))))
        if kinds > 1 and not is_tomographic(dataset):
            raise InputError(f"{dataset.filename} holds {kinds} {things}. Export one of them.")
    detector = tag(dataset, "DetectorInformationSequence")
    time = tuple(float(tag(dataset, keyword, default=0)) for keyword in _TIMES)
    slices = frame_vector(dataset, "SliceVector") - 1 if "SliceVector" in dataset else range(count)
    for frame in range(count):
        position, orientation = (
            numbers(_group(dataset, frame, sequence, keyword, default=tag(detector, keyword)))
            for sequence, keyword in (
                ("PlanePositionSequence", "ImagePositionPatient"),
                ("PlaneOrientationSequence", "ImageOrientationPatient"),
            )
        )
        if count > 1 and "PerFrameFunctionalGroupsSequence" not in dataset:
            step = math.nan if is_tomographic(dataset) else _slice_mm(dataset)
            if len(position) == 3 and len(orientation) == 6 and math.isfinite(step):
                normal = np.cross(orientation[:3], orientation[3:])
                position = position + slices[frame] * step * normal
            else:
                position = numbers(None)
        pixel_mm = numbers(_group(dataset, frame, "PixelMeasuresSequence", "PixelSpacing"))
        moment = _group(dataset, frame, "FrameContentSequence", "TemporalPositionIndex", default=0)
        frames.append(_Frame(position, orientation, pixel_mm, (moment, *time, frame)))
    return frames


def _common(values: Sequence[np.ndarray], what: str, name: Path | str) -> np.ndarray:
    for value in values:
        if value.shape != values[0].shape or np.any(np.abs(value - values[0]) > 1e-3):
            raise InputError(
                f"The slices in {name} differ in {what}: {values[0].tolist()} and "
                f"{value.tolist()}. Keep those of one volume, without localizers."
            )
    return values[0]


def _sort_by_position(
    frames: Sequence[_Frame], normal: np.ndarray, name: Path | str
) -> tuple[np.ndarray, np.ndarray | None]:
    """The frames' indices as (repeat, slice), and the step from one slice to the next."""
    positions = np.array([frame.position for frame in frames])
    heights = positions @ normal
    order = np.argsort(heights, kind="stable")
    levels = np.split(order, np.flatnonzero(np.diff(heights[order]) > 0.005) + 1)
    fullest = max(levels, key=len)
    if any(len(level) != len(fullest) for level in levels):
        raise InputError(
            f"{name} has {len(fullest)} images at {heights[fullest[0]]:g} mm, and fewer at other "
            "positions. Remove the copies, or add the missing slices."
        )
    index = np.array([sorted(level, key=lambda i: frames[i].time) for level in levels]).T
    if len(levels) == 1:
        return index, None
    line = positions[index[0]]
    step = (line[-1] - line[0]) / (len(line) - 1)
    even = line[0] + np.arange(len(line))[:, None] * step
    if np.abs(line - even).max() > 0.1 * np.linalg.norm(step):
        gaps = np.linalg.norm(np.diff(line, axis=0), axis=1)
        odd = np.abs(gaps - np.median(gaps)).argmax()
        raise InputError(
            f"{name} has missing slices or uneven spacing: its slices lie from {gaps.min():g} to "
            f"{gaps.max():g} mm apart, with {gaps[odd]:g} mm after the one at "
            f"{line[odd] @ normal:g} mm. Export the whole series, evenly spaced."
        )
    return index, step


def _sort_by_number(datasets: Sequence[Any], frames: Sequence[_Frame]) -> np.ndarray:
    """For frames without positions: slices if a file numbers them, and otherwise repeats."""
    count = frame_count(datasets[0])
    index = np.array(sorted(range(len(frames)), key=lambda i: (frames[i].time[:-1], i)))
    if "SliceVector" not in datasets[0]:
        return index.reshape(-1, count)
    slices = np.concatenate([frame_vector(dataset, "SliceVector") for dataset in datasets])
    return np.array([index[slices[index] == number] for number in np.unique(slices)]).T


def read_series(datasets: Sequence[Any], name: Path | str) -> Image:
    """The files of one series, as an `Image` with values (repeat, z, y, x)."""
    with reading(name, "a DICOM series"):
        first = datasets[0]
        sizes = [np.array([dataset.Rows, dataset.Columns]) for dataset in datasets]
        shape = _common(sizes, "size", name).tolist()
        check_size([sum(map(frame_count, datasets)), *shape], name)
        frames = [frame for dataset in datasets for frame in _frames(dataset)]
        pixel_mm = _common([frame.pixel_mm for frame in frames], "pixel size", name)
        orientation = _common([frame.orientation for frame in frames], "orientation", name)
        units = {_rescaling(dataset, 0)[2] for dataset in datasets}
        if len(units) > 1:
            raise InputError(f"The slices in {name} differ in units: {sorted(units)}.")
        depth, origin, direction = _slice_mm(first), None, np.eye(3)
        if len(orientation) == 6 and orientation.any():
            along_row, down = orientation[:3], orientation[3:]
            normal = np.cross(along_row, down) * (-1 if depth < 0 else 1)
            if "DetectorInformationSequence" not in first:
                normal *= np.sign(normal[np.abs(normal).argmax()])
            direction = np.stack([along_row, down, normal], 1)
        if orientation.any() and all(len(frame.position) == 3 for frame in frames):
            index, step = _sort_by_position(frames, direction[:, 2], name)
            origin = tuple(frames[index[0, 0]].position.tolist())
            if step is not None:
                depth = float(np.linalg.norm(step))
                direction[:, 2] = step / depth
        else:
            index = _sort_by_number(datasets, frames)
        values = np.empty((index.size, *shape), np.float32)
        places, start = np.argsort(index.ravel()), 0
        for dataset in datasets:
            values[places[start : start + frame_count(dataset)]] = pictures(dataset)
            start += frame_count(dataset)
        rows_mm, columns_mm = pixel_mm.tolist() if pixel_mm.any() else (math.nan, math.nan)
        return Image(
            values.reshape(*index.shape, *shape),
            (math.nan if is_tomographic(first) else abs(depth), rows_mm, columns_mm),
            units.pop(),
            origin,
            direction,
            PROJECTIONS if is_tomographic(first) else str(tag(first, "Modality", default="")),
            isotope(first),
            str(tag(first, "FrameOfReferenceUID", default="")),
        )
