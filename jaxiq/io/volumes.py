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
from typing import Any

import numpy as np

from ..batching.streams import diverted
from ..records import Image, InputError
from .headers import check_length, check_size, reading

_NIFTI_TYPES = {
    2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8",
    1280: "u8",
}  # fmt: skip
_MILLIMETRES = {"m": 1000.0, "cm": 10.0, "um": 0.001}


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


def _read_nifti(path: Path, reader: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, bool, bool]:
    """The values, and whether the file gives a spacing, and a position.

    In silence, ITK pads a short file with zeros, turns NaN into 0 and a spacing of 0 into 1, and
    takes the values of scan.nii.gz from a scan.nii beside it.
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
    needed = start + size
    content = np.empty(needed + 1, np.uint8)
    with _open(stored) as file:
        check_length(file.readinto(content), needed, stored)
    kind = _NIFTI_TYPES[int(reader.GetMetaData("datatype"))]
    values, nifti = content[start:needed].view(order + kind), header[344:].startswith(b"n")
    factors = np.nan_to_num(np.frombuffer(header, order + "f4", 2, 112), posinf=0, neginf=0)
    slope, intercept = factors.astype(np.float64) * nifti
    if slope not in (0, 1) or intercept:
        values = (values * (slope or np.float64(1)) + intercept).astype(
            "f8" if kind == "f8" else "f4"
        )
    qform, sform = np.frombuffer(header, order + "i2", 2, 252) * nifti
    pixel = np.frombuffer(header, order + "f4", 2, 80)
    return values, bool(sform or pixel.all()), bool(qform or sform)


def _text_header(path: Path) -> dict[str, str]:
    """The keys of a MetaImage or NRRD header, for ITK does not tell which were left out."""
    keys = {}
    with path.open("rb") as file:
        for line in file.read(2**20).decode("latin-1").splitlines():
            if found := re.match(r"([\w ]+)[=:](.*)", line):
                keys.setdefault(found[1].strip().lower(), found[2].strip())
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


def read_itk(path: Path, kind: str) -> Image:
    """A file whose `kind` is "NIfTI", "NRRD" or "MetaImage"."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO({"NIfTI": "Nifti", "NRRD": "Nrrd", "MetaImage": "Meta"}[kind] + "ImageIO")
    reader.SetFileName(str(path))
    with reading(path, f"a {kind} file"), _captured_errors():
        reader.ReadImageInformation()
        shape = _four_axes(tuple(reader.GetSize()[::-1]), path)
        if reader.GetNumberOfComponents() > 1:
            raise InputError(
                f"{path} has {reader.GetNumberOfComponents()} values in each voxel, as a colour "
                "or vector image does. Export one value a voxel."
            )
        scale = 1.0
        if kind == "NIfTI":
            values, spaced, placed = _read_nifti(path, reader, shape)
        else:
            keys = _text_header(path)
            _check_raw(path, keys, _stored_bytes(reader))
            spaced = {"elementspacing", "elementsize", "spacings", "space directions"} & set(keys)
            placed = {"offset", "origin", "position", "space origin"} & set(keys)
            unit = re.match(r'"(\w+)"', keys.get("space units", keys.get("units", "")))
            scale = _MILLIMETRES.get(unit[1], 1.0) if unit else 1.0
            values = sitk.GetArrayFromImage(reader.Execute())
        values = _real(values, path).reshape(shape)
    axes = reader.GetDimension()
    kept = min(axes, 3)
    spacing, origin, direction = np.full(3, np.nan), np.zeros(3), np.eye(3)
    steps = np.array(reader.GetSpacing()[:kept])
    if spaced:
        spacing[:kept] = scale * abs(steps)
    origin[:kept] = scale * np.array(reader.GetOrigin()[:kept])
    direction[:kept, :kept] = np.reshape(reader.GetDirection(), (axes, axes))[:kept, :kept]
    direction[:, :kept] *= np.where(steps < 0, -1, 1)
    x, y, z = origin.tolist()
    position = (x, y, z) if placed and spaced else None
    return Image(values, tuple(spacing[::-1].tolist()), "", position, direction)


def _stored_bytes(reader: Any) -> int:
    import SimpleITK as sitk

    sample = sitk.Image([1, 1], reader.GetPixelID())
    return math.prod(reader.GetSize()) * sample.GetSizeOfPixelComponent()
