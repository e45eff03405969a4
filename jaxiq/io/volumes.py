"""NIfTI, NRRD and MetaImage through SimpleITK, and NumPy files.

Each reader returns an `Image` whose values are (repeat, z, y, x).
"""

import gzip
import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..batching.streams import diverted
from ..records import Image, InputError
from .headers import check_length, check_size, reading

_NIFTI_TYPES = {
    2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8",
    1280: "u8",
}  # fmt: skip
_MILLIMETRES = {
    r"|\?+|mm|millimet(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 10.0,
    r"m|met(er|re)s?": 1000.0,
    r"[uµμ]m|microns?|micromet(er|re)s?": 1e-3,
    r"nm|nanomet(er|re)s?": 1e-6,
}


def _four_axes(shape: tuple[int, ...], path: Path | str) -> tuple[int, ...]:
    if not 2 <= len(shape) <= 4:
        raise InputError(
            f"{path} holds an array of shape {shape}. An image is (y, x) or (z, y, x), and "
            "repeated images have one more axis in front."
        )
    check_size(shape, path)
    return (1,) * (4 - len(shape)) + shape


def _real(values: np.ndarray, path: Path | str) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise InputError(f"{path} holds values of type {values.dtype}; an image has real numbers.")
    return values.astype(np.float64 if values.dtype.itemsize == 8 else np.float32, copy=False)


def read_numpy(path: Path, name: str = "") -> Image:
    """A .npy file, or the array `name` of a .npz file, which may be left out if it is alone."""
    with reading(path, "a NumPy file"):
        if not zipfile.is_zipfile(path):
            with path.open("rb") as file:
                return _read_array(file, path)
        with zipfile.ZipFile(path) as archive:
            names = [member.removesuffix(".npy") for member in archive.namelist()]
            if name not in names and (name or len(names) != 1):
                raise InputError(
                    f"{path} holds the arrays {', '.join(names)}. Name one, as in {path}:NAME."
                )
            with archive.open(f"{name or names[0]}.npy") as file:
                return _read_array(file, path)


def _read_array(file: Any, path: Path) -> Image:
    npy = np.lib.format
    first = npy.read_magic(file) == (1, 0)
    shape, _, _ = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    shape = _four_axes(shape, path)
    file.seek(0)
    return Image(_real(npy.read_array(file), path).reshape(shape), (math.nan, math.nan, math.nan))


@contextmanager
def _captured_errors() -> Iterator[None]:
    """Keep ITK's C++ messages off the terminal, and raise those that it only prints."""
    with diverted(2) as log:
        yield
        log.seek(0)
        printed = log.read().decode(errors="replace")
    if failure := re.search(r".*(not read completely|cannot open|failed).*", printed, re.I):
        raise OSError(failure[0])


def _open(path: Path) -> Any:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb")


class _Content(NamedTuple):
    """The values, and the (x, y, z) spacing and origin, which are NaN if they are not given."""

    values: np.ndarray
    spacing_mm: np.ndarray
    origin_mm: np.ndarray


def _three(numbers: Any, fill: float = math.nan) -> np.ndarray:
    return np.array([*numbers, fill, fill, fill][:3], np.float64)


def _rescaled(values: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    if slope == 1 and not intercept:
        return values
    double = values.dtype.kind == "f" and values.dtype.itemsize == 8
    return (values * np.float64(slope) + intercept).astype("f8" if double else "f4")


def _read_nifti(path: Path, reader: Any, shape: tuple[int, ...]) -> _Content:
    """In silence, ITK pads a short file with zeros, turns NaN into 0 and a spacing of 0 into 1,
    ignores an sform's scales, and takes the values of scan.nii.gz from a scan.nii beside it.
    """
    with _open(path) as file:
        header = file.read(348)
    order = "<" if header[0] else ">"
    ending = ".IMG" if ".HDR" in path.suffixes else ".img"
    stored = path.with_name(re.sub(r"(?i)\.hdr(?=(\.gz)?$)", ending, path.name))
    if not stored.exists():
        raise InputError(f"{stored}, which holds the values of {path}, does not exist.")
    start = int(float(reader.GetMetaData("vox_offset")))
    size = math.prod(shape) * int(reader.GetMetaData("bitpix")) // 8
    # A negative offset says that the values end with the file.
    start = max(stored.stat().st_size - size, 0) if start < 0 else start
    start = max(start, 352) if stored == path else start
    needed = start + size
    content = np.empty(needed + 1, np.uint8)
    with _open(stored) as file:
        check_length(file.readinto(content), needed, stored)
    kind = _NIFTI_TYPES[int(reader.GetMetaData("datatype"))]
    values = content[start:needed].view(order + kind)
    # SPM keeps an Analyze file's factors in the same place. A slope of 0 stands for no scaling.
    factors = np.nan_to_num(np.frombuffer(header, order + "f4", 2, 112), posinf=0, neginf=0)
    values = _rescaled(values, *factors.tolist()) if factors[0] else values
    qform, sform = np.frombuffer(header, order + "i2", 2, 252) * header[344:].startswith(b"n")
    sizes, spacing = np.frombuffer(header, order + "f4", 3, 80), _three(reader.GetSpacing())
    if sform and not qform:
        matrix = np.frombuffer(header, order + "f4", 12, 280).reshape(3, 4)[:, :3]
        sizes = np.linalg.norm(matrix.astype(np.float64), axis=0)
        scaled = sizes * {1: 1000, 3: 1e-3}.get(header[123] & 7, 1)
        spacing = np.where(abs(scaled / abs(spacing) - 1) > 1e-4, scaled, spacing)
    origin = _three(reader.GetOrigin(), 0) if qform or sform else _three(())
    return _Content(values, np.where(abs(sizes) > 0, spacing, np.nan), origin)


def _text_header(path: Path) -> dict[str, str]:
    """The keys of a MetaImage or NRRD header, for ITK does not tell which were left out."""
    keys = {}
    with path.open("rb") as file:
        text = file.read(2**20).decode(errors="replace")
        # In NRRD, := marks a key of the user's own.
        pattern = r"([\w ]+):(?!=)(.*)" if text.startswith("NRRD") else r"([\w ]+)[:=]+(.*)"
        for line in text.splitlines():
            if found := re.match(pattern, line):
                keys.setdefault(found[1].replace(" ", "").lower(), found[2].strip())
            if "elementdatafile" in keys or (not line and "dimension" in keys):
                break
    return keys


def _check_raw(path: Path, keys: dict[str, str], needed: int) -> None:
    """A MetaImage's data file must hold what its header describes, and no more."""
    stored = path.parent / keys.get("elementdatafile", "")
    packed = keys.get("compresseddata", "").lower() == "true"
    if stored.is_file() and not packed and keys.get("headersize", "0") == "0":
        found = stored.stat().st_size
        check_length(found, needed, stored)
        if found > needed and keys.get("binarydata", "").lower() != "false":
            raise InputError(
                f"{stored} has {found:,} bytes, but {path} describes {needed:,}. "
                "Correct its DimSize, ElementType or HeaderSize."
            )


def _millimetres(path: Path, keys: dict[str, str]) -> np.ndarray:
    """The length of each axis's unit, (x, y, z). It is NaN for a unit that is no known length."""
    plain = "spacings" in keys and "spacedirections" not in keys
    listed = keys.get("spaceunits", keys.get("units", "") if plain else "")
    names = re.findall(r'"([^"]*)"', listed) or [keys.get("distanceunits", "")] * 3
    lengths = [
        next((mm for unit, mm in _MILLIMETRES.items() if re.fullmatch(unit, name, re.I)), math.nan)
        for name in names[:3]
    ]
    if "spaceunits" in keys and len(set(lengths)) > 1:
        raise InputError(f"{path} has the space units {listed}. Export it in one unit.")
    return _three(lengths, 1.0)


def _read_with_text_header(path: Path, reader: Any) -> _Content:
    import SimpleITK as sitk

    keys = _text_header(path)
    _check_raw(path, keys, _stored_bytes(reader))
    slope, offset = (keys.get(f"elementtointensityfunction{end}") for end in ("slope", "offset"))
    values = sitk.GetArrayFromImage(reader.Execute())
    values = _rescaled(values, float(slope or 1) or 1, float(offset or 0))
    spaced = {"elementspacing", "elementsize", "spacings", "spacedirections"} & set(keys)
    placed = {"offset", "origin", "position", "spaceorigin"} & set(keys)
    steps = "" if "spacedirections" in keys else keys.get("spacings", "")
    unknown = np.isnan(_three(map(float, steps.split()), 1.0))
    unit = _millimetres(path, keys)
    spacing = np.where(unknown, np.nan, unit * _three(reader.GetSpacing() if spaced else ()))
    return _Content(values, spacing, unit * _three(reader.GetOrigin(), 0) if placed else _three(()))


def read_itk(path: Path, kind: str) -> Image:
    """A file whose `kind` is "NIfTI", "NRRD" or "MetaImage"."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO({"NIfTI": "Nifti", "NRRD": "Nrrd", "MetaImage": "Meta"}[kind] + "ImageIO")
    reader.SetFileName(str(path))
    with reading(path, f"a {kind} file"), _captured_errors():
        try:
            reader.ReadImageInformation()
        except RuntimeError as error:
            if "orthonormal" not in str(error):
                raise
            raise InputError(
                f"{path} has axes that are not at right angles, as a tilted gantry or an affine "
                "registration gives. Resample it to a rectangular grid."
            ) from None
        shape = _four_axes(tuple(reader.GetSize()[::-1]), path)
        if reader.GetNumberOfComponents() > 1:
            raise InputError(
                f"{path} has {reader.GetNumberOfComponents()} values in each voxel, as a colour "
                "or vector image does. Export one value a voxel."
            )
        nifti = kind == "NIfTI"
        content = (
            _read_nifti(path, reader, shape) if nifti else _read_with_text_header(path, reader)
        )
        values = _real(content.values, path).reshape(shape)
    axes = reader.GetDimension()
    kept, direction = min(axes, 3), np.eye(3)
    direction[:kept, :kept] = np.reshape(reader.GetDirection(), (axes, axes))[:kept, :kept]
    direction *= np.where(_three(reader.GetSpacing()) < 0, -1, 1)
    (x, y, z), spacing = content.origin_mm.tolist(), abs(content.spacing_mm)
    position = (x, y, z) if np.isfinite([x, y, z, *spacing[:2]]).all() else None
    return Image(values, tuple(spacing[::-1].tolist()), "", position, direction)


def _stored_bytes(reader: Any) -> int:
    import SimpleITK as sitk

    sample = sitk.Image([1, 1], reader.GetPixelID())
    return math.prod(reader.GetSize()) * sample.GetSizeOfPixelComponent()
