"""JAX's persistent compilation cache, set up without importing JAX."""

import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 2**30


def _prune(folder: Path) -> None:
    """Drop the oldest entries past the size limit, and empty ones that a kill has left."""
    entries = [(entry.stat(), entry.path) for entry in os.scandir(folder)]
    held = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        held += status.st_size
        if path.endswith("-cache") and (held > _MOST_BYTES or not status.st_size):
            os.unlink(path)


def keep_compilations() -> None:
    """Keep compiled code in the user's cache folder, unless JAX's own variables say otherwise."""
    if "jax" in sys.modules:
        return
    # Most of a command's compilations take less than the second that JAX asks for by default.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # JAX compiles again when an entry cannot be read or written, and that is all that is lost.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with suppress(OSError, RuntimeError):
        home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
        folder = Path(home or Path.home() / ".cache") / "jaxiq"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        _prune(folder)
