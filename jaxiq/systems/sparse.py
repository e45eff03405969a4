"""The one sparse product that all projectors use, as a JAX primitive.

Left to itself, `vmap` would put the batch first and `grad` would scatter, each many times slower.
The primitive keeps batch axes last, and its transpose gathers from a stored table.
"""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, ArrayLike
from scipy.sparse import coo_array, csr_array

from ..records import InputError
from .gather import Table, build_table, multiply_at_once, multiply_on_cpu, orbits

__all__ = ["SparseMatrix"]

_PARTS = len(Table._fields)
# Operands: x (columns, ...), the matrix's table, then its transpose's.
_product = Primitive("sparse_product")


def _shape(x: Any, *tables: Any) -> Any:
    return x.update(shape=(Table(*tables[:_PARTS]).slots.shape[1], *x.shape[1:]), weak_type=False)


def _lowering(multiply: Callable[[Table, Array], Array]) -> Callable:
    def lowered(x: Array, *tables: Array) -> Array:
        # A table captured as a constant would otherwise be folded, which takes seconds.
        table = jax.lax.optimization_barrier(Table(*tables[:_PARTS]))
        product = multiply(table, x.reshape(len(x), x.size // len(x)))
        return product.reshape(len(product), *x.shape[1:])

    return mlir.lower_fun(lowered, multiple_results=False)


def _transpose(cotangent: Any, x: Any, *tables: Array) -> list:
    if isinstance(cotangent, ad.Zero):
        return [None] * (1 + len(tables))
    return [_product.bind(cotangent, *tables[_PARTS:], *tables[:_PARTS])] + [None] * len(tables)


def _batch(operands: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int]:
    if all(axis is None for axis in axes[1:]):
        return _product.bind(jnp.moveaxis(operands[0], axes[0] or 0, 1), *operands[1:]), 1
    size = next(a.shape[axis] for a, axis in zip(operands, axes, strict=True) if axis is not None)

    def one(index: Array) -> Array:
        pairs = zip(operands, axes, strict=True)
        return _product.bind(*(a if axis is None else a.take(index, axis) for a, axis in pairs))

    return jax.lax.map(one, jnp.arange(size)), 0


_product.def_abstract_eval(_shape)
_product.def_impl(jax.jit(_product.bind))
mlir.register_lowering(_product, _lowering(multiply_at_once))
mlir.register_lowering(_product, _lowering(multiply_on_cpu), platform="cpu")
ad.defjvp(_product, lambda tangent, x, *tables: _product.bind(tangent, *tables))
ad.primitive_transposes[_product] = _transpose
batching.primitive_batchers[_product] = _batch


def _common_shape(*arrays: np.ndarray) -> np.ndarray:
    stacked = np.zeros((len(arrays), *np.max([a.shape for a in arrays], 0)), arrays[0].dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return stacked


class SparseMatrix(eqx.Module):
    """A constant sparse matrix: `matrix @ x` and `matrix.T @ y` act on the first axis.

    It is fast when the other axes, with any that `vmap` adds, hold about 50 to 200 numbers.
    Its entries are float32 constants, with no gradient.
    """

    table: Table
    transposed: Table

    @classmethod
    def from_scipy(
        cls,
        matrix: Any,
        *,
        symmetries: tuple[np.ndarray, np.ndarray] | None = None,
        row_order: np.ndarray | None = None,
        column_order: np.ndarray | None = None,
    ) -> "SparseMatrix":
        """Build the tables on the host. `stack` or `on_device` then moves them to the device.

        Args:
            matrix: a SciPy sparse array, (rows, columns).
            symmetries: a group of permutations, (copies, rows) and (copies, columns), under each
                of which the matrix is unchanged. Only the columns that are the least of their
                orbit are then read, and the tables shrink by the number of copies.
            row_order, column_order: permutations in which neighbours share many entries, for the
                cache's sake. They do not change the product.
        """
        rows, columns = (np.arange(size, dtype=np.int32) for size in matrix.shape)
        row_maps, column_maps = symmetries or (rows[None], columns[None])
        entries = coo_array(matrix)
        kept_row = row_maps.min(0) == rows
        least, copy = orbits(column_maps)
        parts = []
        for index, (row_map, column_map) in enumerate(zip(row_maps, column_maps, strict=True)):
            reached = (least == columns) & (copy[column_map] == index)
            kept = kept_row[row_map][entries.row] & reached[entries.col]
            parts.append(
                (entries.data[kept], row_map[entries.row[kept]], column_map[entries.col[kept]])
            )
        weights, row, column = map(np.concatenate, zip(*parts, strict=True))
        by_rows = csr_array((weights, (row, column)), shape=matrix.shape)
        row_order = rows if row_order is None else row_order
        column_order = columns if column_order is None else column_order
        return cls(
            build_table(by_rows, row_maps, column_maps, row_order),
            build_table(csr_array(entries.T), column_maps, row_maps, column_order),
        )

    @classmethod
    def stack(cls, matrices: Sequence["SparseMatrix"]) -> "SparseMatrix":
        """Matrices of one shape on a new first axis of every leaf, to scan over or index."""
        return jax.tree.map(_common_shape, *matrices).on_device()

    def on_device(self) -> "SparseMatrix":
        """The matrix with its tables on the device. Safe to cache, also while tracing."""
        with jax.ensure_compile_time_eval():
            return jax.tree.map(jax.device_put, self)

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns)."""
        return self.table.slots.shape[-1], self.transposed.slots.shape[-1]

    @property
    def T(self) -> "SparseMatrix":
        """The transpose, at no cost."""
        return SparseMatrix(self.transposed, self.table)

    def __matmul__(self, x: ArrayLike) -> Array:
        x = jnp.asarray(x)
        if x.shape[:1] != self.shape[1:]:
            raise InputError(f"A matrix of shape {self.shape} cannot multiply shape {x.shape}.")
        x = x.astype(jnp.result_type(x, jnp.float32))
        return _product.bind(x, *self.table, *self.transposed)
