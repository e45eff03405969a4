"""Interfile 3.3, and the dialect of it that STIR, CASToR and GATE write."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from ..records import Image, InputError
from .headers import PROJECTIONS, check_length, check_size, isotope_name

GANTRY_FRAME = "Interfile"

_LONGEST_HEADER = 2**20
_KINDS = {"signedinteger": "i", "unsignedinteger": "u"} | dict.fromkeys(
    ("float", "shortfloat", "longfloat"), "f"
)
_UNITS = {"bq/ml": "Bq/mL", "bq/cc": "Bq/mL", "1/cm": "1/cm", "cm-1": "1/cm", "counts": "counts"}
_SLOPES = (
    "image scaling factor [1]",
    "image scaling factor",
    "NUD/rescale slope",
    "data rescale slope",
    "rescale slope",
)
_INTERCEPTS = ("NUD/rescale intercept", "data rescale offset", "rescale intercept")


def _plain(key: str) -> str:
    """Case, blanks, underscores and "!" mean nothing in a key, and "center" is "centre"."""
    return re.sub(r"[\s_!%]", "", key.lower()).replace("center", "centre")


@dataclass(frozen=True)
class Header:
    """The keys of a header. A key stands once for each head or energy window that repeats it."""

    path: Path
    keys: dict[str, list[str]]

    @classmethod
    def read(cls, path: Path) -> "Header":
        """Parse the header, which may be followed by its own data."""
        with path.open("rb") as file:
            text = file.read(_LONGEST_HEADER).decode("utf-8-sig", "surrogateescape")
        keys: dict[str, list[str]] = {}
        for line in re.split(r"\r\n?|\n", re.sub(r"\\\r?\n", "", text.partition("\x1a")[0])):
            key, _, value = line.partition(";")[0].partition(":=")
            if _plain(key).startswith("endofinterfile"):
                break
            if value.strip():
                keys.setdefault(_plain(key), []).append(value.strip())
        return cls(path, keys)

    def error(self, key: str, problem: str) -> InputError:
        """The error for a key whose value cannot be used."""
        values = dict.fromkeys(self.keys.get(_plain(key), []))
        given = " and ".join(map(ascii, values))[:120] or "missing"
        return InputError(f'{self.path}: "{key}" is {given}; {problem}.')

    def __contains__(self, key: str) -> bool:
        return _plain(key) in self.keys

    def words(self, key: str) -> list[str]:
        """Each value of the key, in lower case and without blanks."""
        return [_plain(value) for value in self.keys.get(_plain(key), [])]

    def word(self, key: str, default: str = "") -> str:
        """The key's one value, in lower case and without blanks."""
        words = set(self.words(key))
        if len(words) > 1:
            raise self.error(key, "it must have one value")
        return words.pop() if words else default

    def lists(self, key: str) -> list[list[float]]:
        """Each value of the key as a list of numbers, such as {150, 152}."""
        try:
            texts = self.keys.get(_plain(key), [])
            lists = [[float(item) for item in text.strip("{}").split(",")] for text in texts]
        except ValueError:
            raise self.error(key, "it must be a number") from None
        if not all(abs(number) < 1e30 for numbers in lists for number in numbers):
            raise self.error(key, "it must be a finite number")
        return lists

    def number(self, *keys: str, default: float | None = None) -> float:
        """The one value of the first of the keys that is there."""
        key = next((key for key in keys if key in self), keys[0])
        lists = self.lists(key)
        if not lists and default is not None:
            return default
        if not lists or any(numbers != lists[0][:1] for numbers in lists):
            raise self.error(key, "it must be one number, with a point for decimals")
        return lists[0][0]

    def count(self, *keys: str, default: int | None = None, least: int = 1) -> int:
        """A whole number."""
        number = self.number(*keys, default=default)
        if number < least or number != int(number):
            key = next(key for key in keys if key in self)
            raise self.error(key, f"it must be a whole number, at least {least}")
        return int(number)

    def length(self, key: str, default: float = math.nan) -> float:
        """A positive number."""
        number = self.number(key, default=default)
        if number <= 0:
            raise self.error(key, "it must be positive")
        return number

    @property
    def acquired(self) -> bool:
        """Whether the data are SPECT projections."""
        status = self.word("process status")
        return "number of projections" in self and (
            status == "acquired" or (not status and "matrix size [3]" not in self)
        )

    @property
    def views(self) -> tuple[int, int, int]:
        """The projections' order in the file: (energy windows, heads, views of each head)."""
        windows = self.count("number of energy windows", default=1)
        heads = self.count("number of detector heads", default=1)
        views = self.count("number of projections")
        # With one start angle, the views of several heads may have been joined into one orbit.
        total = self.count("total number of images", default=windows * views)
        joined = len(self.words("start angle")) < 2 and total == windows * views
        return windows, 1 if joined else heads, views

    @property
    def pixel_mm(self) -> tuple[float, float]:
        """Between rows, and between columns."""
        return (
            self.length("scaling factor (mm/pixel) [2]"),
            self.length("scaling factor (mm/pixel) [1]"),
        )

    @property
    def isotope(self) -> str:
        """Such as "Tc-99m", or ""."""
        keys = ("isotope name", "radionuclide name [1]", "isotope name [1]", "isotope")
        return isotope_name(next((word for key in keys for word in self.words(key)), ""))

    def _dtype(self) -> np.dtype:
        for key in ("data compression", "data encode"):
            if self.word(key, "none") != "none":
                raise self.error(key, "only plain binary data can be read")
        name = self.word("number format", "unsignedinteger")
        if name not in _KINDS:
            raise self.error("number format", "it must be a signed or unsigned integer, or float")
        implied = {"shortfloat": 4, "longfloat": 8}.get(name)
        width = self.count("number of bytes per pixel", default=implied)
        if width not in ((4, 8) if _KINDS[name] == "f" else (1, 2, 4, 8)):
            raise self.error("number of bytes per pixel", "no such number has that size")
        order = self.word("imagedata byte order", "bigendian")
        if order not in ("bigendian", "littleendian"):
            raise self.error("imagedata byte order", "it must be BIGENDIAN or LITTLEENDIAN")
        return np.dtype(f"{'>' if order == 'bigendian' else '<'}{_KINDS[name]}{width}")

    def _data_file(self) -> Path:
        """The named file, or its namesake beside the header if the two were moved together."""
        name = self.keys.get("nameofdatafile", [""])[0].strip('"')
        last, folder = PureWindowsPath(name).name.lower(), self.path.parent
        namesakes = (path for path in folder.iterdir() if path.name.lower() == last)
        named = folder / name
        found = named if os.path.isfile(named) else next(filter(Path.is_file, namesakes), None)
        if found is None:
            raise self.error("name of data file", "it must name a file that exists")
        return found

    def _slope(self, frame: int, planes: int) -> np.ndarray:
        key = f"image scaling factor [{frame + 1}]"
        slopes = next(iter(self.lists(key)), [])
        if len(slopes) not in (0, 1, planes):
            raise self.error(key, f"it must have one value, or one for each of {planes} planes")
        if not slopes:
            numeric = re.fullmatch(r"[-+.\de]+", self.word("quantification units"))
            keys = _SLOPES + (("quantification units",) if numeric else ())
            slopes = [self.number(*keys, default=1.0)]
        return np.reshape(slopes, (-1, 1, 1))

    def values(self, frames: int, planes: int) -> np.ndarray:
        """The rescaled data, (frames, planes, rows, columns)."""
        shape = (frames, planes, self.count("matrix size [2]"), self.count("matrix size [1]"))
        check_size(shape, self.path)
        dtype, path = self._dtype(), self._data_file()
        blocks = self.count("data starting block", default=0, least=0)
        offsets = ("data offset in bytes", "data offset in bytes [1]")
        start = self.count(*offsets, default=2048 * blocks, least=0)
        size, found = math.prod(shape[1:]), path.stat().st_size
        check_length(found, start + frames * size * dtype.itemsize, path)
        values = np.empty(shape, np.float64 if dtype.itemsize == 8 else np.float32)
        intercept = self.number(*_INTERCEPTS, default=0.0)
        for frame in range(frames):
            if frame:
                start = self.count(f"data offset in bytes [{frame + 1}]", default=start, least=0)
            check_length(found, start + size * dtype.itemsize, path)
            stored = np.fromfile(path, dtype, size, offset=start).reshape(shape[1:])
            values[frame] = stored * self._slope(frame, planes) + intercept
            start += stored.nbytes
        # Some writers fill up the last block of 2048 bytes; any other excess is a wrong header.
        if found not in (start, start + -start % 2048):
            raise InputError(
                f"{path} has {found:,} bytes, but {self.path} describes {start:,}. "
                "Correct its matrix size, number of images, bytes per pixel or data offset."
            )
        return values


def read_interfile(path: Path) -> Image:
    """An Interfile image, with values (time frame, z, y, x)."""
    header = Header.read(path)
    if "matrix size [4]" in header and header.word("matrix axis label [4]") == "segment":
        raise InputError(f"{path} holds PET sinograms. Give an image reconstructed from them.")
    frames = header.count("number of time frames", "matrix size [4]", default=1)
    depth = header.length("scaling factor (mm/pixel) [3]")
    if header.acquired:
        planes = header.count("total number of images", default=math.prod(header.views) * frames)
        frames, depth = 1, math.nan
    else:
        planes = header.count(
            "matrix size [3]", "number of slices", "total number of images", default=1
        )
        steps = ("centre-centre slice separation (pixels)", "slice thickness (pixels)")
        if math.isnan(depth) and "reconstructed" in header.words("process status"):
            step = header.length(next((key for key in steps if key in header), steps[0]), 1.0)
            depth = step * header.pixel_mm[1]
    offsets = [f"first pixel offset (mm) [{axis}]" for axis in (1, 2, 3)]
    placed = all(key in header for key in offsets)
    x, y, z = (header.number(key, default=0.0) for key in offsets)
    modality = {"nucmed": "NM", "nm": "NM", "pet": "PT", "pt": "PT", "ct": "CT"}
    return Image(
        header.values(frames, planes),
        (depth, *header.pixel_mm),
        _UNITS.get(header.word("quantification units"), ""),
        (x, y, z) if placed else None,
        modality=PROJECTIONS
        if header.acquired
        else modality.get(header.word("imaging modality"), ""),
        isotope=header.isotope,
        frame_of_reference=GANTRY_FRAME if placed else "",
    )
