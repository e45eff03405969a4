"""Tables of probabilities: in NumPy float64 where their values are known, in JAX where traced."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..records import InputError


def is_traced(*arrays: Any) -> bool:
    """Whether a JAX transformation is following any of these."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arrays))  # pyright: ignore[reportAttributeAccessIssue]


def namespace(*arrays: Any) -> Any:
    """The array library for arithmetic on these."""
    return jnp if is_traced(*arrays) else np


def known(array: Any) -> np.ndarray | None:
    """The float64 values, which `jax.grad` leaves known, or None under `jit` and `vmap`."""
    if is_traced(array):
        array = jax.lax.stop_gradient(jnp.asarray(array))
    return None if is_traced(array) else np.asarray(array, np.float64)


def whole_number(value: Any, name: str, least: int = 1) -> int:
    """`value` as an int. A float such as 1e6 will do."""
    number = known(value)
    if number is None or number.ndim or not (least <= number < np.inf and number % 1 == 0):
        raise InputError(f"{name} must be a whole number of at least {least}; got {value}.")
    return int(value)


def scalar(value: Any, name: str, low: float = -np.inf, high: float = np.inf) -> Any:
    """One finite number from `low` to `high`, as an array that can carry a gradient."""
    number = known(value)
    allowed = number is None or np.all(np.isfinite(number) & (low <= number) & (number <= high))
    if np.ndim(value) or not allowed:
        limits = f" from {low:g} to {high:g}" if high < np.inf else f" of at least {low:g}"
        shown = value if number is None else number
        raise InputError(
            f"{name} must be one finite number{limits * (low > -np.inf)}; got {shown}."
        )
    return value if is_traced(value) else number


def distributions(table: Any, name: str, axes: int = 2) -> Any:
    """Check that `table` holds probabilities along its last axis, and remove their rounding."""
    try:
        table = namespace(table).asarray(table)
        values = known(table)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} must be a rectangular array of numbers: {error}") from error
    if table.ndim != axes or table.size == 0:
        raise InputError(f"The {name} must be a {axes}-D array with entries; got {table.shape}.")
    if values is not None:
        _check_rows(np.atleast_2d(values), name, 1e-4 if table.dtype.itemsize == 4 else 1e-5)
    table = table if is_traced(table) else values
    return table / table.sum(-1, keepdims=True)  # pyright: ignore[reportOptionalMemberAccess]


def _check_rows(rows: np.ndarray, name: str, tolerance: float) -> None:
    wrong = ~((rows >= 0) & np.isfinite(rows))
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"The {name} must hold probabilities from 0 to 1; "
            f"row {row}, column {column} is {rows[row, column]:g}."
        )
    sums = rows.sum(1)
    row = np.abs(sums - 1).argmax()
    if abs(sums[row] - 1) > tolerance:
        raise InputError(
            f"Row {row} of the {name} sums to {sums[row]:.7g}, and probabilities sum to 1. "
            "Divide weights by their sum, transpose a table whose columns sum to 1, "
            "or add a cut-off tail as a last column."
        )
