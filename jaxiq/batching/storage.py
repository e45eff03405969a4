"""Files that are either whole or absent, and arrays as bytes."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that a kill or a full disk leaves its old content."""
    partial = path.with_name(f".{path.name}.jaxiq-partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def pack(arrays: Sequence[ArrayLike]) -> bytes:
    """Arrays of numbers as the bytes of a .npz file."""
    content = io.BytesIO()
    np.savez(content, *arrays)
    return content.getvalue()


def unpack(content: bytes) -> list[np.ndarray]:
    """The arrays that `pack` was given."""
    with np.load(io.BytesIO(content)) as archive:
        return [archive[name] for name in archive.files]
