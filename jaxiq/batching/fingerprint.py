"""A small summary of a loop's inputs, to tell whether saved progress was made from them.

Structure, keys and integers must match exactly. Floats that a device computed can differ in their
last digits from run to run, so they are compared to rounding, through a few thousand sums each.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import PurePath
from types import ModuleType
from typing import Any

import numpy as np

from ..arrays import is_traced
from .closures import Reach

_SUMS = 4096
_ROUNDING = 1e-5
_FEW = 32


def parts_of(tree: Any, pure: bool) -> Iterator[Any]:
    """The structure and the leaves of a pytree, and of the values that its functions read."""
    reach = Reach(pure)
    yield from _parts(tree, reach)
    while settings := reach.settings():
        yield from _parts(settings, reach)


def _parts(tree: Any, reach: Reach) -> Iterator[Any]:
    import jax

    # These may hold themselves, or keys that JAX cannot sort.
    leaves, structure = jax.tree.flatten(tree, lambda node: isinstance(node, dict | list))
    yield str(structure)
    for leaf in leaves:
        if isinstance(leaf, jax.Array) and (is_traced(leaf) or leaf.is_deleted()):
            continue
        if isinstance(leaf, jax.Array) and jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        kinds = set(map(type, leaf)) if isinstance(leaf, list) and len(leaf) > _SUMS else None
        if kinds == {float} or isinstance(leaf, jax.Array | np.ndarray | np.generic | float):
            yield np.asarray(leaf)
        elif kinds == {int} or isinstance(
            leaf, str | bytes | int | complex | slice | range | Enum | np.dtype | PurePath
        ):
            yield repr(leaf)
        elif isinstance(leaf, set | frozenset):
            yield repr(sorted(map(repr, leaf)))
        else:
            named = callable(leaf) or isinstance(leaf, ModuleType)
            yield str(getattr(leaf if named else None, "__name__", type(leaf).__qualname__))
            if held := reach.enclosed(leaf):
                yield from _parts(held, reach)


def _sums(array: np.ndarray) -> np.ndarray:
    """(2, at most _SUMS): weighted sums of interleaved values, and the rounding each may have."""
    flat = array.ravel()
    flat = flat.view(np.finfo(flat.dtype).dtype)
    sums = np.zeros((2, min(flat.size, _SUMS)))
    for row, start in enumerate(range(0, flat.size, _SUMS)):
        values = np.nan_to_num(flat[start : start + _SUMS].astype(np.float64), False, 1, 2, 3)
        sums[:, : len(values)] += values * (1.5 + np.cos(row)), np.abs(values)
    # A computed value has the rounding of its neighbours, but a few may be settings in any units.
    shared = sums[1].sum() / max(sums.shape[1], 1)
    sums[1] += np.minimum(shared, 100 * sums[1]) if flat.size <= _FEW else shared
    sums[1] *= _ROUNDING
    return sums


def fingerprint(parts: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
    """A hash of all that must be equal, and the sums of the floats."""
    digest, sums = hashlib.sha256(), [np.zeros((2, 0))]
    for part in parts:
        if isinstance(part, str):
            digest.update(re.sub(r" at 0x[0-9a-fA-F]+", "", part).encode())
            continue
        digest.update(f"{part.dtype}{part.shape}".encode())
        if part.dtype.kind in "fc":
            sums.append(_sums(part))
        elif not part.dtype.hasobject:
            digest.update(part.tobytes())
    return np.frombuffer(digest.digest(), np.uint8), np.concatenate(sums, 1)


def matches(ours: tuple[np.ndarray, np.ndarray], digest: np.ndarray, sums: np.ndarray) -> bool:
    """Whether a saved fingerprint is `ours`, to rounding."""
    return np.array_equal(ours[0], digest) and bool(np.all(abs(ours[1][0] - sums[0]) <= sums[1]))
