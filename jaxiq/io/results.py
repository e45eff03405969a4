"""Results as JSON, CSV and PNG, in a folder whose other files are never touched."""

import csv
import dataclasses
import hashlib
import io
import json
import math
import platform
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from ..batching.storage import write_atomically
from ..records import Estimate, InputError, Report, Rows

FORMAT_VERSION = 1
_LEDGER = ".jaxiq-written"


def _jsonable(value: Any) -> Any:
    if isinstance(value, Estimate):
        return _jsonable({"value": value})
    if dataclasses.is_dataclass(value):
        value = {part.name: getattr(value, part.name) for part in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        flat = {}
        for name, item in value.items():
            if isinstance(item, Estimate):
                flat[name] = item.value
                flat[f"{name}_interval"] = np.stack(item.interval, -1)
                flat[f"{name}_standard_error"] = item.standard_error
                flat[f"{name}_method"] = item.method
            else:
                flat[str(name)] = item
        return {name: _jsonable(item) for name, item in flat.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def to_json(record: Any, settings: Mapping[str, Any] | None = None) -> str:
    """A result record or mapping as JSON, with the format version and library versions.

    A number that is not finite is written as null.
    """
    versions = {name: metadata.version(name) for name in ("jaxiq", "jax", "numpy", "scipy")}
    body = _jsonable(record)
    return json.dumps(
        {
            "format_version": FORMAT_VERSION,
            **body,
            "settings": _jsonable(settings or {}) | body.get("settings", {}),
            "versions": versions | {"python": platform.python_version()},
        },
        indent=1,
    )


def _cells(row: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, Estimate):
            yield from ((name, value.value), (f"{name}_low", value.low))
            yield from ((f"{name}_high", value.high), (f"{name}_error", value.standard_error))
        else:
            yield name, value


def _inert(value: Any) -> Any:
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


def to_csv(rows: Rows) -> str:
    """Rows as CSV. An estimate `k` becomes `k`, `k_low`, `k_high` and `k_error`.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    flat = [{_inert(name): _inert(value) for name, value in _cells(row)} for row in rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in flat for name in row)))
    writer.writeheader()
    writer.writerows(flat)
    return text.getvalue()


def _entry(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()} {name}"


def _ledger(folder: Path) -> list[str]:
    path = folder / _LEDGER
    return path.read_text().splitlines() if path.exists() else []


def check_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Refuse if one of the named files is there and is not as jaxiq wrote it."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and the output needs a folder.")
    ours = _ledger(folder)
    for name in names:
        path = folder / name
        if path.is_symlink() or (
            path.exists() and not (path.is_file() and _entry(name, path.read_bytes()) in ours)
        ):
            raise InputError(
                f"{path} was not written by jaxiq, or has been changed since. "
                "Move it, or choose another folder."
            )


def write_report(
    folder: Path, report: Report, record_name: str, record: str, possible: Iterable[str] = ()
) -> list[Path]:
    """Write the JSON `record` and the report's tables and figures. Returns their paths.

    Of the `possible` files, those that an earlier report left and this one lacks are removed.
    """
    contents = {record_name: record.encode()}
    for name, item in report.files.items():
        if callable(item):
            image = io.BytesIO()
            item().savefig(image, format="png")
            contents[name] = image.getvalue()
        else:
            contents[name] = to_csv(item).encode()
    stale = [name for name in possible if name not in contents]
    check_replaceable(folder, [*contents, *stale])
    folder.mkdir(parents=True, exist_ok=True)
    # The ledger goes first, so that a run killed here can still replace what it left.
    entries = [*_ledger(folder), *(_entry(*pair) for pair in contents.items())]
    write_atomically(folder / _LEDGER, "\n".join(dict.fromkeys(entries)).encode())
    for name, content in contents.items():
        write_atomically(folder / name, content)
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    return [folder / name for name in contents]
