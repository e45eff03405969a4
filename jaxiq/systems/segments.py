"""A small sparse matrix as segments of its rows, whose product needs no loop.

Each segment is one fused sum of gathered rows, and a second such sum joins the segments of a row.
The tables are `Table`s with no `steps`. Their `slots`, (segment in a row, row), list each row's
segments, and are empty if the rows were not cut.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from scipy.sparse import csr_array

from .gather import TERMS, Table, take, weights_like

_SEGMENT = 8


def build_segments(matrix: csr_array, cut: bool) -> Table:
    """The NumPy table of a matrix. Unless its rows are `cut`, they must all be short."""
    lengths = np.diff(matrix.indptr)
    slots = np.zeros((0, len(lengths)), np.uint32)
    if cut:
        counts = -(-lengths // _SEGMENT)
        places = np.arange(max(counts.max(), 1))[:, None]
        # Segment 0 is empty, and fills the slots that a row does not need.
        slots = np.where(places < counts, 1 + np.cumsum(counts) - counts + places, 0)
        lengths = np.minimum(lengths - places * _SEGMENT, _SEGMENT).T
        lengths = np.append(0, lengths[lengths > 0])
    filled = np.arange(max(lengths.max(), 1)) < lengths[:, None]
    indices, bits = np.zeros((2, 1, 1, *filled.shape), np.uint32)
    indices[0, 0][filled] = matrix.indices
    bits[0, 0][filled] = matrix.data.astype(np.float32).view(np.uint32)
    none = np.zeros(0, np.int32), np.zeros((0, 0), np.uint32)
    return Table(indices, bits, *none, slots.astype(np.uint32))  # pyright: ignore[reportArgumentType]


def _total(terms: list[Array]) -> Array:
    """Two chains of additions, so that neither waits for the other."""
    chains = [sum(terms[first + 2 :: 2], terms[first]) for first in range(min(len(terms), 2))]
    return sum(chains[1:], chains[0])


def multiply_segments(
    table: Table, x: Float[Array, "columns width"], on_cpu: bool
) -> Float[Array, "rows width"]:
    """The product with a table from `build_segments`."""

    def segments(x: Array) -> Array:
        indices, weights = table.indices[0, 0], weights_like(table.weight_bits[0, 0], x)
        return _total([take(x, indices[:, k]) * weights[:, k] for k in range(indices.shape[1])])

    def unused(x: Array) -> Array:
        return jnp.zeros((table.indices.shape[2], x.shape[1]), x.dtype)

    if not len(table.slots):
        return segments(jnp.pad(x, ((0, 1), (0, 0))))
    # XLA would compute x and the segments afresh for each of their uses. On a CPU it ignores a
    # barrier, but not a condition, which here always holds.
    if on_cpu:
        sums = lax.cond(table.indices[0, 0, 0, 0] == 0, segments, unused, x)
    else:
        sums = lax.optimization_barrier(segments(lax.optimization_barrier(x)))
    if len(table.slots) > TERMS:
        return take(sums, table.slots).sum(0)
    return _total([take(sums, slots) for slots in table.slots])
