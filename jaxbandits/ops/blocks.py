"""Matrices that are stored as square blocks, and loops that visit only the blocks in use.

A vector is split into *segments* of the block size B. A *panel* is a column of blocks, which maps the leading segments
of a vector to one segment. The loops have traced trip counts, so their cost does not depend on the allocated size.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.core.jax_compat import extract_constants
from jaxbandits.core.types import PyTree
from jaxbandits.ops.indexing import get_row
from jaxbandits.ops.matrices import matmul

MAX_BLOCK_SIZE = 128
"""A product with smaller blocks is slower per entry on a CPU, and larger blocks only add padding."""


def count_segments[SizeT: (int, Array)](size: SizeT, block_size: int) -> SizeT:
    """Return the number of segments that hold `size` entries."""
    return (size + (block_size - 1)) // block_size


def count_triangle_blocks[CountT: (int, Array)](segment_count: CountT) -> CountT:
    """Return the number of blocks in the first `segment_count` panels of an upper triangular matrix."""
    return (segment_count * (segment_count + 1)) >> 1


def resize_rows(rows: Array, length: int) -> Array:
    """Truncate the last axis of `rows` to `length`, or pad it with zeros."""
    if rows.shape[-1] >= length:
        return rows[..., :length]
    return jnp.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, length - rows.shape[-1])])


def get_segment(array: Array, index: Array, length: int, axis: int = -1) -> Array:
    """Return the `length` entries from `index * length` on, along `axis`."""
    if array.shape[axis] == length:
        return array
    return lax.dynamic_slice_in_dim(array, index * length, length, axis % array.ndim, allow_negative_indices=False)


def set_segment(array: Array, index: Array, segment: Array, axis: int = -1) -> Array:
    """Replace the entries that `get_segment` returns."""
    if array.shape == segment.shape:
        return segment
    start = index * segment.shape[axis]
    return lax.dynamic_update_slice_in_dim(array, segment, start, axis % array.ndim, allow_negative_indices=False)


def add_to_segment(array: Array, index: Array, amounts: Array) -> Array:
    """Add `amounts` to segment `index` along the first axis."""
    return set_segment(array, index, get_segment(array, index, len(amounts), 0) + amounts, 0)


def fold_range[T](function: Callable[[Array, T], T], initial: T, count: Array, max_count: int) -> T:
    """Return `lax.fori_loop(0, count, function, initial)`, in a form that also has a reverse-mode derivative.

    If the bound `max_count` is 1, there is no loop: `function` is called once, even if `count` is 0.
    """
    if max_count == 1:
        return function(jnp.int32(0), initial)
    run_iteration, constants = extract_constants(function, jnp.int32(0), initial)

    @jax.custom_jvp
    def run_loop(constants: PyTree, initial: T, count: Array) -> T:
        return lax.fori_loop(jnp.int32(0), count, lambda *arguments: run_iteration(constants, *arguments), initial)

    def run_static_loop(constants: PyTree, initial: T, count: Array) -> T:
        def run_if_in_range(carry: T, index: Array) -> tuple[T, None]:
            return lax.cond(index < count, run_iteration, lambda *operands: operands[-1], constants, index, carry), None

        return lax.scan(run_if_in_range, initial, lax.iota(jnp.int32, max_count))[0]

    run_loop.defjvp(lambda primals, tangents: jax.jvp(run_static_loop, primals, tangents))
    return run_loop(constants, initial, count)


class Panel(NamedTuple):
    """A matrix [S · B, B] of S blocks, of which only the first `length` are in use."""

    blocks: Array
    """[..., B, B]: the array that holds the blocks."""
    block_indices: Array
    """int32 [S]: the index of each block in `blocks`. On a GPU, a product may also read those from `length` on."""
    length: Array

    def left_multiply(self, rows: Array) -> Array:
        """Return `rows @ self` [..., B], for rows [..., S · B]."""

        def add_group(index: Array, group: Array, total: Array) -> Array:
            return total + matmul(get_segment(rows, index, len(group)), group)

        return self._fold_groups(add_group, jnp.zeros((*rows.shape[:-1], self.blocks.shape[-1]), rows.dtype))

    def add_product(self, total: Array, columns: Array) -> Array:
        """Return `total + self @ columns`, for `total` [S · B, ...] and `columns` [B, ...]."""
        return self._fold_groups(lambda index, group, old: add_to_segment(old, index, matmul(group, columns)), total)

    def _fold_groups(self, function: Callable[[Array, Array, Array], Array], initial: Array) -> Array:
        """Fold `function(index, group, accumulator)` over groups [G · B, B] of consecutive blocks."""
        group_size = _choose_group_size(len(self.block_indices))

        def fold_group(index: Array, accumulator: Array) -> Array:
            block_indices = get_segment(self.block_indices, index, group_size)
            blocks = [get_row(self.blocks, block_indices[position]) for position in range(group_size)]
            return function(index, jnp.concatenate(blocks), accumulator)

        group_count = count_segments(self.length, group_size)
        return fold_range(fold_group, initial, group_count, len(self.block_indices) // group_size)


def _choose_group_size(segment_count: int) -> int:
    """Return the number of blocks in one product. A GPU needs several, as each iteration synchronizes with the host."""
    return 1 if jax.default_backend() == "cpu" else math.gcd(segment_count, 8 if segment_count > 8 else 2)
