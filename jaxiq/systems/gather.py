"""A sparse matrix as padded gather tables, and the loop that multiplies by them.

Rows are sorted by length and cut into blocks. A step adds `TERMS` gathered rows of the operand
to each row of one block, so the running sums stay in cache. The operand's columns lie on its last
axis, where the loop is vectorized.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from scipy.sparse import csr_array

# More terms in one fused loop spill registers; fewer pay more often for loading the sums.
TERMS = 12
_BLOCK_ROWS = 1024
# Below this many columns, symmetric copies of the operand are laid side by side to fill vectors.
_NARROW = 32


class Table(NamedTuple):
    """One row from each set of rows that the matrix's symmetries map onto each other."""

    indices: Array  # (block, step, row, term)
    weight_bits: Array  # float32 viewed as uint32, so that no gradient is ever asked of them
    steps: Array  # (block,): how many of its steps a block needs
    sources: Array  # (copy, column): the operand's permutation under each symmetry
    slots: Array  # (3, matrix row): the block, copy and row that hold its sum


def orbits(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a group of permutations (copy, n): each item's least image, and a copy that undoes it."""
    least = maps.min(0)
    return least, (maps[:, least] == np.arange(maps.shape[1])).argmax(0)


def build_table(
    matrix: csr_array, row_maps: np.ndarray, column_maps: np.ndarray, row_order: np.ndarray
) -> Table:
    """The NumPy table of a matrix, of which only the least row of each orbit is read."""
    least, copy = orbits(row_maps)
    lengths = np.diff(matrix.indptr)
    rows = row_order[(least[row_order] == row_order) & (lengths[row_order] > 0)]
    steps = -(-lengths[rows] // TERMS)
    longest_first = np.argsort(-steps, kind="stable")
    rows, steps = rows[longest_first], steps[longest_first]

    # One spare row at the end holds the zero that all empty rows read.
    copies = len(row_maps)
    blocks = -(-max(len(rows), 1) * copies // _BLOCK_ROWS)
    height = -(-(len(rows) + 1) // blocks)
    steps = np.pad(steps, (0, blocks * height - len(rows))).reshape(blocks, height).max(1)
    depth = max(steps.max(), 1)
    kept = matrix[rows]
    filled = np.arange(depth * TERMS) < np.diff(kept.indptr)[:, None]

    def padded(values: np.ndarray) -> np.ndarray:
        table = np.zeros((blocks * height, depth * TERMS), np.uint32)
        table[: len(rows)][filled] = values
        return table.reshape(blocks, height, depth, TERMS).swapaxes(1, 2)

    place = np.full(len(least), len(rows))
    place[rows] = np.arange(len(rows))
    block, row = np.divmod(place[least], height)
    parts = (
        padded(kept.indices),
        padded(kept.data.astype(np.float32).view(np.uint32)),
        steps.astype(np.int32),
        column_maps.astype(np.uint32),
        np.stack([block, copy, row]).astype(np.uint32),
    )
    return Table(*parts)  # pyright: ignore[reportArgumentType]


def _take(values: Array, indices: Array) -> Array:
    # With an unsigned minimum the compiler can drop its own two-sided clamp.
    last = np.uint32(len(values) - 1)
    return values.at[jnp.minimum(indices, last)].get(mode="promise_in_bounds")


def _weights(bits: Array, like: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float32).astype(like.dtype)[..., None]


def _pick(sums: Array, block: Array, first: Array, second: Array) -> Array:
    _, firsts, seconds, width = sums.shape
    return _take(sums.reshape(-1, width), (block * firsts + first) * seconds + second)


def _sum_blocks(table: Table, fetch: Callable[[Array], Array], zeros: Array) -> Array:
    def block(number: Array) -> Array:
        def step(index: Array, sums: Array) -> Array:
            indices, weights = table.indices[number, index], table.weight_bits[number, index]
            weights = _weights(weights, sums)
            for term in range(TERMS):
                sums = sums + fetch(indices[:, term]) * weights[:, term]
            return sums

        return lax.fori_loop(jnp.uint32(0), table.steps[number].astype(jnp.uint32), step, zeros)

    return lax.map(block, jnp.arange(len(table.steps), dtype=jnp.uint32))


def multiply_on_cpu(table: Table, x: Float[Array, "columns width"]) -> Float[Array, "rows width"]:
    """The product, in blocks that fit a core's cache."""
    copies, height, width = len(table.sources), table.indices.shape[2], x.shape[1]
    block, copy, row = table.slots
    if width < _NARROW or copies == 1:
        if copies > 1:
            x = _take(x, table.sources.T).reshape(len(x), copies * width)
        zeros = jnp.zeros((height, copies * width), x.dtype)
        sums = _sum_blocks(table, lambda indices: _take(x, indices), zeros)
        return _pick(sums.reshape(-1, height, copies, width), block, row, copy)

    def fetch(indices: Array) -> Array:
        return _take(x, table.sources.at[:, indices].get(mode="promise_in_bounds"))

    sums = _sum_blocks(table, fetch, jnp.zeros((copies, height, width), x.dtype))
    return _pick(sums, block, copy, row)


def multiply_at_once(table: Table, x: Float[Array, "columns width"]) -> Float[Array, "rows width"]:
    """The product as one reduction, for accelerators, where a launch costs more than padding."""
    copies, height, width = len(table.sources), table.indices.shape[2], x.shape[1]
    block, copy, row = table.slots
    x = jax.lax.optimization_barrier(_take(x, table.sources.T).reshape(len(x), copies * width))
    sums = (_take(x, table.indices) * _weights(table.weight_bits, x)).sum((1, 3))
    return _pick(sums.reshape(-1, height, copies, width), block, row, copy)
