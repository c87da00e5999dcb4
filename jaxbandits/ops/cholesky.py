"""The Cholesky factor of a matrix that grows by one row and column at a time."""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.core.pytree import Struct, static
from jaxbandits.ops.blocks import (
    MAX_BLOCK_SIZE,
    Panel,
    count_segments,
    count_triangle_blocks,
    fold_range,
    get_segment,
    resize_rows,
    set_segment,
)
from jaxbandits.ops.choice import indices


class CholeskyFactor(Struct):
    """The lower triangular L [M, M] of a matrix L Lᵀ, in a form that solves L z = k by blockwise substitution.

    Segment j of z is the product of panel j with the earlier segments of z, followed by segment j of k.
    """

    blocks: Array
    """[..., B, B]: the panels, one after another. Panel j has j + 1 blocks."""
    size: Array
    """The number of rows of L so far."""
    capacity: int = static()
    """M."""

    @classmethod
    def empty(cls, capacity: int) -> Self:
        """Return a factor with space for `capacity` rows."""
        block_size = min(capacity, MAX_BLOCK_SIZE)
        block_count = count_triangle_blocks(count_segments(capacity, block_size))
        return cls(jnp.zeros((block_count, block_size, block_size)), jnp.int32(0), capacity)

    @property
    def block_size(self) -> int:
        """B."""
        return self.blocks.shape[-1]

    @property
    def padded_capacity(self) -> int:
        """M, rounded up to a multiple of B."""
        return self._max_segment_count * self.block_size

    def solve(self, rows: Array) -> Array:
        """Return z [..., M] for right-hand sides k [..., M]. It is zero from `size` on."""
        rows = resize_rows(rows, self.padded_capacity)
        return self.solve_segments(lambda index: get_segment(rows, index, self.block_size), rows.shape[:-1])

    def solve_segments(self, compute_segment: Callable[[Array], Array], batch_shape: tuple[int, ...]) -> Array:
        """Like `solve`, but `compute_segment(j)` returns segment j of k, and is called only for those in use."""

        def solve_segment(index: Array, solution: Array) -> Array:
            solution = set_segment(solution, index, compute_segment(index))
            return set_segment(solution, index, self._get_panel(index).left_multiply(solution))

        zeros, segment_count = (
            jnp.zeros((*batch_shape, self.padded_capacity)),
            count_segments(self.size, self.block_size),
        )
        return resize_rows(fold_range(solve_segment, zeros, segment_count, self._max_segment_count), self.capacity)

    def append_row(self, row: Array, pivot: Array, condition: Array) -> Self:
        """Add `row` [M], which is zero from `size` on, and its diagonal entry `pivot`, if `condition` is true."""
        row, positions = resize_rows(row, self.padded_capacity), indices(self.padded_capacity)
        index, offset = jnp.divmod(self.size, self.block_size)
        panel_start = self.size - offset
        # The new entry of z is (k - row · z) / pivot, and the entries of z from `panel_start` on are panel outputs.
        column = jnp.where(positions == self.size, 1, jnp.where(positions < panel_start, -row, 0))
        column = self._get_panel(index).add_product(column, -get_segment(row, index, self.block_size)) / pivot
        column = jnp.where(positions <= self.size, column, 0).reshape(-1, self.block_size, 1)
        # The write has a static shape, so it also puts zeros into later panels, which are still empty.
        start = count_triangle_blocks(index), jnp.int32(0), offset
        column = jnp.where(condition, column, lax.dynamic_slice(self.blocks, start, column.shape))
        blocks = lax.dynamic_update_slice(self.blocks, column, start)
        return self.replace(blocks=blocks, size=self.size + condition.astype(jnp.int32))

    @property
    def _max_segment_count(self) -> int:
        return count_segments(self.capacity, self.block_size)

    def _get_panel(self, index: Array) -> Panel:
        return Panel(self.blocks, count_triangle_blocks(index) + indices(self._max_segment_count), index + 1)
