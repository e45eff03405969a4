"""A pytree of parameters as one scaled vector, with its bounds and budgets."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from ..records import InputError
from ..systems.base import as_floats


def _is_none(leaf: Any) -> bool:
    return leaf is None


def _for_each_leaf(name: str, prefix: PyTree, tree: PyTree) -> list:
    """What a prefix of the tree says of each leaf. A dict may leave out keys."""
    if isinstance(prefix, Mapping) and isinstance(tree, Mapping):
        if unknown := set(prefix) - set(tree):
            raise InputError(f"{name} names {sorted(unknown)}; the parameters are {list(tree)}.")
        prefix = {key: prefix.get(key) for key in tree}
    values = []

    def spread(value: Any, part: PyTree) -> None:
        values.extend([value] * len(jax.tree.leaves(part)))

    try:
        jax.tree.map(spread, prefix, tree, is_leaf=_is_none)
    except ValueError:
        raise InputError(f"{name} must be one number, or be laid out like the start.") from None
    return values


class Space:
    """The allowed parameters. In its vectors each entry is of order 1, whatever its units."""

    def __init__(self, start: PyTree, lower: PyTree, upper: PyTree, budget: PyTree) -> None:
        numeric = jax.tree.map(lambda x: type(x) in (int, float) or eqx.is_inexact_array(x), start)
        varied, self._fixed = eqx.partition(start, numeric)
        leaves, self._structure = jax.tree.flatten(varied)
        if not leaves:
            raise InputError("The start holds no number to vary.")
        values = [np.asarray(leaf, float) for leaf in leaves]
        self._shapes = [value.shape for value in values]
        self._ends = np.cumsum([value.size for value in values])

        def flat(name: str, prefix: PyTree, default: float) -> np.ndarray:
            pairs = zip(_for_each_leaf(name, prefix, varied), values, strict=True)
            parts = [np.broadcast_to(default if a is None else a, b.shape) for a, b in pairs]
            return np.concatenate(parts, None, dtype=float)

        first = np.concatenate(values, None)
        low, high = flat("lower", lower, -np.inf), flat("upper", upper, np.inf)
        if not np.all(
            np.isfinite(first)
            & (low <= first + 1e-6 * abs(first))
            & (first - 1e-6 * abs(first) <= high)
        ):
            raise InputError("The start must be finite and within its bounds.")
        scales, self._budgets = [], []
        totals = _for_each_leaf("budget", budget, varied)
        for value, end, total in zip(values, self._ends, totals, strict=True):
            part = slice(end - value.size, end)
            width = np.max(high[part] - low[part])
            width = width if np.isfinite(width) else 0.0
            scale = max(np.sqrt(np.mean(value**2)), width / 10) or 1.0
            scales.append(np.full(value.size, scale))
            if total is not None:
                # What a budget shares out, such as time, is not negative unless a bound says so.
                low[part] = np.where(np.isfinite(low[part]), low[part], 0)
                if not low[part].sum() <= total <= high[part].sum():
                    raise InputError(f"No values within the bounds add up to the budget {total}.")
                self._budgets.append((part, total / scale))
        self._scale = np.concatenate(scales)
        self._low, self._high = low / self._scale, high / self._scale
        self.start = self.project(first / self._scale)

    def numbers(self, vector: np.ndarray) -> PyTree:
        """The varied leaves at a vector, in their own units."""
        parts = np.split(vector * self._scale, self._ends[:-1])
        pairs = zip(parts, self._shapes, strict=True)
        return self._structure.unflatten([as_floats(part.reshape(shape)) for part, shape in pairs])

    def parameters(self, vector: np.ndarray) -> PyTree:
        """The whole pytree at a vector."""
        return eqx.combine(self.numbers(vector), self._fixed)

    def slope(self, gradient: PyTree) -> np.ndarray:
        """A gradient in the parameters, as one in the vector."""
        return np.concatenate(jax.tree.leaves(gradient), None, dtype=float) * self._scale

    def project(self, vector: np.ndarray) -> np.ndarray:
        """The nearest allowed vector."""
        nearest = np.clip(vector, self._low, self._high)
        for part, total in self._budgets:
            values, low, high = vector[part], self._low[part], self._high[part]
            below, above = (low - values).min(), (total - low.sum() + low - values).max()
            for _ in range(60):
                shift = (below + above) / 2
                nearest[part] = np.clip(values + shift, low, high)
                below, above = (shift, above) if nearest[part].sum() < total else (below, shift)
        return nearest

    def tangent(self, vector: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The part of a direction that can be followed from a vector."""
        step = 1e-6 / max(abs(direction).max(), 1e-300)
        return (self.project(vector + step * direction) - vector) / step
